//! What one plugin reported in one collection.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use gaugelet_util::text::excerpt;
use serde::Serialize;

use super::family::{Family, Kind};
use super::labels::LabelSet;

const MAX_EXAMPLES: usize = 20;
/// The stream of lines that programs read. Every other stream is for people.
const DATA_STREAM: &str = "data";

#[derive(Default)]
pub struct MetricSet {
    pub families: Vec<Samples>,
    pub lines: Vec<Line>,
}

pub type SeriesLabels = Arc<Vec<Arc<LabelSet>>>;

/// The series of one family.
pub struct Samples {
    pub family: Arc<Family>,
    /// Shared with the previous collection if that had the same series.
    labels: SeriesLabels,
    values: Vec<f64>,
}

#[derive(Clone, Serialize)]
pub struct Line {
    pub stream: String,
    pub text: String,
}

impl Line {
    pub fn is_data(&self) -> bool {
        self.stream == DATA_STREAM
    }
}

/// The series that were left out of a collection.
#[derive(Clone, Debug, Default)]
pub struct Dropped {
    pub invalid: u64,
    pub duplicate: u64,
    /// What was wrong with the first series dropped from each family.
    pub examples: BTreeMap<String, String>,
}

impl Dropped {
    pub fn add(&mut self, later: Dropped) {
        self.invalid += later.invalid;
        self.duplicate += later.duplicate;
        for (family, cause) in later.examples {
            self.note(&family, || cause);
        }
    }

    pub fn note(&mut self, family: &str, cause: impl FnOnce() -> String) {
        if self.examples.len() < MAX_EXAMPLES && !self.examples.contains_key(family) {
            self.examples.insert(family.to_owned(), cause());
        }
    }
}

impl MetricSet {
    pub fn series_count(&self) -> usize {
        self.families
            .iter()
            .map(|samples| samples.labels.len() * samples.family.kind.series_per_sample())
            .sum()
    }
}

impl Samples {
    pub fn new(family: Arc<Family>) -> Samples {
        Samples { family, labels: Arc::default(), values: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.labels.len()
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&LabelSet, &[f64])> {
        let values = self.values.chunks_exact(self.family.kind.values_per_sample());
        self.labels.iter().map(Arc::as_ref).zip(values)
    }

    pub fn get(&self, index: usize) -> Option<(&LabelSet, &[f64])> {
        let width = self.family.kind.values_per_sample();
        Some((self.labels.get(index)?, &self.values[index * width..][..width]))
    }

    pub fn labels(&self) -> &SeriesLabels {
        &self.labels
    }

    /// The same values under other labels. With `kept`, only the samples at those indexes stay.
    pub fn relabelled(&self, labels: SeriesLabels, kept: Option<&[usize]>) -> Samples {
        let width = self.family.kind.values_per_sample();
        let values_of = |index: &usize| &self.values[index * width..][..width];
        let values = match kept {
            Some(kept) => kept.iter().flat_map(values_of).copied().collect(),
            None => self.values.clone(),
        };
        Samples { family: self.family.clone(), labels, values }
    }

    /// Sets all the samples at once, under labels that were validated in an earlier collection. Returns the
    /// values as the error if they have to go through [`push`](Samples::push) one by one.
    pub fn fill(&mut self, labels: &SeriesLabels, values: Vec<f64>) -> Result<(), Vec<f64>> {
        match self.family.kind {
            Kind::Gauge | Kind::Untyped => {}
            Kind::Counter if values.iter().all(|value| *value >= 0.0) => {}
            _ => return Err(values),
        }
        self.labels = labels.clone();
        self.values = values;
        Ok(())
    }

    /// Adds a sample if a scraper would accept it.
    pub fn push(&mut self, labels: &Arc<LabelSet>, values: &[f64]) -> Result<(), &'static str> {
        let is_count = |count: &f64| *count >= 0.0 && count.fract() == 0.0;
        match &self.family.kind {
            Kind::Counter if values[0] < 0.0 || values[0].is_nan() => {
                return Err("a counter cannot be negative or NaN");
            }
            Kind::Histogram(_) if labels.has_bucket_label() => {
                return Err("a histogram cannot have the label `le`");
            }
            Kind::Histogram(bounds) if !values[..=bounds.len()].iter().all(is_count) => {
                return Err("a bucket's count must be a whole number");
            }
            Kind::Summary(_) if labels.pairs().any(|(name, _)| name == "quantile") => {
                return Err("a summary cannot have the label `quantile`");
            }
            Kind::Summary(quantiles) if !is_count(&values[quantiles.len()]) => {
                return Err("a summary's count must be a whole number");
            }
            _ => {}
        }
        Arc::make_mut(&mut self.labels).push(labels.clone());
        self.values.extend_from_slice(values);
        Ok(())
    }

    /// Keeps the first sample of each label set, and counts the others in `dropped`.
    pub fn drop_duplicates(&mut self, dropped: &mut Dropped) {
        let mut seen = HashSet::with_capacity_and_hasher(
            self.labels.len(),
            BuildHasherDefault::<Prehashed>::default(),
        );
        let is_first: Vec<bool> = self.labels.iter().map(|labels| seen.insert(labels)).collect();
        dropped.duplicate += (self.labels.len() - seen.len()) as u64;
        if let Some(repeat) = is_first.iter().position(|is_first| !is_first) {
            dropped.note(&self.family.name, || {
                format!("duplicate series {{{}}}", excerpt(self.labels[repeat].text()))
            });
            let width = self.family.kind.values_per_sample();
            let mut keep = is_first.iter().copied();
            Arc::make_mut(&mut self.labels).retain(|_| keep.next() == Some(true));
            let mut keep = is_first.iter().flat_map(|keep| std::iter::repeat_n(*keep, width));
            self.values.retain(|_| keep.next() == Some(true));
        }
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
