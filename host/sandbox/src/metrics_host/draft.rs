//! The metric set that a plugin is building during one collection.
//!
//! Most families have the same series at each collection. Those are validated once, and then take a fast path.

use std::sync::Arc;

use gaugelet_model::metrics::{Dropped, Family, Line, MetricSet, Samples, SeriesLabels};

use super::slots::LabelSlots;
use crate::failure::{Failure, FailureKind};
use crate::limits::Limits;

/// The host's memory for a string or a sample, beyond its text.
pub const OVERHEAD: usize = 48;
/// A series' value, the pointer to its labels, and its slot's number.
const SERIES_BYTES: usize = 20;

/// A family's series in the previous collection, which were all valid and distinct.
pub struct ValidatedSeries {
    slots: Vec<u32>,
    labels: SeriesLabels,
    text_bytes: usize,
}

/// How a family has been emitted in this collection.
#[derive(Clone)]
enum Emitted {
    Never,
    /// In one call, with the slots of the previous collection.
    AsBefore,
    /// In one call, with other slots.
    Once {
        slots: Vec<u32>,
        text_bytes: usize,
    },
    Repeatedly,
}

#[derive(Default)]
pub struct Draft {
    set: MetricSet,
    /// By family.
    emitted: Vec<Emitted>,
    /// Whether a slot in use was redefined, so that equal slots no longer mean equal labels.
    pub has_changed_a_slot: bool,
    series: usize,
    /// The size as scrape text, with the lines.
    text_bytes: usize,
    line_bytes: usize,
    dropped: Dropped,
}

impl Draft {
    pub fn new(families: &[Arc<Family>]) -> Draft {
        let samples = families.iter().cloned().map(Samples::new).collect();
        Draft {
            set: MetricSet { families: samples, lines: Vec::new() },
            emitted: vec![Emitted::Never; families.len()],
            ..Draft::default()
        }
    }

    /// Starts a family that was declared during this collection. It may replace one, with its samples.
    pub fn set_family(&mut self, index: usize, family: Arc<Family>) {
        if index < self.emitted.len() {
            self.set.families[index] = Samples::new(family);
            self.emitted[index] = Emitted::Never;
        } else {
            self.set.families.push(Samples::new(family));
            self.emitted.push(Emitted::Never);
        }
    }

    /// What the budget is charged. An untrusted plugin pays for its set as text, since it can turn a few
    /// bytes of labels into gigabytes of JSON, and can make the set keep labels that it has replaced.
    pub fn memory_bytes(&self, is_trusted: bool) -> usize {
        if is_trusted { self.series * SERIES_BYTES + self.line_bytes } else { self.text_bytes }
    }

    /// Adds a sample for each of `slots`. An invalid sample is dropped and counted.
    pub fn add_samples(
        &mut self,
        index: usize,
        slots: Vec<u32>,
        mut values: Vec<f64>,
        previous: Option<&ValidatedSeries>,
        labels: &LabelSlots,
        limits: &Limits,
    ) -> Result<(), Failure> {
        let is_first_call = matches!(self.emitted[index], Emitted::Never);
        if is_first_call
            && let Some(previous) = previous
            && previous.slots == slots
        {
            match self.set.families[index].fill(&previous.labels, values) {
                Ok(()) => {
                    self.emitted[index] = Emitted::AsBefore;
                    return self.count(slots.len(), previous.text_bytes, limits);
                }
                Err(unchecked) => values = unchecked,
            }
        }
        let family = self.set.families[index].family.clone();
        let series = family.kind.series_per_sample();
        let bytes_before = self.text_bytes;
        for (&slot, values) in
            slots.iter().zip(values.chunks_exact(family.kind.values_per_sample()))
        {
            let label_set = labels.get(slot);
            let label_bytes = label_set.map_or(0, |set| set.size());
            self.count(series, series * (family.name.len() + label_bytes + OVERHEAD), limits)?;
            let pushed = match label_set {
                Some(label_set) => self.set.families[index].push(label_set, values),
                None => Err(labels.why_empty(slot)),
            };
            if let Err(cause) = pushed {
                self.dropped.invalid += 1;
                self.dropped.note(&family.name, || cause.to_owned());
            }
        }
        self.emitted[index] = if is_first_call {
            Emitted::Once { slots, text_bytes: self.text_bytes - bytes_before }
        } else {
            Emitted::Repeatedly
        };
        Ok(())
    }

    pub fn add_line(&mut self, line: Line, limits: &Limits) -> Result<(), Failure> {
        let bytes = line.stream.len() + line.text.len() + 2 * OVERHEAD;
        self.line_bytes += bytes;
        self.set.lines.push(line);
        self.count(0, bytes, limits)
    }

    /// Drops duplicate series, and notes in `validated` the families that may take the fast path next time.
    pub fn finish(mut self, validated: &mut Vec<Option<ValidatedSeries>>) -> (MetricSet, Dropped) {
        validated.resize_with(self.emitted.len(), || None);
        for (index, emitted) in self.emitted.into_iter().enumerate() {
            if matches!(emitted, Emitted::AsBefore) {
                continue;
            }
            let samples = &mut self.set.families[index];
            samples.drop_duplicates(&mut self.dropped);
            validated[index] = match emitted {
                Emitted::Once { slots, text_bytes }
                    if !self.has_changed_a_slot && slots.len() == samples.len() =>
                {
                    Some(ValidatedSeries { slots, labels: samples.labels().clone(), text_bytes })
                }
                _ => None,
            };
        }
        self.set.families.retain(|samples| !samples.is_empty());
        (self.set, self.dropped)
    }

    /// Counts output against the limits.
    fn count(&mut self, series: usize, text_bytes: usize, limits: &Limits) -> Result<(), Failure> {
        self.series += series;
        self.text_bytes += text_bytes;
        if self.series > limits.series {
            Err(FailureKind::Series.because(format!("over its limit of {} series", limits.series)))
        } else if self.text_bytes > limits.output {
            Err(limits.over_output())
        } else {
            Ok(())
        }
    }
}
