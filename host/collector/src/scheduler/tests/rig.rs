//! A scheduler with a clock that the test moves, and short ways to give it events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::metrics::{Dropped, MetricSet};
use gaugelet_model::report::{Request, Triggers};
use gaugelet_model::snapshot::{Ended, Snapshot, Tables, Workload, WorkloadId};
use gaugelet_sandbox::{Failure, FailureKind};

use crate::scheduler::{
    Event, Id, InstanceInfo, Order, PluginEvent, Policy, Results, Scheduler, Who,
};

pub const PLUGIN: Id = 1;
pub const OTHER: Id = 2;
pub const SUBSCRIBER: Id = 3;
pub const CLIENT: Id = 10;
pub const LIVE: Policy =
    Policy { request_deadline: Some(Duration::from_secs(5)), is_replay: false };

/// An [`Order`] in a form that a test can write down.
#[derive(Debug, PartialEq)]
pub enum Did {
    /// With the number of demands that take part.
    Read(usize),
    ReadEndings(usize),
    /// With the workloads that have ended.
    Collect(Id, Triggers, Vec<WorkloadId>),
    Deliver(Id, Vec<WorkloadId>),
    Restart(Id),
    Replace(Id),
    /// With the plugins that were too late for the waiter.
    Wake(Id, Vec<Id>),
    Warn(Id, String),
}

pub struct Rig {
    pub scheduler: Scheduler,
    pub now: Instant,
}

impl Rig {
    pub fn new(policy: Policy) -> Rig {
        Rig { scheduler: Scheduler::new(policy), now: Instant::now() }
    }

    /// A scheduler with the one plugin `PLUGIN`, whose first collection has just ended.
    pub fn collected(policy: Policy, runs: Triggers) -> Rig {
        let mut rig = Rig::new(policy);
        rig.load(PLUGIN, runs);
        rig.trigger(Request::FULL);
        rig.read([]);
        rig.succeed(PLUGIN);
        rig
    }

    pub fn send(&mut self, event: Event) -> Vec<Did> {
        self.scheduler.handle(event, self.now).into_iter().map(Did::from).collect()
    }

    /// Moves the clock, and gives each alarm at its time.
    pub fn pass(&mut self, millis: u64) -> Vec<Did> {
        let end = self.now + Duration::from_millis(millis);
        let mut did = Vec::new();
        while let Some(alarm) = self.scheduler.next_alarm().filter(|alarm| *alarm <= end) {
            assert!(alarm > self.now, "an alarm that is due again would spin");
            self.now = alarm;
            did.extend(self.send(Event::Alarm { now_reading: None }));
        }
        self.now = end;
        did
    }

    pub fn load(&mut self, id: Id, runs: Triggers) -> Vec<Did> {
        let start = Ok(InstanceInfo::default());
        self.send(Event::Loaded { id, runs, is_internal: false, start })
    }

    pub fn subscribe(&mut self, id: Id, capacity: usize) {
        self.send(Event::Subscribed { id, demand: Arc::default(), capacity });
    }

    pub fn trigger(&mut self, request: Request) -> Vec<Did> {
        self.send(Event::Request { who: Who::All, request, waiter: None })
    }

    pub fn ask(&mut self, waiter: Id, request: Request) -> Vec<Did> {
        self.send(Event::Request { who: Who::All, request, waiter: Some(waiter) })
    }

    /// Ends the read under way, which finds that the workloads in `ended` have gone.
    pub fn read(&mut self, ended: impl IntoIterator<Item = WorkloadId>) -> Vec<Did> {
        let workloads: Vec<_> =
            ended.into_iter().map(|id| Arc::new(Workload { id, attributes: Vec::new() })).collect();
        self.read_batch(Ended { unix_nanos: 0, workloads, tables: Tables::new() })
    }

    pub fn read_batch(&mut self, ended: Ended) -> Vec<Did> {
        let snapshot = Snapshot {
            unix_nanos: 0,
            monotonic_nanos: 0,
            workloads: Vec::new(),
            tables: Tables::new(),
        };
        self.send(Event::Read { snapshot: Arc::new(snapshot), ended: Some(Arc::new(ended)) })
    }

    pub fn tell(&mut self, id: Id, event: PluginEvent) -> Vec<Did> {
        self.send(Event::Plugin(id, event))
    }

    pub fn finish(&mut self, id: Id, outcome: Result<Dropped, Failure>) -> Vec<Did> {
        let outcome = outcome.map(|dropped| (MetricSet::default(), dropped));
        let instance = InstanceInfo::default();
        self.tell(id, PluginEvent::Collected { instance, duration: Duration::ZERO, outcome })
    }

    pub fn succeed(&mut self, id: Id) -> Vec<Did> {
        self.finish(id, Ok(Dropped::default()))
    }

    pub fn fail(&mut self, id: Id, kind: FailureKind) -> Vec<Did> {
        self.finish(id, Err(kind.because("oops")))
    }

    pub fn restarted(&mut self, id: Id) -> Vec<Did> {
        self.tell(id, PluginEvent::Restarted(Ok(InstanceInfo::default())))
    }

    pub fn results(&self, id: Id) -> &Results {
        &self.scheduler.plugin(id).unwrap().results
    }
}

impl From<Order> for Did {
    fn from(order: Order) -> Did {
        let ids = |batches: &[Arc<Ended>]| {
            batches.iter().flat_map(|batch| &batch.workloads).map(|workload| workload.id).collect()
        };
        match order {
            Order::Read { taking_part, is_for_endings: true, .. } => {
                Did::ReadEndings(taking_part.len())
            }
            Order::Read { taking_part, .. } => Did::Read(taking_part.len()),
            Order::Collect(id, job) => Did::Collect(id, job.triggers, ids(&job.ended)),
            Order::Deliver(id, job) => Did::Deliver(id, ids(&job.ended)),
            Order::Restart(id) => Did::Restart(id),
            Order::Replace(id) => Did::Replace(id),
            Order::Wake { waiter, late } => Did::Wake(waiter, late),
            Order::Warn(id, warning) => Did::Warn(id, warning.to_string()),
        }
    }
}
