//! What must hold after any sequence of requests, answers, failures and waits.
//!
//! A simulated reader and simulated plugin threads take the scheduler's orders, and answer them in
//! a random order and after random delays.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use gaugelet_model::report::{Request, Triggers, Wait};
use gaugelet_model::snapshot::WorkloadId;
use gaugelet_sandbox::FailureKind;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::rig::{Did, LIVE, Rig};
use crate::scheduler::{Event, Id, InstanceInfo, PluginEvent, Policy, Start};

const PLUGINS: Id = 3;
const SUBSCRIBER: Id = PLUGINS;
const QUEUE_CAPACITY: usize = 2;

#[derive(Clone, Debug)]
enum Step {
    Ask(Request),
    CancelOldestWaiter,
    Pass(u64),
    /// The feed signals that a workload has ended.
    Signal,
    Stopping,
    FinishRead,
    /// The plugin's thread does its next job, which fails in this way.
    Work(Id, Option<FailureKind>),
    /// A route fails, and so may the restart that follows.
    FailRoute(Id, Option<FailureKind>),
    Evict(Id),
    OfferReplacement(Id, Triggers),
    Remove(Id),
    Receive,
}

fn any_runs() -> impl Strategy<Value = Triggers> {
    let timer_and_ending = Triggers::TIMER | Triggers::ENDING;
    select(vec![
        Triggers::REQUEST,
        Triggers::TIMER,
        Triggers::ENDING,
        timer_and_ending,
        Triggers::all(),
    ])
}

fn any_step() -> impl Strategy<Value = Step> {
    let requests = select(vec![
        Request::SCRAPE,
        Request::PUSH,
        Request::TICK,
        Request::SAMPLE,
        Request::FULL,
        Request::FIRST,
        Request::LAST,
        Request::UNDER_WAY,
        Request { wait: Wait::Read, ..Request::FULL },
        Request { timeout: Some(Duration::from_secs(1)), ..Request::SCRAPE },
    ]);
    let kinds = select(vec![FailureKind::Error, FailureKind::Trap, FailureKind::Time]);
    let job = (0..PLUGINS, proptest::option::weighted(0.2, kinds));
    prop_oneof![
        20 => requests.prop_map(Step::Ask),
        2 => Just(Step::CancelOldestWaiter),
        15 => select(vec![1, 100, 300, 1000, 5000]).prop_map(Step::Pass),
        8 => Just(Step::Signal),
        1 => Just(Step::Stopping),
        15 => Just(Step::FinishRead),
        30 => job.clone().prop_map(|(id, failure)| Step::Work(id, failure)),
        3 => job.prop_map(|(id, failure)| Step::FailRoute(id, failure)),
        3 => (0..PLUGINS).prop_map(Step::Evict),
        4 => (0..PLUGINS, any_runs()).prop_map(|(id, runs)| Step::OfferReplacement(id, runs)),
        1 => (0..PLUGINS).prop_map(Step::Remove),
        5 => Just(Step::Receive),
    ]
}

#[derive(Debug, PartialEq)]
enum Job {
    Collect,
    /// A collection whose instance has failed since the order. The real thread skips it.
    Obsolete,
    Restart,
    Replace,
}

#[derive(Default)]
struct Thread {
    jobs: VecDeque<Job>,
    has_instance: bool,
    has_replacement: bool,
    /// The endings of the last collection that was ordered.
    given: Vec<WorkloadId>,
    /// The endings of all the collections that succeeded.
    taken: Vec<WorkloadId>,
}

struct World {
    rig: Rig,
    policy: Policy,
    threads: BTreeMap<Id, Thread>,
    is_reading: bool,
    /// The feed holds the endings after `last_read`, up to this one.
    last_ended: WorkloadId,
    last_read: WorkloadId,
    subscriber_queue: usize,
    delivered_ended: Vec<WorkloadId>,
    /// Each waiter, with the time of its request.
    waiting: BTreeMap<Id, Instant>,
    last_waiter: Id,
}

