//! The host's side of the `metrics` interface.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use wasmtime::Result;

use super::bindings::gaugelet::plugin::metrics::Host;
use super::{Failure, Limits, Reason};
use crate::metrics::{Dropped, Family, Kind, LabelSet, Line, MetricSet, Samples, SeriesLabels};

const MOST_FAMILIES: usize = 4096;
/// What the host spends on a label set, a line or a sample, beyond its text.
const OVERHEAD: usize = 48;
const CHURN_WINDOW: Duration = Duration::from_secs(3600);
/// Of refused declarations, and of invalid label sets.
const MOST_CAUSES: usize = 64;

/// For every slot that a plugin gives back. One each, made as a crowd ends, would lie all over its freed pages and keep them.
static NO_LABELS: LazyLock<Arc<LabelSet>> = LazyLock::new(|| {
    Arc::new(LabelSet::new::<&str, &str>(&[]).expect("it has no name to be wrong"))
});

pub struct Recorder {
    limits: Limits,
    prefix: String,
    families: Vec<Arc<Family>>,
    names: HashSet<String>,
    /// `None` where never filled, or filled with invalid labels.
    slots: Vec<Option<Arc<LabelSet>>>,
    slot_bytes: usize,
    /// Why a slot is empty.
    invalid_slots: HashMap<usize, String>,
    /// The label sets defined since `window_start`.
    recent: HashSet<u64>,
    window_start: Duration,
    /// Why declarations failed. A plugin is free to go on without them.
    pub refusals: Vec<String>,
    /// By family. All are forgotten when a slot that was in use changes.
    repeatable: Vec<Option<Repeatable>>,
    phase: Phase,
}

/// A family's series in the last collection, all valid and distinct. The same slots again need no checking.
struct Repeatable {
    slots: Vec<u32>,
    labels: SeriesLabels,
    bytes: usize,
}

/// How a family has been emitted in this collection.
#[derive(Clone, Default)]
enum Emitted {
    #[default]
    Not,
    AsBefore,
    /// In one call, with these slots and bytes.
    Anew(Vec<u32>, usize),
    Otherwise,
}

enum Phase {
    Configuring,
    Collecting(Draft),
    Idle,
}

#[derive(Default)]
struct Draft {
    set: MetricSet,
    emitted: Vec<Emitted>,
    has_changed_a_slot: bool,
    series: usize,
    bytes: usize,
    dropped: Dropped,
}

impl Recorder {
    pub fn new(limits: Limits, prefix: String) -> Recorder {
        Recorder {
            limits,
            prefix,
            families: Vec::new(),
            names: HashSet::new(),
            slots: Vec::new(),
            slot_bytes: 0,
            invalid_slots: HashMap::new(),
            recent: HashSet::new(),
            window_start: Duration::ZERO,
            refusals: Vec::new(),
            repeatable: Vec::new(),
            phase: Phase::Configuring,
        }
    }

    /// Ends the declarations, and returns every metric name that they take up.
    pub fn end_configuring(&mut self) -> HashSet<String> {
        self.phase = Phase::Idle;
        std::mem::take(&mut self.names)
    }

    pub fn families(&self) -> &[Arc<Family>] {
        &self.families
    }

    pub fn begin(&mut self, now: Duration) {
        if now.saturating_sub(self.window_start) >= CHURN_WINDOW {
            (self.window_start, self.recent) = (now, HashSet::new());
        }
        let set = MetricSet {
            families: self.families.iter().cloned().map(Samples::new).collect(),
            lines: Vec::new(),
        };
        self.phase = Phase::Collecting(Draft {
            emitted: vec![Emitted::Not; set.families.len()],
            set,
            ..Draft::default()
        });
    }

    pub fn end(&mut self) -> (MetricSet, Dropped) {
        let Phase::Collecting(mut draft) = std::mem::replace(&mut self.phase, Phase::Idle) else {
            return Default::default();
        };
        self.repeatable.resize_with(self.families.len(), || None);
        for ((samples, emitted), repeatable) in
            draft.set.families.iter_mut().zip(draft.emitted).zip(&mut self.repeatable)
        {
            if !matches!(emitted, Emitted::AsBefore) {
                samples.drop_duplicates(&mut draft.dropped);
                *repeatable = match emitted {
                    Emitted::Anew(slots, bytes)
                        if !draft.has_changed_a_slot && slots.len() == samples.labels().len() =>
                    {
                        Some(Repeatable { slots, labels: samples.labels().clone(), bytes })
                    }
                    _ => None,
                };
            }
        }
        draft.set.families.retain(|samples| !samples.is_empty());
        (draft.set, draft.dropped)
    }

    fn declare(&mut self, name: String, help: String, kind: Kind) -> Result<Result<u32, String>> {
        if !matches!(self.phase, Phase::Configuring) {
            return Err(Reason::Contract
                .because("it declared a family outside `configure`")
                .into());
        }
        let family = Family { name: format!("{}{name}", self.prefix), help, kind };
        let declared = family.check().and_then(|()| {
            if let Some(name) = family.names().find(|name| self.names.contains(name)) {
                return Err(format!("`{name}` is declared twice"));
            }
            if self.families.len() == MOST_FAMILIES {
                return Err(format!("over the limit of {MOST_FAMILIES} families"));
            }
            self.names.extend(family.names());
            self.families.push(Arc::new(family));
            Ok(self.families.len() as u32 - 1)
        });
        if self.refusals.len() < MOST_CAUSES {
            self.refusals.extend(declared.clone().err());
        }
        Ok(declared)
    }
}

