//! The host's side of the `metrics` interface.

mod draft;
mod slots;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use gaugelet_manifest::Grants;
use gaugelet_model::metrics::{Dropped, Family, Kind, Line, MetricSet};
use wasmtime::Result;

use self::draft::{Draft, OVERHEAD, ValidatedSeries};
use self::slots::LabelSlots;
use crate::bindings::gaugelet::plugin::metrics::Host;
use crate::budget::{Account, Charge};
use crate::failure::{Failure, FailureKind};
use crate::limits::Limits;

const MAX_FAMILIES: usize = 4096;
const MAX_KEPT_REFUSALS: usize = 64;

/// The WIT's `result<family, string>`: the family's number, or why the declaration is refused.
type Declared = std::result::Result<u32, String>;

/// Everything that decides what a plugin may emit.
#[derive(Default)]
pub struct EmitPolicy {
    pub plugin: String,
    pub is_trusted: bool,
    pub limits: Limits,
    pub grants: Grants,
    pub prefix: String,
}

pub struct MetricsHost {
    policy: EmitPolicy,
    phase: Phase,
    families: Vec<Arc<Family>>,
    family_bytes: usize,
    /// Every metric name that the families take up.
    names: HashSet<String>,
    /// Why declarations failed. A plugin is free to go on without those families.
    pub refusals: Vec<String>,
    slots: LabelSlots,
    /// By family. Cleared when a slot in use is redefined.
    validated: Vec<Option<ValidatedSeries>>,
    /// For the families and the label slots, which outlive a collection.
    lasting_charge: Charge,
    published_charge: Charge,
    draft_charge: Charge,
}

enum Phase {
    Configuring,
    Collecting(Draft),
    Idle,
}

impl MetricsHost {
    pub fn new(policy: EmitPolicy, account: &Arc<Account>) -> MetricsHost {
        MetricsHost {
            policy,
            phase: Phase::Configuring,
            families: Vec::new(),
            family_bytes: 0,
            names: HashSet::new(),
            refusals: Vec::new(),
            slots: LabelSlots::default(),
            validated: Vec::new(),
            lasting_charge: account.new_charge(),
            published_charge: account.new_charge(),
            draft_charge: account.new_charge(),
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
        self.slots.advance_churn_window(now);
        self.phase = Phase::Collecting(Draft::new(&self.families));
    }

    pub fn end(&mut self) -> Result<(MetricSet, Dropped), Failure> {
        let Phase::Collecting(draft) = std::mem::replace(&mut self.phase, Phase::Idle) else {
            return Ok(Default::default());
        };
        self.draft_charge.set(0)?;
        self.published_charge.set(draft.memory_bytes(self.policy.is_trusted))?;
        Ok(draft.finish(&mut self.validated))
    }

    /// `pending` is memory that is about to be allocated.
    fn charge_lasting(&mut self, pending: usize) -> Result<(), Failure> {
        self.lasting_charge.set(self.family_bytes + self.slots.memory_bytes() + pending)
    }

    fn declare(&mut self, name: String, help: String, kind: Kind) -> Result<Declared> {
        if !matches!(self.phase, Phase::Configuring) {
            return Err(FailureKind::Contract
                .because("it declared a family outside `configure`")
                .into());
        }
        let family = Family { name: format!("{}{name}", self.policy.prefix), help, kind };
        if let Err(refusal) = self.check(&family) {
            if self.refusals.len() < MAX_KEPT_REFUSALS {
                self.refusals.push(refusal.to_string());
            }
            return Ok(Err(refusal.to_string()));
        }
        self.names.extend(family.names());
        let bounds = family.kind.values_per_sample() * size_of::<f64>();
        self.family_bytes += family.name.len() + family.help.len() + bounds + OVERHEAD;
        self.families.push(Arc::new(family));
        self.charge_lasting(0)?;
        Ok(Ok(self.families.len() as u32 - 1))
    }

    fn check(&self, family: &Family) -> anyhow::Result<()> {
        family.check()?;
        for name in family.names() {
            self.policy.grants.check_metric(&self.policy.plugin, &name)?;
            ensure!(!self.names.contains(&name), "`{name}` is declared twice");
        }
        ensure!(self.families.len() < MAX_FAMILIES, "over the limit of {MAX_FAMILIES} families");
        Ok(())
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

impl Host for MetricsHost {
    fn declare_counter(&mut self, name: String, help: String) -> Result<Declared> {
        self.declare(name, help, Kind::Counter)
    }

    fn declare_gauge(&mut self, name: String, help: String) -> Result<Declared> {
        self.declare(name, help, Kind::Gauge)
    }

    fn declare_histogram(
        &mut self,
        name: String,
        help: String,
        bounds: Vec<f64>,
    ) -> Result<Declared> {
        self.declare(name, help, Kind::Histogram(bounds))
    }

    fn define_labels(&mut self, slot: u32, labels: Vec<(String, String)>) -> Result<()> {
        let text_bytes: usize = labels.iter().map(|(name, value)| name.len() + value.len()).sum();
        // Escaping can double the text.
        self.charge_lasting(2 * text_bytes)?;
        if self.slots.get(slot).is_some() {
            self.validated.clear();
            if let Phase::Collecting(draft) = &mut self.phase {
                draft.has_changed_a_slot = true;
            }
        }
        self.slots.define(slot, &labels, &self.policy.limits)?;
        Ok(self.charge_lasting(0)?)
    }

    fn emit(&mut self, family: u32, slots: Vec<u32>, values: Vec<f64>) -> Result<()> {
        let draft = self.phase.draft()?;
        let index = family as usize;
        let Some(family) = self.families.get(index) else {
            let message = format!("it emitted family {index}, which it never declared");
            return Err(FailureKind::Contract.because(message).into());
        };
        if values.len() != slots.len() * family.kind.values_per_sample() {
            let message = format!(
                "it emitted {} values for {} series of `{}`",
                values.len(),
                slots.len(),
                family.name
            );
            return Err(FailureKind::Contract.because(message).into());
        }
        let previous = self.validated.get(index).and_then(Option::as_ref);
        draft.add_samples(index, slots, values, previous, &self.slots, &self.policy.limits)?;
        Ok(self.draft_charge.set(draft.memory_bytes(self.policy.is_trusted))?)
    }

    fn emit_line(&mut self, stream: String, text: String) -> Result<()> {
        let draft = self.phase.draft()?;
        draft.add_line(Line { stream, text }, &self.policy.limits)?;
        Ok(self.draft_charge.set(draft.memory_bytes(self.policy.is_trusted))?)
    }
}
