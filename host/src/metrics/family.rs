//! A metric family's declaration.

use crate::text::excerpt;

/// Begins the name of each of the host's own families, and of no plugin's.
pub const HOST_PREFIX: &str = "gaugelet_";

const LONGEST_NAME: usize = 256;
const LONGEST_HELP: usize = 2048;
const MOST_BUCKETS: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Kind {
    Counter,
    Gauge,
    /// With the buckets' upper bounds.
    Histogram(Vec<f64>),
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
        }
    }

    /// A histogram has a count for each bucket, one for what lies above them all, and a sum.
    pub fn values_per_sample(&self) -> usize {
        match self {
            Kind::Histogram(bounds) => bounds.len() + 2,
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
    pub fn check(&self) -> Result<(), String> {
        let name = excerpt(&self.name);
        let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b':';
        if !(1..=LONGEST_NAME).contains(&self.name.len())
            || self.name.starts_with(|first: char| first.is_ascii_digit())
            || !self.name.bytes().all(is_name_byte)
        {
            return Err(format!("`{name}` is not a valid metric name"));
        }
        if self.name.starts_with(HOST_PREFIX) {
            return Err(format!("`{name}` begins with `{HOST_PREFIX}`, which is the host's"));
        }
        if self.help.len() > LONGEST_HELP {
            return Err(format!("the help of `{name}` is over {LONGEST_HELP} bytes"));
        }
        if let Kind::Histogram(bounds) = &self.kind
            && !(bounds.len() <= MOST_BUCKETS
                && bounds.iter().all(|bound| bound.is_finite())
                && bounds.is_sorted_by(|lower, upper| lower < upper))
        {
            return Err(format!("`{name}` needs at most {MOST_BUCKETS} bounds, finite and rising"));
        }
        Ok(())
    }

    /// Every name that the family takes up in a scrape.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let suffixes: &[&str] = match self.kind {
            Kind::Histogram(_) => &["", "_bucket", "_sum", "_count"],
            _ => &[""],
        };
        suffixes.iter().map(|suffix| format!("{}{suffix}", self.name))
    }
}
