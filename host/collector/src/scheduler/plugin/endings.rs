//! When a plugin is called for workloads that have ended.

use std::time::Instant;

use gaugelet_model::report::Triggers;
use gaugelet_sandbox::{Failure, FailureKind};
use gaugelet_util::backoff::Backoff;

use super::{ScheduledPlugin, State};
use crate::scheduler::messages::Warning;
use crate::scheduler::policy::{ENDING_PAUSE, MAX_BACKOFF};

impl ScheduledPlugin {
    pub fn signal_ending(&mut self) {
        self.is_signalled = true;
    }

    /// An ending that is not final has the rows of the last read. So each tick reads the tables of a
    /// plugin that runs on endings, even if the plugin is not called.
    pub fn tick(&mut self) {
        self.wants_rows |= self.results.has_instance
            && self.runs & (Triggers::ENDING | Triggers::TIMER) == Triggers::ENDING;
    }

    /// Ends the back-off of a stopped plugin that is to take endings before the host stops.
    pub fn hurry(&mut self, now: Instant) {
        if self.restart_at().is_some() && self.awaits_last_endings() {
            self.state = State::Stopped { restart_at: Some(now) };
        }
    }

    /// Whether it has endings to take before the host stops, and is likely to succeed.
    pub fn is_behind(&self) -> bool {
        let is_failing =
            self.results.set.is_none() && self.results.last_failed_with(FailureKind::Error);
        self.awaits_last_endings() && self.results.has_instance && !is_failing
    }

    fn awaits_last_endings(&self) -> bool {
        !self.is_internal
            && self.runs.intersects(Triggers::TIMER | Triggers::ENDING)
            && !self.delivery.pending.is_empty()
    }

    /// When a collection for endings is to be queued. Any other collection would bring them too.
    /// A replay has none, since its output must not depend on time.
    pub(super) fn next_ending_at(&self) -> Option<Instant> {
        let is_wanted = self.runs.contains(Triggers::ENDING)
            && !self.policy.is_replay
            && (self.is_signalled || !self.delivery.pending.is_empty());
        let is_free = self.state == State::Idle && !self.is_busy();
        (is_wanted && is_free).then_some(self.endings_wait_until)
    }

    /// Rests for as long as the collection took, so that a storm takes half the time at most.
    pub(super) fn pause_endings(&mut self, read_at: Instant, now: Instant) {
        self.endings_wait_until = now + now.saturating_duration_since(read_at).max(ENDING_PAUSE);
    }

    pub(super) fn endings_taken(&mut self) -> Option<Warning> {
        let was_cut_down = self.delivery.is_cut_down();
        let before = self.delivery.pending.len();
        let warning = self.delivery.call_succeeded();
        self.results.dropped_endings = self.delivery.dropped;
        if was_cut_down && self.delivery.pending.len() < before {
            // The endings were why it failed, and it has got past them.
            self.backoff = Backoff::up_to(MAX_BACKOFF);
        }
        warning
    }

    pub(super) fn endings_refused(&mut self, failure: &Failure, now: Instant) {
        self.delivery.call_failed();
        // After an error the instance goes on, so no restart holds up the next try.
        if failure.reason == FailureKind::Error && self.runs.contains(Triggers::ENDING) {
            self.endings_wait_until = now + self.backoff.fail(now);
        }
    }
}
