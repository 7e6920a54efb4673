//! What one plugin reported in one collection.

use std::collections::HashSet;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use serde::Serialize;

use super::{Family, Kind, LabelSet};

#[derive(Default)]
pub struct MetricSet {
    pub families: Vec<Samples>,
    pub lines: Vec<Line>,
}

pub struct Samples {
    pub family: Arc<Family>,
    labels: Vec<Arc<LabelSet>>,
    values: Vec<f64>,
}

#[derive(Serialize)]
pub struct Line {
    pub stream: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Dropped {
    pub invalid: u64,
    pub duplicate: u64,
}

impl MetricSet {
    pub fn series_count(&self) -> usize {
        self.families
            .iter()
            .map(|samples| samples.labels.len() * samples.family.kind.series_per_sample())
            .sum()
    }

    /// Keeps the first of each series, and returns how many repeats went.
    pub fn drop_duplicates(&mut self) -> u64 {
        self.families.iter_mut().map(Samples::drop_duplicates).sum()
    }
}

impl Samples {
    pub fn new(family: Arc<Family>) -> Samples {
        Samples { family, labels: Vec::new(), values: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&LabelSet, &[f64])> {
        let values = self.values.chunks_exact(self.family.kind.values_per_sample());
        self.labels.iter().map(Arc::as_ref).zip(values)
    }

    /// Adds a sample if a scraper would accept it, and says whether it did.
    pub fn push(&mut self, labels: &Arc<LabelSet>, values: &[f64]) -> bool {
        let is_valid = match &self.family.kind {
            Kind::Gauge => true,
            Kind::Counter => values[0] >= 0.0,
            Kind::Histogram(bounds) => {
                let is_count = |count: &f64| *count >= 0.0 && count.fract() == 0.0;
                !labels.has_bucket_label() && values[..=bounds.len()].iter().all(is_count)
            }
        };
        if is_valid {
            self.labels.push(labels.clone());
            self.values.extend_from_slice(values);
        }
        is_valid
    }

    fn drop_duplicates(&mut self) -> u64 {
        let mut seen = HashSet::with_capacity_and_hasher(
            self.labels.len(),
            BuildHasherDefault::<Prehashed>::default(),
        );
        let is_first: Vec<bool> = self.labels.iter().map(|labels| seen.insert(labels)).collect();
        let repeats = self.labels.len() - seen.len();
        if repeats > 0 {
            let width = self.family.kind.values_per_sample();
            let mut keep = is_first.iter().copied();
            self.labels.retain(|_| keep.next() == Some(true));
            let mut keep = is_first.iter().flat_map(|keep| std::iter::repeat_n(*keep, width));
            self.values.retain(|_| keep.next() == Some(true));
        }
        repeats as u64
    }
}

/// Passes on the hash that a [`LabelSet`] already has.
#[derive(Default)]
struct Prehashed(u64);

impl Hasher for Prehashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("a label set hashes as one u64");
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }
}