impl World {
    fn new(policy: Policy, runs: &[Triggers]) -> World {
        let mut rig = Rig::new(policy);
        let mut threads = BTreeMap::new();
        for (id, runs) in (0..).zip(runs) {
            rig.load(id, *runs);
            threads.insert(id, Thread { has_instance: true, ..Thread::default() });
        }
        rig.subscribe(SUBSCRIBER, QUEUE_CAPACITY);
        World {
            rig,
            policy,
            threads,
            is_reading: false,
            last_ended: 0,
            last_read: 0,
            subscriber_queue: 0,
            delivered_ended: Vec::new(),
            waiting: BTreeMap::new(),
            last_waiter: SUBSCRIBER,
        }
    }

    fn step(&mut self, step: Step) {
        for order in self.act(step).unwrap_or_default() {
            self.take(order);
        }
        if let Some(deadline) = self.policy.request_deadline {
            let is_overdue = |since: &Instant| self.rig.now >= *since + deadline;
            assert!(!self.waiting.values().any(is_overdue), "a waiter has outlasted the deadline");
        }
    }

    /// Returns the scheduler's orders, or `None` for a step that cannot happen now.
    fn act(&mut self, step: Step) -> Option<Vec<Did>> {
        Some(match step {
            Step::Ask(request) => {
                self.last_waiter += 1;
                self.waiting.insert(self.last_waiter, self.rig.now);
                self.rig.ask(self.last_waiter, request)
            }
            Step::CancelOldestWaiter => {
                self.rig.send(Event::Cancelled(self.waiting.pop_first()?.0))
            }
            Step::Pass(millis) => self.rig.pass(millis),
            Step::Signal => {
                self.last_ended += 1;
                self.rig.send(Event::Ending)
            }
            Step::Stopping => self.rig.send(Event::Stopping),
            Step::FinishRead if self.is_reading => {
                self.is_reading = false;
                let first = std::mem::replace(&mut self.last_read, self.last_ended) + 1;
                self.rig.read(first..=self.last_ended)
            }
            Step::Work(id, failure) => self.work(id, failure)?,
            Step::FailRoute(id, failure) if self.threads.get(&id)?.has_instance => {
                let route_failure = FailureKind::Trap.because("oops");
                let mut orders = self.rig.tell(id, PluginEvent::RouteFailed(route_failure));
                let start = self.threads.get_mut(&id)?.start(failure);
                orders.extend(self.rig.tell(id, PluginEvent::Restarted(start)));
                orders
            }
            Step::Evict(id) if self.threads.get(&id)?.has_instance => {
                self.threads.get_mut(&id)?.lose_instance();
                self.rig.tell(id, PluginEvent::Evicted(FailureKind::Memory.because("oops")))
            }
            Step::OfferReplacement(id, runs) => {
                self.threads.get_mut(&id)?.has_replacement = true;
                self.rig.tell(id, PluginEvent::ReplacementReady { runs })
            }
            Step::Remove(id) => {
                self.threads.remove(&id);
                self.rig.send(Event::Removed(id))
            }
            Step::Receive if self.subscriber_queue > 0 => {
                self.subscriber_queue -= 1;
                self.rig.send(Event::Received(SUBSCRIBER))
            }
            Step::FinishRead | Step::FailRoute(..) | Step::Evict(_) | Step::Receive => return None,
        })
    }

    fn work(&mut self, id: Id, failure: Option<FailureKind>) -> Option<Vec<Did>> {
        let thread = self.threads.get_mut(&id)?;
        Some(match (thread.jobs.pop_front()?, failure) {
            (Job::Obsolete, _) => {
                assert!(!thread.has_instance, "a new instance got an old one's collection");
                return None;
            }
            (Job::Collect, None) => {
                thread.taken.append(&mut thread.given);
                self.rig.succeed(id)
            }
            (Job::Collect, Some(kind)) => {
                thread.has_instance = kind == FailureKind::Error;
                self.rig.fail(id, kind)
            }
            (Job::Restart, _) => self.rig.tell(id, PluginEvent::Restarted(thread.start(failure))),
            (Job::Replace, _) => self.rig.tell(id, PluginEvent::Replaced(thread.start(failure))),
        })
    }