impl Phase {
    fn draft(&mut self) -> Result<&mut Draft, Failure> {
        match self {
            Phase::Collecting(draft) => Ok(draft),
            _ => Err(Reason::Contract.because("it emitted outside `collect`")),
        }
    }
}

impl Draft {
    fn spend(&mut self, series: usize, bytes: usize, limits: &Limits) -> Result<(), Failure> {
        self.series += series;
        self.bytes += bytes;
        if self.series > limits.series {
            Err(Reason::Series.because(format!("over its limit of {} series", limits.series)))
        } else if self.bytes > limits.output {
            Err(limits.over_output())
        } else {
            Ok(())
        }
    }
}

impl Host for Recorder {
    fn declare_counter(&mut self, name: String, help: String) -> Result<Result<u32, String>> {
        self.declare(name, help, Kind::Counter)
    }

    fn declare_gauge(&mut self, name: String, help: String) -> Result<Result<u32, String>> {
        self.declare(name, help, Kind::Gauge)
    }

    fn declare_histogram(
        &mut self,
        name: String,
        help: String,
        bounds: Vec<f64>,
    ) -> Result<Result<u32, String>> {
        self.declare(name, help, Kind::Histogram(bounds))
    }

    fn define_labels(&mut self, slot: u32, labels: Vec<(String, String)>) -> Result<()> {
        let slot = slot as usize;
        // A plugin may hold one collection's labels while it defines the next one's.
        let most_slots = self.limits.series.saturating_mul(2).saturating_add(1024);
        if slot >= most_slots {
            let message =
                format!("label slot {slot} is beyond its limit of {} series", self.limits.series);
            return Err(Reason::Series.because(message).into());
        }
        if slot >= self.slots.len() {
            self.slots.resize(slot + 1, None);
        }
        if self.slots[slot].is_some() {
            self.repeatable.clear();
            if let Phase::Collecting(draft) = &mut self.phase {
                draft.has_changed_a_slot = true;
            }
        }
        let size =
            |set: &Option<Arc<LabelSet>>| set.as_ref().map_or(0, |set| set.text().len() + OVERHEAD);
        self.slot_bytes -= size(&self.slots[slot]);
        self.invalid_slots.remove(&slot);
        self.slots[slot] = match LabelSet::new(&labels) {
            Ok(set) => {
                self.recent.insert(set.fingerprint());
                Some(if labels.is_empty() { NO_LABELS.clone() } else { Arc::new(set) })
            }
            Err(cause) => {
                self.invalid_slots
                    .extend((self.invalid_slots.len() < MOST_CAUSES).then_some((slot, cause)));
                None
            }
        };
        if self.recent.len() > self.limits.label_sets {
            let message = format!(
                "over its limit of {} different label sets an hour",
                self.limits.label_sets
            );
            return Err(Reason::Churn.because(message).into());
        }
        self.slot_bytes += size(&self.slots[slot]);
        if self.slot_bytes > self.limits.memory {
            let message =
                format!("its labels are over its memory limit of {} bytes", self.limits.memory);
            return Err(Reason::Memory.because(message).into());
        }
        Ok(())
    }

    fn emit(&mut self, family: u32, labels: Vec<u32>, mut values: Vec<f64>) -> Result<()> {
        let draft = self.phase.draft()?;
        let index = family as usize;
        let undeclared = || {
            Reason::Contract.because(format!("it emitted family {family}, which it never declared"))
        };
        let Family { name, kind, .. } = &**self.families.get(index).ok_or_else(undeclared)?;
        let (width, series) = (kind.values_per_sample(), kind.series_per_sample());
        if values.len() != labels.len() * width {
            let message = format!(
                "it emitted {} values for {} series of `{name}`",
                values.len(),
                labels.len()
            );
            return Err(Reason::Contract.because(message).into());
        }
        let (is_first, bytes_before) = (matches!(draft.emitted[index], Emitted::Not), draft.bytes);
        if let Some(Some(last)) = self.repeatable.get(index)
            && is_first
            && last.slots == labels
        {
            match draft.set.families[index].fill(&last.labels, values) {
                Ok(()) => {
                    draft.emitted[index] = Emitted::AsBefore;
                    return Ok(draft.spend(labels.len(), last.bytes, &self.limits)?);
                }
                Err(refused) => values = refused,
            }
        }
        for (slot, values) in labels.iter().zip(values.chunks_exact(width)) {
            let labels = self.slots.get(*slot as usize).and_then(Option::as_ref);
            let line_length =
                name.len() + labels.map_or(0, |labels| labels.text().len()) + OVERHEAD;
            draft.spend(series, series * line_length, &self.limits)?;
            let no_labels = || {
                self.invalid_slots
                    .get(&(*slot as usize))
                    .map_or("its label slot is not filled", String::as_str)
            };
            let pushed = labels
                .ok_or_else(no_labels)
                .and_then(|labels| draft.set.families[index].push(labels, values));
            if let Err(cause) = pushed {
                draft.dropped.invalid += 1;
                draft.dropped.note(name, || cause.to_owned());
            }
        }
        draft.emitted[index] = if is_first {
            Emitted::Anew(labels, draft.bytes - bytes_before)
        } else {
            Emitted::Otherwise
        };
        Ok(())
    }

    fn emit_line(&mut self, stream: String, text: String) -> Result<()> {
        let draft = self.phase.draft()?;
        draft.spend(0, stream.len() + text.len() + OVERHEAD, &self.limits)?;
        draft.set.lines.push(Line { stream, text });
        Ok(())
    }
}

#[cfg(test)]
mod tests;
