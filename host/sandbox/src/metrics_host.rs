//! The host's side of the `metrics` interface.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use wasmtime::Result;

use super::bindings::gaugelet::plugin::metrics::Host;
use super::budget::{Account, Charge};
use super::{Failure, FailureKind, Grants, Limits};
use gaugelet_model::metrics::{
    Dropped, Family, Kind, LabelSet, Line, MetricSet, Samples, SeriesLabels,
};

const MAX_FAMILIES: usize = 4096;
/// What the host spends on a label set, a line or a sample, beyond its text.
const OVERHEAD: usize = 48;
/// A series' value, the pointer to its labels, and its slot's number.
const SERIES_BYTES: usize = 20;
const CHURN_WINDOW: Duration = Duration::from_secs(3600);
/// Of refused declarations, and of invalid label sets.
const MAX_CAUSES: usize = 64;

/// For every slot that a plugin gives back. One each, made as a crowd ends, would lie all over its freed pages and keep them.
static NO_LABELS: LazyLock<Arc<LabelSet>> = LazyLock::new(|| {
    Arc::new(LabelSet::new::<&str, &str>(&[]).expect("it has no name to be wrong"))
});

/// What a recorder holds a plugin to.
#[derive(Default)]
pub struct Rules {
    pub plugin: String,
    pub is_bundled: bool,
    pub limits: Limits,
    pub grants: Grants,
    pub prefix: String,
}

pub struct MetricsHost {
    rules: Rules,
    /// For the families and label sets.
    kept: Charge,
    /// For the published set, and for the draft beside it.
    published: Charge,
    drafted: Charge,
    families: Vec<Arc<Family>>,
    family_bytes: usize,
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
    /// As scrape text, with the lines.
    bytes: usize,
    line_bytes: usize,
    dropped: Dropped,
}

