//! A metric family's declaration.

use anyhow::{Result, ensure};
use gaugelet_manifest::names::check_metric_name;

const MAX_HELP_BYTES: usize = 2048;
const MAX_BUCKETS: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Kind {
    Counter,
    Gauge,
    /// Holds the buckets' upper bounds.
    Histogram(Vec<f64>),
    /// Holds the quantiles.
    Summary(Vec<f64>),
    Untyped,
}

#[derive(Debug)]
pub struct Family {
    pub name: String,
    pub help: String,
    pub kind: Kind,
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
            Kind::Histogram(_) => "histogram",
            Kind::Summary(_) => "summary",
            Kind::Untyped => "untyped",
        }
    }

    /// A histogram has a count for each bucket, a count for the `+Inf` bucket, and a sum. A summary
    /// has a value for each quantile, a count and a sum.
    pub fn values_per_sample(&self) -> usize {
        match self {
            Kind::Histogram(bounds) | Kind::Summary(bounds) => bounds.len() + 2,
            _ => 1,
        }
    }

    /// A histogram's total count is a series too.
    pub fn series_per_sample(&self) -> usize {
        self.values_per_sample() + usize::from(matches!(self, Kind::Histogram(_)))
    }
}

impl Family {
    /// Checks what a plugin declared.
    pub fn check(&self) -> Result<()> {
        let name = &self.name;
        check_metric_name(name)?;
        ensure!(
            self.help.len() <= MAX_HELP_BYTES,
            "the help of `{name}` is over {MAX_HELP_BYTES} bytes"
        );
        if let Kind::Histogram(bounds) = &self.kind {
            ensure!(
                bounds.len() <= MAX_BUCKETS
                    && bounds.iter().all(|bound| bound.is_finite())
                    && bounds.is_sorted_by(|lower, upper| lower < upper),
                "`{name}` needs at most {MAX_BUCKETS} bounds, finite and rising"
            );
        }
        if let Kind::Summary(quantiles) = &self.kind {
            ensure!(
                quantiles.len() <= MAX_BUCKETS
                    && quantiles.iter().all(|quantile| (0.0..=1.0).contains(quantile))
                    && quantiles.is_sorted_by(|lower, upper| lower < upper),
                "`{name}` needs at most {MAX_BUCKETS} quantiles, rising from 0 to 1"
            );
        }
        Ok(())
    }

    /// Every name that the family takes up in a scrape.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let suffixes: &[&str] = match self.kind {
            Kind::Histogram(_) => &["", "_bucket", "_sum", "_count"],
            Kind::Summary(_) => &["", "_sum", "_count"],
            _ => &[""],
        };
        suffixes.iter().map(|suffix| format!("{}{suffix}", self.name))
    }
}
