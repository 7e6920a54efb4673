//! A declared family, and the host's rules for its series.

use gaugelet_manifest::names::check_label_names;

use super::collected::Series;
use crate::Result;

pub struct Family {
    pub name: String,
    pub kind: Kind,
    /// Whether it was declared in a collection.
    pub is_late: bool,
}

pub enum Kind {
    Counter,
    Gauge,
    Histogram { bounds: usize },
    Summary { quantiles: usize },
    Untyped,
}

impl Family {
    /// Every name that the family takes up in a scrape.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let suffixes: &[&str] = match self.kind {
            Kind::Histogram { .. } => &["", "_bucket", "_sum", "_count"],
            Kind::Summary { .. } => &["", "_sum", "_count"],
            _ => &[""],
        };
        suffixes.iter().map(|suffix| format!("{}{suffix}", self.name))
    }

    /// A histogram has a count for each bucket, one for what lies above them all, and a sum.
    pub fn values_per_series(&self) -> usize {
        match self.kind {
            Kind::Histogram { bounds } => bounds + 2,
            Kind::Summary { quantiles } => quantiles + 2,
            _ => 1,
        }
    }

    /// Fails if the host would drop the series.
    pub(super) fn check_series(&self, Series { labels, values, .. }: &Series) -> Result<()> {
        check_label_names(labels.iter().map(|(name, _)| name.as_str()))?;
        match self.kind {
            Kind::Counter if values[0] < 0.0 || values[0].is_nan() => {
                Err("a counter cannot be negative or NaN".into())
            }
            Kind::Histogram { .. } if labels.iter().any(|(name, _)| name == "le") => {
                Err("a histogram cannot have the label `le`".into())
            }
            Kind::Summary { .. } if labels.iter().any(|(name, _)| name == "quantile") => {
                Err("a summary cannot have the label `quantile`".into())
            }
            _ => Ok(()),
        }
    }
}