impl MetricsHost {
    pub fn new(rules: Rules, account: &Arc<Account>) -> MetricsHost {
        MetricsHost {
            rules,
            kept: account.new_charge(),
            published: account.new_charge(),
            drafted: account.new_charge(),
            families: Vec::new(),
            family_bytes: 0,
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

    pub fn end(&mut self) -> Result<(MetricSet, Dropped), Failure> {
        let Phase::Collecting(mut draft) = std::mem::replace(&mut self.phase, Phase::Idle) else {
            return Ok(Default::default());
        };
        self.drafted.set(0)?;
        self.published.set(draft.memory(&self.rules))?;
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
        Ok((draft.set, draft.dropped))
    }

    /// Charges the budget for what outlives a collection, and for `more` that is about to be made.
    fn charge_kept(&mut self, more: usize) -> Result<(), Failure> {
        let slots = self.slots.len() * size_of::<Option<Arc<LabelSet>>>();
        let recent = self.recent.capacity() * (size_of::<u64>() + 2);
        self.kept.set(self.family_bytes + self.slot_bytes + slots + recent + more)
    }

    fn declare(&mut self, name: String, help: String, kind: Kind) -> Result<Result<u32, String>> {
        if !matches!(self.phase, Phase::Configuring) {
            return Err(FailureKind::Contract
                .because("it declared a family outside `configure`")
                .into());
        }
        let family = Family { name: format!("{}{name}", self.rules.prefix), help, kind };
        let declared = family.check().map_err(|error| error.to_string()).and_then(|()| {
            let Rules { plugin, grants, .. } = &self.rules;
            family.names().try_for_each(|name| grants.check_metric(plugin, &name))?;
            if let Some(name) = family.names().find(|name| self.names.contains(name)) {
                return Err(format!("`{name}` is declared twice"));
            }
            if self.families.len() == MAX_FAMILIES {
                return Err(format!("over the limit of {MAX_FAMILIES} families"));
            }
            self.names.extend(family.names());
            let bounds = family.kind.values_per_sample() * size_of::<f64>();
            self.family_bytes += family.name.len() + family.help.len() + bounds + OVERHEAD;
            self.families.push(Arc::new(family));
            Ok(self.families.len() as u32 - 1)
        });
        if self.refusals.len() < MAX_CAUSES {
            self.refusals.extend(declared.clone().err());
        }
        self.charge_kept(0)?;
        Ok(declared)
    }
}

impl Phase {
    fn draft(&mut self) -> Result<&mut Draft, Failure> {
        match self {
            Phase::Collecting(draft) => Ok(draft),
            _ => Err(FailureKind::Contract.because("it emitted outside `collect`")),
        }
    }
}

impl Draft {
    fn spend(&mut self, series: usize, bytes: usize, limits: &Limits) -> Result<(), Failure> {
        self.series += series;
        self.bytes += bytes;
        if self.series > limits.series {
            Err(FailureKind::Series.because(format!("over its limit of {} series", limits.series)))
        } else if self.bytes > limits.output {
            Err(limits.over_output())
        } else {
            Ok(())
        }
    }

    /// What the budget is charged. A plugin from a file pays for its set as text, since it can make a
    /// few bytes of labels into gigabytes of JSON, and can have the set keep labels that it has replaced.
    fn memory(&self, rules: &Rules) -> usize {
        if rules.is_bundled { self.series * SERIES_BYTES + self.line_bytes } else { self.bytes }
    }
}

impl Host for MetricsHost {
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
        let Limits { series, label_sets, memory, .. } = self.rules.limits;
        let most_slots = series.saturating_mul(2).saturating_add(1024);
        if slot >= most_slots {
            let message = format!("label slot {slot} is beyond its limit of {series} series");
            return Err(FailureKind::Series.because(message).into());
        }
        // Escaping can double the text.
        let given: usize = labels.iter().map(|(name, value)| name.len() + value.len()).sum();
        self.charge_kept(2 * given)?;
        if slot >= self.slots.len() {
            self.slots.resize(slot + 1, None);
        }
        if self.slots[slot].is_some() {
            self.repeatable.clear();
            if let Phase::Collecting(draft) = &mut self.phase {
                draft.has_changed_a_slot = true;
            }
        }
        let size = |set: &Option<Arc<LabelSet>>| {
            set.as_ref().map_or(0, |set| set.text().len() + 2 * OVERHEAD)
        };
        self.slot_bytes -= size(&self.slots[slot]);
        self.invalid_slots.remove(&slot);
        self.slots[slot] = match LabelSet::new(&labels) {
            Ok(set) => {
                self.recent.insert(set.fingerprint());
                Some(if labels.is_empty() { NO_LABELS.clone() } else { Arc::new(set) })
            }
            Err(cause) => {
                self.invalid_slots.extend(
                    (self.invalid_slots.len() < MAX_CAUSES).then_some((slot, cause.to_string())),
                );
                None
            }
        };
        if self.recent.len() > label_sets {
            let message = format!("over its limit of {label_sets} different label sets an hour");
            return Err(FailureKind::Churn.because(message).into());
        }
        self.slot_bytes += size(&self.slots[slot]);
        if self.slot_bytes > memory {
            let message = format!("its labels are over its memory limit of {memory} bytes");
            return Err(FailureKind::Memory.because(message).into());
        }
        Ok(self.charge_kept(0)?)
    }

    fn emit(&mut self, family: u32, labels: Vec<u32>, mut values: Vec<f64>) -> Result<()> {
        let draft = self.phase.draft()?;
        let index = family as usize;
        let undeclared = || {
            FailureKind::Contract
                .because(format!("it emitted family {family}, which it never declared"))
        };
        let Family { name, kind, .. } = &**self.families.get(index).ok_or_else(undeclared)?;
        let (width, series) = (kind.values_per_sample(), kind.series_per_sample());
        if values.len() != labels.len() * width {
            let message = format!(
                "it emitted {} values for {} series of `{name}`",
                values.len(),
                labels.len()
            );
            return Err(FailureKind::Contract.because(message).into());
        }
        let (is_first, bytes_before) = (matches!(draft.emitted[index], Emitted::Not), draft.bytes);
        if let Some(Some(last)) = self.repeatable.get(index)
            && is_first
            && last.slots == labels
        {
            match draft.set.families[index].fill(&last.labels, values) {
                Ok(()) => {
                    draft.emitted[index] = Emitted::AsBefore;
                    draft.spend(labels.len(), last.bytes, &self.rules.limits)?;
                    return Ok(self.drafted.set(draft.memory(&self.rules))?);
                }
                Err(refused) => values = refused,
            }
        }
        for (slot, values) in labels.iter().zip(values.chunks_exact(width)) {
            let labels = self.slots.get(*slot as usize).and_then(Option::as_ref);
            let line_length =
                name.len() + labels.map_or(0, |labels| labels.text().len()) + OVERHEAD;
            draft.spend(series, series * line_length, &self.rules.limits)?;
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
        Ok(self.drafted.set(draft.memory(&self.rules))?)
    }

    fn emit_line(&mut self, stream: String, text: String) -> Result<()> {
        let draft = self.phase.draft()?;
        // A line is two strings, each with an allocation of its own.
        let bytes = stream.len() + text.len() + 2 * OVERHEAD;
        draft.line_bytes += bytes;
        draft.spend(0, bytes, &self.rules.limits)?;
        self.drafted.set(draft.memory(&self.rules))?;
        draft.set.lines.push(Line { stream, text });
        Ok(())
    }
}

#[cfg(test)]
mod tests;
