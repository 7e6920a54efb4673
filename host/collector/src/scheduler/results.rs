//! What a plugin's calls have come to: its published set, its failures and its counters.

use std::sync::Arc;
use std::time::Duration;

use gaugelet_model::metrics::{Dropped, MetricSet};
use gaugelet_sandbox::{Failure, FailureKind};

use super::delivery::DroppedEndings;
use super::messages::InstanceInfo;

#[derive(Clone, Default)]
pub struct Results {
    /// `None` while the series are withdrawn.
    pub set: Option<Arc<MetricSet>>,
    pub last_failure: Option<Failure>,
    /// Wall time of the last collection.
    pub duration: Option<Duration>,
    /// Of the running instance, or else of the last one.
    pub instance: InstanceInfo,
    pub has_instance: bool,
    pub restarts: u64,
    pub dropped: Dropped,
    pub dropped_endings: DroppedEndings,
    errors: [u64; FailureKind::ALL.len()],
}

impl Results {
    /// `None` for a new plugin, which has neither collected nor failed.
    pub fn is_up(&self) -> Option<bool> {
        match (&self.set, &self.last_failure) {
            (None, None) => None,
            (set, _) => Some(set.is_some()),
        }
    }

    pub fn memory_bytes(&self) -> Option<usize> {
        self.has_instance.then_some(self.instance.memory_bytes)
    }

    pub fn error_count(&self, kind: FailureKind) -> u64 {
        self.errors[kind as usize]
    }

    /// The clash that keeps the plugin from restarting, if one does.
    pub fn clash(&self) -> Option<&Failure> {
        let is_blocked = !self.has_instance && self.last_failed_with(FailureKind::Clash);
        if is_blocked { self.last_failure.as_ref() } else { None }
    }

    /// Whether the last try ran out of time, so that the next is likely to as well.
    pub(super) fn is_stalling(&self) -> bool {
        self.set.is_none() && self.last_failed_with(FailureKind::Time)
    }

    pub(super) fn last_failed_with(&self, kind: FailureKind) -> bool {
        self.last_failure.as_ref().is_some_and(|failure| failure.reason == kind)
    }

    /// Counts a failure that leaves the series published.
    pub(super) fn count(&mut self, failure: Failure) {
        self.errors[failure.reason as usize] += 1;
        self.last_failure = Some(failure);
    }

    pub(super) fn withdraw(&mut self, failure: Failure) {
        self.set = None;
        self.count(failure);
    }
}
