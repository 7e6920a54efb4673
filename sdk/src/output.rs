//! What a plugin reports in one collection.

use std::rc::Rc;

use crate::Labels;
use crate::host::metrics;

/// A counter or gauge family, from [`Setup`](crate::Setup).
#[derive(Clone, Copy)]
pub struct Family(pub(crate) usize);

/// A histogram family, from [`Setup::histogram`](crate::Setup::histogram).
#[derive(Clone)]
pub struct Histogram {
    pub(crate) index: usize,
    pub(crate) bounds: Rc<[f64]>,
}

/// The observations of one histogram series. Keep it between collections, so that its counts only rise.
#[derive(Clone)]
pub struct Buckets {
    histogram: Histogram,
    /// For each bucket alone, and then for what lies above the last bound.
    counts: Vec<u64>,
    sum: f64,
}

impl Histogram {
    /// A series of it with no observations yet.
    pub fn buckets(&self) -> Buckets {
        Buckets { histogram: self.clone(), counts: vec![0; self.bounds.len() + 1], sum: 0.0 }
    }
}

impl Buckets {
    /// Counts a value. `None` and NaN count nothing.
    pub fn observe(&mut self, value: impl Into<Option<f64>>) {
        if let Some(value) = value.into().filter(|value| !value.is_nan()) {
            self.counts[self.histogram.bounds.partition_point(|bound| *bound < value)] += 1;
            self.sum += value;
        }
    }
}

/// The metric set being made. Series wait here, and cross to the host in bulk.
pub struct Output {
    families: Vec<Pending>,
}

struct Pending {
    id: u32,
    slots: Vec<u32>,
    values: Vec<f64>,
}

impl Output {
    pub(crate) fn new() -> Output {
        Output { families: Vec::new() }
    }

    pub(crate) fn add_family(&mut self, id: u32) -> usize {
        self.families.push(Pending { id, slots: Vec::new(), values: Vec::new() });
        self.families.len() - 1
    }

    /// Reports one series. `None` reports nothing, so a missing reading never becomes a zero.
    #[inline]
    pub fn set(&mut self, family: Family, labels: &Labels, value: impl Into<Option<f64>>) {
        if let Some(value) = value.into() {
            let pending = &mut self.families[family.0];
            pending.slots.push(labels.slot());
            pending.values.push(value);
        }
    }

    /// Reports one histogram series.
    pub fn set_buckets(&mut self, labels: &Labels, buckets: &Buckets) {
        self.set_histogram(&buckets.histogram, labels, &buckets.counts, buckets.sum);
    }

    /// Reports one that is counted elsewhere. `counts` has the count of each bucket alone, and then the count above
    /// the last bound; the host stops a plugin that gives another number of them.
    pub fn set_histogram(&mut self, family: &Histogram, labels: &Labels, counts: &[u64], sum: f64) {
        let pending = &mut self.families[family.index];
        pending.slots.push(labels.slot());
        pending.values.extend(counts.iter().map(|count| *count as f64).chain([sum]));
    }

    /// Reports a line of text for programs to read.
    pub fn line(&mut self, text: &str) {
        metrics::emit_line("data", text);
    }

    /// Reports a line of text for people to read.
    pub fn notice(&mut self, text: &str) {
        metrics::emit_line("notice", text);
    }

    pub(crate) fn flush(&mut self) {
        for pending in self.families.iter_mut().filter(|pending| !pending.slots.is_empty()) {
            metrics::emit(pending.id, &pending.slots, &pending.values);
            pending.slots.clear();
            pending.values.clear();
        }
    }
}
