//! One plugin's state, and the rules that concern that plugin alone.

mod endings;
mod outcomes;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::report::{MaxAge, Request, Triggers};
use gaugelet_model::snapshot::Demand;
use gaugelet_sandbox::{Failure, FailureKind};
use gaugelet_util::backoff::Backoff;

use super::delivery::Delivery;
use super::inbox::{Inbox, Read};
use super::messages::{Collection, Id, Order, Warning};
use super::policy::{MAX_BACKOFF, Policy};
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

/// For a plugin that the operator has given an interval.
#[derive(Clone, Copy)]
struct OwnTimer {
    period: Duration,
    due_at: Instant,
}

pub struct ScheduledPlugin {
    id: Id,
    policy: Policy,
    pub(super) is_internal: bool,
    /// The triggers that the manifest lists.
    runs: Triggers,
    own_timer: Option<OwnTimer>,
    pub(super) state: State,
    pub(super) inbox: Inbox,
    /// Collections that have been read, and wait for the call under way. A trigger is in one at most.
    /// Each has the mark of the endings that had been read by then.
    backlog: VecDeque<(Collection, u64)>,
    delivery: Delivery,
    /// An ending waits in the feed, or did when the last read began.
    is_signalled: bool,
    /// No collection for endings alone begins before this.
    endings_wait_until: Instant,
    /// The next read is to have its tables, even if it is not called.
    wants_rows: bool,
    /// The demand of the last collection that succeeded.
    proven_demand: Arc<Demand>,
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
            own_timer: None,
            state: State::Restarting,
            inbox: Inbox::default(),
            backlog: VecDeque::new(),
            delivery: Delivery::default(),
            is_signalled: false,
            endings_wait_until: now,
            wants_rows: false,
            proven_demand: Arc::default(),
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
        let backlog: Triggers = self.backlog.iter().map(|(waiting, _)| waiting.triggers).collect();
        let called = match self.state {
            State::Collecting { triggers, .. } => triggers,
            _ => Triggers::empty(),
        };
        self.inbox.unread() | backlog | called
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.under_way().is_empty()
    }

    /// A collection for endings alone does not count, since its live rows may be old.
    pub(super) fn is_busy_with_readings(&self) -> bool {
        !(self.under_way() - Triggers::ENDING).is_empty()
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.is_busy() && matches!(self.state, State::Idle | State::Stopped { .. })
    }

    /// A stopped plugin keeps its demand, so that what ends meanwhile is read for it. One that ran
    /// out of memory may have asked for too much, and keeps only what it has been able to take.
    pub(super) fn demand(&self) -> &Arc<Demand> {
        let is_too_large =
            !self.results.has_instance && self.results.last_failed_with(FailureKind::Memory);
        if is_too_large { &self.proven_demand } else { &self.results.instance.demand }
    }

    /// The triggers for which the plugin wants the next read. A replacement's demand is not known yet.
    pub(super) fn wants_read(&self) -> Triggers {
        match self.state {
            State::Replacing => Triggers::empty(),
            _ if self.wants_rows => self.inbox.queued | Triggers::TIMER,
            _ => self.inbox.queued,
        }
    }

    pub(super) fn join_read(&mut self) {
        self.wants_rows = false;
        self.is_signalled &= self.inbox.queued.is_empty();
        self.inbox.join_read();
    }

    /// The triggers of a first collection. A plugin that runs only on endings has one as a request.
    fn first_triggers(&self) -> Triggers {
        let triggers = self.runs & (Triggers::REQUEST | Triggers::TIMER);
        if triggers.is_empty() { Triggers::REQUEST } else { triggers }
    }

    /// Those of a request's triggers that apply to this plugin.
    pub(super) fn triggers_for(&self, request: &Request) -> Triggers {
        let triggers = request.triggers & self.runs;
        let is_scrape = request.triggers.contains(Triggers::REQUEST);
        let needs_new_set = !self.has_collected() || request.max_age == MaxAge::Zero;
        if triggers.is_empty() && is_scrape && needs_new_set {
            // A new timer plugin has no set for the scrape, so its first tick comes early.
            return self.first_triggers();
        }
        if triggers.is_empty() { triggers } else { triggers | (request.triggers & Triggers::STOP) }
    }

    /// Queues a collection, unless the last one or one under way serves the request.
    pub(super) fn request(&mut self, request: &Request, now: Instant) {
        let keeps_own_pace = self.own_timer.is_some() && !request.triggers.contains(Triggers::STOP);
        let is_served = match request.max_age {
            _ if keeps_own_pace && self.has_collected() => true,
            MaxAge::Zero => false,
            MaxAge::Fresh => {
                let is_fresh = self.fresh_until.is_some_and(|until| now <= until);
                is_fresh || self.is_busy_with_readings() || self.policy.is_replay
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

    pub(super) fn receive(&mut self, read: &Read) -> Option<Warning> {
        let warning = read.ended.clone().and_then(|batch| self.delivery.push(batch));
        self.results.dropped_endings = self.delivery.dropped;
        let end = self.delivery.pending.end();
        self.backlog.extend(self.inbox.receive(read).map(|collection| (collection, end)));
        warning
    }

    /// Returns the order that is due for this plugin's thread, if one is.
    pub(super) fn next_order(&mut self, now: Instant) -> Option<Order> {
        if self.state == State::Idle
            && let Some((mut collection, end)) = self.backlog.pop_front()
        {
            let Collection { triggers, read_at, .. } = collection;
            self.state = State::Collecting { triggers, read_at };
            self.delivery.begin_call(&mut collection, end);
            if !collection.ended.is_empty() {
                collection.triggers |= self.runs & Triggers::ENDING;
            }
            return Some(Order::Collect(self.id, collection));
        }
        // A snapshot that was read for the old version may lack the new one's tables.
        let is_free = matches!(self.state, State::Idle | State::Stopped { .. }) && !self.is_busy();
        if is_free && let Some(runs) = self.replacement.take() {
            self.state = State::Replacing;
            self.runs = runs;
            // Requests now wait for the new version's first set, so they never find a gap.
            self.inbox.queued = self.first_triggers();
            return Some(Order::Replace(self.id));
        }
        if self.restart_at().is_some_and(|at| at <= now) {
            self.state = State::Restarting;
            return Some(Order::Restart(self.id));
        }
        if self.next_tick_at().is_some_and(|at| at <= now) {
            self.inbox.queued = self.first_triggers();
            self.own_timer = self.own_timer.map(|OwnTimer { period, due_at }| {
                // A tick that is a whole period late is not made up for.
                let next = if due_at + period > now { due_at } else { now } + period;
                OwnTimer { period, due_at: next }
            });
        }
        if self.next_ending_at().is_some_and(|at| at <= now) {
            self.inbox.queued = Triggers::ENDING;
        }
        None
    }

    /// When an order will be due, if nothing happens until then.
    pub(super) fn next_alarm(&self) -> Option<Instant> {
        [self.restart_at(), self.next_ending_at(), self.next_tick_at()].into_iter().flatten().min()
    }

    fn next_tick_at(&self) -> Option<Instant> {
        let is_free = self.state == State::Idle && !self.is_busy();
        self.own_timer.filter(|_| is_free).map(|timer| timer.due_at)
    }

    fn restart_at(&self) -> Option<Instant> {
        match self.state {
            State::Stopped { restart_at } => restart_at,
            _ => None,
        }
    }
}
