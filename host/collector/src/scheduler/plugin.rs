//! One plugin's state, and the rules that concern that plugin alone.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use gaugelet_model::metrics::{Dropped, MetricSet};
use gaugelet_model::report::{MaxAge, Request, Triggers};
use gaugelet_sandbox::{Failure, FailureKind};
use gaugelet_util::backoff::Backoff;

use super::inbox::{Inbox, Read};
use super::messages::{Collection, Id, Order, PluginEvent, Start, Warning};
use super::policy::{MAX_BACKOFF, MAX_COLLECTION_AGE, Policy};
use super::results::Results;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// An instance runs, and is free for a collection.
    Idle,
    /// The instance is being called with a snapshot whose read began at `read_at`.
    Collecting { triggers: Triggers, read_at: Instant },
    /// The instance has failed and is gone. In a replay there is no time for a restart.
    Stopped { restart_at: Option<Instant> },
    /// A new instance of the same version is starting.
    Restarting,
    /// A new version is taking over. The old set stays published meanwhile.
    Replacing,
}

pub struct ScheduledPlugin {
    id: Id,
    policy: Policy,
    pub(super) is_internal: bool,
    /// The triggers that the manifest lists.
    runs: Triggers,
    pub(super) state: State,
    pub(super) inbox: Inbox,
    /// Collections that have been read, and wait for the call under way. A trigger is in one at most.
    backlog: VecDeque<Collection>,
    /// When the read for the instance's last collection began, or else when the instance started.
    last_progress: Instant,
    /// Until when the instance's last collection serves requests. `None` before its first.
    fresh_until: Option<Instant>,
    /// The collection under way has been counted as late.
    is_late: bool,
    /// The triggers of a new version that waits to take over.
    replacement: Option<Triggers>,
    backoff: Backoff,
    pub results: Results,
}

impl ScheduledPlugin {
    pub(super) fn new(
        id: Id,
        runs: Triggers,
        is_internal: bool,
        policy: Policy,
        now: Instant,
    ) -> ScheduledPlugin {
        ScheduledPlugin {
            id,
            policy,
            is_internal,
            runs,
            state: State::Restarting,
            inbox: Inbox::default(),
            backlog: VecDeque::new(),
            last_progress: now,
            fresh_until: None,
            is_late: false,
            replacement: None,
            backoff: Backoff::up_to(MAX_BACKOFF),
            results: Results::default(),
        }
    }

    /// Whether the running instance has a published collection to answer routes from.
    pub fn can_answer(&self) -> bool {
        self.has_collected() && self.results.set.is_some()
    }

    /// Whether an earlier instance's set is published while this one's first collection is under way.
    pub fn is_taking_over(&self) -> bool {
        !self.has_collected() && self.results.set.is_some() && self.is_busy()
    }

    fn has_collected(&self) -> bool {
        self.fresh_until.is_some()
    }

    /// The triggers of the collections that have been asked for, and have not finished.
    fn under_way(&self) -> Triggers {
        let backlog: Triggers = self.backlog.iter().map(|waiting| waiting.triggers).collect();
        let called = match self.state {
            State::Collecting { triggers, .. } => triggers,
            _ => Triggers::empty(),
        };
        self.inbox.unread() | backlog | called
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.under_way().is_empty()
    }

    /// The triggers for which the plugin wants the next read. A replacement's demand is not known yet.
    pub(super) fn wants_read(&self) -> Triggers {
        if self.state == State::Replacing { Triggers::empty() } else { self.inbox.queued }
    }

    /// Those of a request's triggers that apply to this plugin.
    pub(super) fn triggers_for(&self, request: &Request) -> Triggers {
        let triggers = request.triggers & self.runs;
        let is_scrape = request.triggers.contains(Triggers::REQUEST);
        if triggers.is_empty() && is_scrape && !self.has_collected() {
            // A new timer plugin has no set for the scrape, so its first tick comes early.
            return self.runs & Triggers::TIMER;
        }
        triggers
    }

    /// Queues a collection, unless the last one or one under way serves the request.
    pub(super) fn request(&mut self, request: &Request, now: Instant) {
        let is_served = match request.max_age {
            MaxAge::Zero => false,
            MaxAge::Fresh => {
                let is_fresh = self.fresh_until.is_some_and(|until| now <= until);
                is_fresh || self.is_busy() || self.policy.is_replay
            }
            MaxAge::Any => self.has_collected(),
        };
        if is_served || matches!(self.state, State::Stopped { .. } | State::Restarting) {
            return;
        }
        let triggers = self.triggers_for(request);
        let under_way = self.under_way();
        let age = now.saturating_duration_since(self.last_progress);
        let is_overdue = self.policy.request_deadline.is_some_and(|deadline| age > deadline);
        if is_overdue && (triggers & under_way).contains(Triggers::TIMER) {
            // Nobody waits for a tick, so the next tick is what expires the old set.
            let message = "its collection was not ready by the timer's next tick";
            self.mark_late(FailureKind::Late.because(message));
        }
        self.inbox.queued |= triggers - under_way;
    }

    /// Withdraws the set that an overdue collection was to replace. Returns false if that
    /// collection has been counted as late already.
    pub(super) fn mark_late(&mut self, failure: Failure) -> bool {
        if self.is_late {
            return false;
        }
        self.is_late = true;
        self.results.withdraw(failure);
        true
    }

    pub(super) fn receive(&mut self, read: &Read) {
        self.backlog.extend(self.inbox.receive(read));
    }

    /// Returns the order that is due for this plugin's thread, if one is.
    pub(super) fn next_order(&mut self, now: Instant) -> Option<Order> {
        if self.state == State::Idle
            && let Some(collection) = self.backlog.pop_front()
        {
            let Collection { triggers, read_at, .. } = collection;
            self.state = State::Collecting { triggers, read_at };
            return Some(Order::Collect(self.id, collection));
        }
        // A snapshot that was read for the old version may lack the new one's tables.
        let is_free = matches!(self.state, State::Idle | State::Stopped { .. }) && !self.is_busy();
        if is_free && let Some(runs) = self.replacement.take() {
            self.state = State::Replacing;
            self.runs = runs;
            // Requests now wait for the new version's first set, so they never find a gap.
            self.inbox.queued = runs - Triggers::SAMPLE;
            return Some(Order::Replace(self.id));
        }
        if self.restart_at().is_some_and(|at| at <= now) {
            self.state = State::Restarting;
            return Some(Order::Restart(self.id));
        }
        None
    }

    pub(super) fn restart_at(&self) -> Option<Instant> {
        match self.state {
            State::Stopped { restart_at } => restart_at,
            _ => None,
        }
    }

    pub(super) fn handle(&mut self, event: PluginEvent, now: Instant) -> Option<Warning> {
        match event {
            PluginEvent::Collected { instance, duration, outcome } => {
                self.results.instance = instance;
                self.results.duration = Some(duration);
                self.finish_collection(now);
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
                self.started(start, now)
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
        }
    }

    pub(super) fn started(&mut self, start: Start, now: Instant) -> Option<Warning> {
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
        let State::Collecting { read_at, .. } = self.state else { return };
        self.state = State::Idle;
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
            self.inbox.cancel();
            self.backlog.clear();
            self.is_late = false;
        }
        Warning::Stopped { failure, restart_in }
    }
}
