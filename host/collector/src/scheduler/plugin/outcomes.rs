//! What follows when a plugin's thread tells how a call or a start went.

use std::sync::Arc;
use std::time::Instant;

use gaugelet_model::metrics::{Dropped, MetricSet};
use gaugelet_model::report::Triggers;
use gaugelet_sandbox::{Failure, FailureKind};
use gaugelet_util::backoff::Backoff;

use super::{OwnTimer, ScheduledPlugin, State};
use crate::scheduler::inbox::Inbox;
use crate::scheduler::messages::{PluginEvent, Start, Warning};
use crate::scheduler::policy::{MAX_BACKOFF, MAX_COLLECTION_AGE};

impl ScheduledPlugin {
    pub fn handle(&mut self, event: PluginEvent, now: Instant) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let warning = match event {
            PluginEvent::Collected { instance, duration, outcome } => {
                self.results.instance = instance;
                self.results.duration = Some(duration);
                self.finish_collection(now);
                match &outcome {
                    Ok(_) => warnings.extend(self.endings_taken()),
                    Err(failure) => self.endings_refused(failure, now),
                }
                match outcome {
                    Ok((set, dropped)) => self.publish(set, dropped),
                    Err(failure) if failure.reason == FailureKind::Error => self.fail(failure),
                    Err(failure) => Some(self.stop(failure, now)),
                }
            }
            PluginEvent::Restarted(start) => {
                self.results.restarts += 1;
                self.started(start, now)
            }
            PluginEvent::ReplacementReady { runs } => {
                self.replacement = Some(runs);
                None
            }
            PluginEvent::Replaced(start) => {
                self.state = State::Idle;
                self.backoff = Backoff::up_to(MAX_BACKOFF);
                self.delivery.start_over();
                self.endings_wait_until = now;
                self.started(start, now)
            }
            PluginEvent::IntervalSet(interval) => {
                self.own_timer = interval.map(|period| OwnTimer { period, due_at: now + period });
                None
            }
            PluginEvent::RouteAnswered(instance) => {
                self.results.instance = instance;
                None
            }
            // The route takes the back-off, so that the plugin's metrics go on without a gap.
            PluginEvent::RouteFailed(failure) => {
                self.results.count(failure);
                None
            }
            PluginEvent::Evicted(failure) => Some(self.stop(failure, now)),
        };
        warnings.extend(warning);
        warnings
    }

    pub fn started(&mut self, start: Start, now: Instant) -> Option<Warning> {
        match start {
            Ok(instance) => self.results.instance = instance,
            Err(failure) => return Some(self.stop(failure, now)),
        }
        self.results.has_instance = true;
        self.last_progress = now;
        self.fresh_until = None;
        // After a failed route the state stays, since the new instance takes the old one's orders.
        if self.state == State::Restarting {
            self.state = State::Idle;
        }
        None
    }

    fn finish_collection(&mut self, now: Instant) {
        let State::Collecting { read_at, triggers } = self.state else { return };
        self.state = State::Idle;
        if triggers == Triggers::ENDING {
            // Its live rows may be old, so it makes the plugin's set no fresher.
            return self.pause_endings(read_at, now);
        }
        self.is_late = false;
        self.last_progress = read_at;
        // A slow collection is too old when it ends. It stays fresh a while longer, or one eager
        // client would keep the plugin busy without a pause.
        let pause = now.saturating_duration_since(read_at).min(MAX_COLLECTION_AGE);
        self.fresh_until = Some((read_at + MAX_COLLECTION_AGE).max(now + pause));
    }

    fn publish(&mut self, set: MetricSet, dropped: Dropped) -> Option<Warning> {
        let mut warning = None;
        if self.results.dropped.examples.is_empty()
            && let Some((family, cause)) = dropped.examples.first_key_value()
        {
            warning = Some(Warning::DroppedSeries {
                invalid: dropped.invalid,
                duplicate: dropped.duplicate,
                family: family.clone(),
                cause: cause.clone(),
            });
        }
        self.results.set = Some(Arc::new(set));
        self.proven_demand = self.results.instance.demand.clone();
        self.results.dropped.add(dropped);
        warning
    }

    /// The plugin has returned an error, and its instance goes on.
    fn fail(&mut self, failure: Failure) -> Option<Warning> {
        let is_repeat =
            self.results.set.is_none() && self.results.last_failure.as_ref() == Some(&failure);
        self.results.withdraw(failure.clone());
        if is_repeat { None } else { Some(Warning::CollectionFailed(failure)) }
    }

    fn stop(&mut self, failure: Failure, now: Instant) -> Warning {
        let restart_in = if self.policy.is_replay { None } else { Some(self.backoff.fail(now)) };
        self.results.has_instance = false;
        self.results.withdraw(failure.clone());
        // The failure of an old version does not hold up a replacement that is taking over.
        if self.state != State::Replacing {
            self.state = State::Stopped { restart_at: restart_in.map(|wait| now + wait) };
            // A read that is dropped may not have happened yet, so the signal must stand.
            self.is_signalled |= self.inbox.queued.contains(Triggers::ENDING);
            self.inbox = Inbox::default();
            self.delivery.abandon_call();
            self.backlog.clear();
            self.is_late = false;
        }
        Warning::Stopped { failure, restart_in }
    }
}
