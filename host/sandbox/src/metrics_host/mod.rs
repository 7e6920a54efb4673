//! The host's side of the `metrics` interface.

mod draft;
mod families;
mod slots;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use gaugelet_manifest::Grants;
use gaugelet_model::metrics::{Dropped, Family, FamilyFilter, Kind, Line, MetricSet, Owners};
use gaugelet_util::text::matches;
use wasmtime::Result;

use self::draft::{Draft, ValidatedSeries};
use self::families::Families;
use self::slots::LabelSlots;
use crate::bindings::gaugelet::plugin::metrics::Host;
use crate::budget::{Account, Charge};
use crate::failure::{Failure, FailureKind};
use crate::limits::Limits;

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
    pub filter: FamilyFilter,
}

pub struct MetricsHost {
    policy: EmitPolicy,
    phase: Phase,
    families: Families,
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
            families: Families::default(),
            refusals: Vec::new(),
            slots: LabelSlots::default(),
            validated: Vec::new(),
            lasting_charge: account.new_charge(),
            published_charge: account.new_charge(),
            draft_charge: account.new_charge(),
        }
    }

    /// Returns the metric names and prefixes that the plugin must get from `owners` before it collects.
    pub fn end_configuring(&mut self, owners: &Owners) -> Vec<String> {
        self.phase = Phase::Idle;
        self.families.end_configuring(owners.clone());
        self.families.claims(&self.policy)
    }

    pub fn families(&self) -> &[Arc<Family>] {
        self.families.all()
    }

    /// The filter's patterns that match no family, if no more families can come.
    pub fn unmatched_patterns(&self) -> impl Iterator<Item = &str> {
        let can_match = |pattern: &&str| {
            self.families.has_prefixes()
                || self.families().iter().any(|family| matches(pattern, &family.name))
        };
        self.policy.filter.patterns().filter(move |pattern| !can_match(pattern))
    }

    pub fn begin(&mut self, now: Duration) {
        self.slots.advance_churn_window(now);
        self.phase = Phase::Collecting(Draft::new(self.families.all()));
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
        self.lasting_charge.set(self.families.memory_bytes() + self.slots.memory_bytes() + pending)
    }

    fn declare(&mut self, name: String, help: String, kind: Kind) -> Result<Declared> {
        if matches!(self.phase, Phase::Idle) {
            let message = "it declared a family outside `configure` and `collect`";
            return Err(FailureKind::Contract.because(message).into());
        }
        let index = match self.families.declare(Family { name, help, kind }, &self.policy) {
            Ok(index) => index,
            Err(refusal) => return Ok(Err(self.keep_refusal(&refusal))),
        };
        if let Phase::Collecting(draft) = &mut self.phase {
            draft.set_family(index, self.families.all()[index].clone());
            if let Some(validated) = self.validated.get_mut(index) {
                *validated = None;
            }
        }
        self.charge_lasting(0)?;
        Ok(Ok(index as u32))
    }

    fn keep_refusal(&mut self, refusal: &anyhow::Error) -> String {
        let text = refusal.to_string();
        if self.refusals.len() < MAX_KEPT_REFUSALS && !self.refusals.contains(&text) {
            // One in `configure` is logged when the plugin has started.
            if matches!(self.phase, Phase::Collecting(_)) {
                tracing::warn!(
                    "plugin {}: it goes on without a family: {text}",
                    self.policy.plugin
                );
            }
            self.refusals.push(text.clone());
        }
        text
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

    fn declare_summary(
        &mut self,
        name: String,
        help: String,
        quantiles: Vec<f64>,
    ) -> Result<Declared> {
        self.declare(name, help, Kind::Summary(quantiles))
    }

    fn declare_untyped(&mut self, name: String, help: String) -> Result<Declared> {
        self.declare(name, help, Kind::Untyped)
    }

    fn is_exported(&mut self, family: u32) -> Result<bool> {
        let family = self.families.all().get(family as usize);
        Ok(family.is_some_and(|family| self.policy.filter.admits(&family.name)))
    }

    fn claim_prefix(&mut self, prefix: String) -> Result<std::result::Result<(), String>> {
        if !matches!(self.phase, Phase::Configuring) {
            let message = "it claimed a prefix outside `configure`";
            return Err(FailureKind::Contract.because(message).into());
        }
        let outcome = self.families.add_prefix(prefix, &self.policy);
        Ok(outcome.map_err(|refusal| self.keep_refusal(&refusal)))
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
        let Some(family) = self.families.all().get(index) else {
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
        if !self.policy.filter.admits(&family.name) {
            return Ok(());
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
