//! What a plugin reports in one collection.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::host::{labelling, metrics};
use crate::{Labels, Result, Workload};

/// A counter, gauge or untyped family, from [`Setup`](crate::Setup).
#[derive(Clone, Copy)]
pub struct Family(pub(crate) usize);

/// A histogram family, from [`Setup::histogram`](crate::Setup::histogram).
#[derive(Clone)]
pub struct Histogram {
    pub(crate) index: usize,
    pub(crate) bounds: Rc<[f64]>,
}

/// A summary family, from [`Setup::summary`](crate::Setup::summary).
#[derive(Clone, Copy)]
pub struct Summary(usize);

/// A label to set on workloads, from [`Setup::workload_label`](crate::Setup::workload_label).
#[derive(Clone, Copy)]
pub struct WorkloadLabel(pub(crate) u32);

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
    /// The families that were declared in a collection, by name. `None` during `configure`.
    late: Option<BTreeMap<String, Late>>,
}

struct Late {
    index: usize,
    kind: &'static str,
    help: String,
    bounds: Vec<f64>,
}

struct Pending {
    id: u32,
    slots: Vec<u32>,
    values: Vec<f64>,
}

impl Output {
    pub(crate) fn new() -> Output {
        Output { families: Vec::new(), late: None }
    }

    pub(crate) fn end_configuring(&mut self) {
        self.late = Some(BTreeMap::new());
    }

    pub(crate) fn family_count(&self) -> usize {
        self.families.len()
    }

    pub(crate) fn is_exported(&self, index: usize) -> bool {
        metrics::is_exported(self.families[index].id)
    }

    /// The counter of this name, which is declared if it is new. Asking again is cheap. Another
    /// type or help replaces the family, with what it has been given in this collection.
    ///
    /// # Errors
    /// If the name is invalid, was declared in `configure`, or is under no
    /// [claimed prefix](crate::Setup::claim_prefix).
    pub fn counter(&mut self, name: &str, help: &str) -> Result<Family> {
        self.declare("counter", name, help, &[], || metrics::declare_counter(name, help))
            .map(Family)
    }

    /// As [`counter`](Output::counter), for a gauge.
    pub fn gauge(&mut self, name: &str, help: &str) -> Result<Family> {
        self.declare("gauge", name, help, &[], || metrics::declare_gauge(name, help)).map(Family)
    }

    /// As [`counter`](Output::counter), for a family of unknown type.
    pub fn untyped(&mut self, name: &str, help: &str) -> Result<Family> {
        self.declare("untyped", name, help, &[], || metrics::declare_untyped(name, help))
            .map(Family)
    }

    /// As [`counter`](Output::counter), for a histogram with these upper bounds.
    pub fn histogram(&mut self, name: &str, help: &str, bounds: &[f64]) -> Result<Histogram> {
        let ask = || metrics::declare_histogram(name, help, bounds);
        let index = self.declare("histogram", name, help, bounds, ask)?;
        Ok(Histogram { index, bounds: bounds.into() })
    }

    /// As [`counter`](Output::counter), for a summary with these quantiles.
    pub fn summary(&mut self, name: &str, help: &str, quantiles: &[f64]) -> Result<Summary> {
        let ask = || metrics::declare_summary(name, help, quantiles);
        self.declare("summary", name, help, quantiles, ask).map(Summary)
    }

    /// Returns the family's index.
    fn declare(
        &mut self,
        kind: &'static str,
        name: &str,
        help: &str,
        bounds: &[f64],
        ask_host: impl FnOnce() -> Result<u32, String>,
    ) -> Result<usize> {
        let known = self.late.as_ref().and_then(|late| late.get(name));
        if let Some(known) = known
            && (known.kind, known.help.as_str(), &known.bounds[..]) == (kind, help, bounds)
        {
            return Ok(known.index);
        }
        let pending = Pending { id: ask_host()?, slots: Vec::new(), values: Vec::new() };
        let index = known.map_or(self.families.len(), |known| known.index);
        match self.families.get_mut(index) {
            Some(replaced) => *replaced = pending,
            None => self.families.push(pending),
        }
        if let Some(late) = &mut self.late {
            late.insert(
                name.into(),
                Late { index, kind, help: help.into(), bounds: bounds.into() },
            );
        }
        Ok(index)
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

    /// Reports one summary series, with a value for each of the family's quantiles.
    pub fn set_summary(
        &mut self,
        family: Summary,
        labels: &Labels,
        values: &[f64],
        count: u64,
        sum: f64,
    ) {
        let pending = &mut self.families[family.0];
        pending.slots.push(labels.slot());
        pending.values.extend(values.iter().copied().chain([count as f64, sum]));
    }

    /// Gives a workload a label, which other plugins' series of it get if the operator turns that on.
    /// It stays until it is set again, and `None` takes it away.
    pub fn set_label<'a>(
        &mut self,
        label: WorkloadLabel,
        workload: Workload<'_>,
        value: impl Into<Option<&'a str>>,
    ) {
        labelling::set_label(workload.id(), label.0, value.into().unwrap_or_default());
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
