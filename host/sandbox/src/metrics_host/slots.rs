//! A plugin's label slots. A label set crosses from the plugin once, and its series then name it by slot.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use gaugelet_model::metrics::LabelSet;

use crate::failure::{Failure, FailureKind};
use crate::limits::Limits;

/// The host's memory for a label set, beyond its text.
const LABEL_SET_OVERHEAD: usize = 96;
const CHURN_WINDOW: Duration = Duration::from_secs(3600);
const MAX_KEPT_ERRORS: usize = 64;

/// Freed slots share one empty label set. An allocation for each would fragment the heap when many containers exit.
static NO_LABELS: LazyLock<Arc<LabelSet>> = LazyLock::new(|| {
    Arc::new(LabelSet::new::<&str, &str>(&[]).expect("an empty set has no invalid name"))
});

#[derive(Default)]
pub struct LabelSlots {
    /// `None` where a slot was never filled, or was filled with invalid labels.
    slots: Vec<Option<Arc<LabelSet>>>,
    label_bytes: usize,
    /// What was wrong with the labels of some of the empty slots.
    errors: HashMap<usize, String>,
    /// The fingerprints of the label sets defined since `window_start`.
    recent: HashSet<u64>,
    window_start: Duration,
}

impl LabelSlots {
    pub fn get(&self, slot: u32) -> Option<&Arc<LabelSet>> {
        self.slots.get(slot as usize)?.as_ref()
    }

    pub fn why_empty(&self, slot: u32) -> &str {
        self.errors.get(&(slot as usize)).map_or("its label slot is not filled", String::as_str)
    }

    pub fn memory_bytes(&self) -> usize {
        let slots = self.slots.len() * size_of::<Option<Arc<LabelSet>>>();
        let recent = self.recent.capacity() * (size_of::<u64>() + 2);
        self.label_bytes + slots + recent
    }

    /// Starts counting different label sets afresh once an hour has passed.
    pub fn advance_churn_window(&mut self, now: Duration) {
        if now.saturating_sub(self.window_start) >= CHURN_WINDOW {
            self.window_start = now;
            self.recent = HashSet::new();
        }
    }

    /// Invalid labels only leave the slot empty. The error is for a broken limit.
    pub fn define(
        &mut self,
        slot: u32,
        labels: &[(String, String)],
        limits: &Limits,
    ) -> Result<(), Failure> {
        let slot = slot as usize;
        let Limits { series, label_sets, memory, .. } = *limits;
        // A plugin may hold one collection's labels while it defines the next one's.
        if slot >= series.saturating_mul(2).saturating_add(1024) {
            let message = format!("label slot {slot} is beyond its limit of {series} series");
            return Err(FailureKind::Series.because(message));
        }
        if slot >= self.slots.len() {
            self.slots.resize(slot + 1, None);
        }
        if let Some(old) = self.slots[slot].take() {
            self.label_bytes -= old.size() + LABEL_SET_OVERHEAD;
        }
        self.errors.remove(&slot);
        match LabelSet::new(labels) {
            Ok(set) => {
                self.recent.insert(set.fingerprint());
                self.label_bytes += set.size() + LABEL_SET_OVERHEAD;
                self.slots[slot] =
                    Some(if labels.is_empty() { NO_LABELS.clone() } else { Arc::new(set) });
            }
            Err(error) if self.errors.len() < MAX_KEPT_ERRORS => {
                self.errors.insert(slot, error.to_string());
            }
            Err(_) => {}
        }
        if self.recent.len() > label_sets {
            let message = format!("over its limit of {label_sets} different label sets an hour");
            return Err(FailureKind::Churn.because(message));
        }
        if self.label_bytes > memory {
            let message = format!("its labels are over its memory limit of {memory} bytes");
            return Err(FailureKind::Memory.because(message));
        }
        Ok(())
    }
}