    fn take(&mut self, order: Did) {
        match order {
            Did::Read(taking_part) | Did::ReadEndings(taking_part) => {
                assert!(!self.is_reading, "two reads at once");
                assert!(taking_part > 0, "a read for nobody");
                self.is_reading = true;
            }
            Did::Collect(id, triggers, ended) => {
                let thread = self.free_thread(id);
                assert!(thread.has_instance && !triggers.is_empty());
                thread.given = ended;
                thread.jobs.push_back(Job::Collect);
            }
            Did::Restart(id) => {
                assert!(!self.policy.is_replay);
                let thread = self.free_thread(id);
                assert!(!thread.has_instance, "a running plugin was restarted");
                thread.jobs.push_back(Job::Restart);
            }
            Did::Replace(id) => {
                let thread = self.free_thread(id);
                assert!(std::mem::take(&mut thread.has_replacement));
                thread.jobs.push_back(Job::Replace);
            }
            Did::Deliver(_, ended) => {
                self.subscriber_queue += 1;
                assert!(self.subscriber_queue <= QUEUE_CAPACITY);
                self.delivered_ended.extend(ended);
            }
            Did::Wake(waiter, _) => {
                assert!(self.waiting.remove(&waiter).is_some(), "woken twice, or after it left");
            }
            Did::Warn(id, _) => assert!(self.threads.contains_key(&id)),
        }
    }

    fn free_thread(&mut self, id: Id) -> &mut Thread {
        let thread = self.threads.get_mut(&id).expect("an order for a removed plugin");
        let is_free = thread.jobs.iter().all(|job| *job == Job::Obsolete);
        assert!(is_free, "a second order while {:?} is under way", thread.jobs);
        thread
    }

    /// Lets every job succeed, for longer than the longest back-off.
    fn settle(&mut self) {
        for _ in 0..140 {
            self.step(Step::FinishRead);
            for id in 0..PLUGINS {
                self.step(Step::Work(id, None));
            }
            self.step(Step::Pass(1000));
        }
    }

    /// Gives everyone enough collections for any backlog, in portions that start from none.
    fn drain(&mut self) {
        for _ in 0..10 {
            self.step(Step::Receive);
            self.step(Step::Ask(Request::FULL));
            self.step(Step::FinishRead);
            for id in 0..PLUGINS {
                self.step(Step::Work(id, None));
            }
        }
    }
}

impl Thread {
    fn start(&mut self, failure: Option<FailureKind>) -> Start {
        let Some(kind) = failure else {
            self.has_instance = true;
            return Ok(InstanceInfo::default());
        };
        self.lose_instance();
        Err(kind.because("oops"))
    }

    fn lose_instance(&mut self) {
        self.has_instance = false;
        for job in self.jobs.iter_mut().filter(|job| **job == Job::Collect) {
            *job = Job::Obsolete;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_thread_gets_two_orders_nothing_waits_for_ever_and_each_ending_is_taken_once(
        is_replay in proptest::bool::weighted(0.2),
        has_deadline in proptest::bool::weighted(0.7),
        runs in proptest::collection::vec(any_runs(), PLUGINS as usize),
        steps in proptest::collection::vec(any_step(), 0..200),
    ) {
        let request_deadline = if has_deadline { LIVE.request_deadline } else { None };
        let mut world = World::new(Policy { request_deadline, is_replay }, &runs);
        for step in steps {
            world.step(step);
        }
        world.settle();

        prop_assert!(world.waiting.is_empty());
        prop_assert_eq!(world.rig.scheduler.next_alarm(), None);
        for thread in world.threads.values() {
            prop_assert!(thread.jobs.is_empty() && !thread.has_replacement);
            prop_assert!(thread.has_instance || is_replay);
        }

        world.drain();
        for (id, thread) in world.threads.iter().filter(|(_, thread)| thread.has_instance) {
            let taken = &thread.taken;
            prop_assert!(taken.is_sorted_by(|a, b| a < b), "twice or out of order: {taken:?}");
            let dropped = world.rig.results(*id).dropped_endings;
            prop_assert_eq!(dropped.overflow, 0);
            prop_assert_eq!(taken.len() as u64 + dropped.failing, world.last_ended);
        }
        let delivered = world.delivered_ended;
        prop_assert!(delivered.iter().copied().eq(1..=world.last_ended), "{delivered:?}");
    }
}
