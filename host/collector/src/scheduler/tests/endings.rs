//! One test for each rule about ended workloads.

use std::sync::Arc;
use std::time::Duration;

use gaugelet_model::metrics::{Dropped, MetricSet};
use gaugelet_model::report::{Request, Triggers};
use gaugelet_model::snapshot::{Demand, Ended, Tables, Workload, WorkloadId};
use gaugelet_sandbox::FailureKind;

use super::rig::Did::{self, Collect, Deliver, Read, ReadEndings, Replace, Restart, Wake, Warn};
use super::rig::{CLIENT, LIVE, OTHER, PLUGIN, Rig, SUBSCRIBER};
use crate::scheduler::delivery::{DroppedEndings, MAX_PORTION};
use crate::scheduler::{Event, InstanceInfo, PluginEvent, Policy};

const REQUEST: Triggers = Triggers::REQUEST;
const TIMER: Triggers = Triggers::TIMER;
const ENDING: Triggers = Triggers::ENDING;

/// Gives a tick, whose read finds `ended`. Returns the endings that `PLUGIN` is called with.
fn tick(rig: &mut Rig, ended: impl IntoIterator<Item = WorkloadId>) -> Vec<WorkloadId> {
    rig.trigger(Request::TICK);
    let given = rig.read(ended).into_iter().find_map(|did| match did {
        Collect(PLUGIN, _, given) => Some(given),
        _ => None,
    });
    given.expect("the plugin is called")
}

/// Lets the back-off pass and the plugin start again. Returns the seconds that this took.
fn restart(rig: &mut Rig) -> u64 {
    let seconds = (1..=60).find(|_| rig.pass(1000).contains(&Restart(PLUGIN))).unwrap();
    rig.restarted(PLUGIN);
    seconds
}

/// What came of a backlog for a timer plugin.
#[derive(Default)]
struct Run {
    taken: Vec<WorkloadId>,
    seconds_down: u64,
    warnings: Vec<Did>,
    dropped: DroppedEndings,
}

/// Ticks until no ending is left. The plugin traps whenever `traps` says so of its endings.
fn run(backlog: u64, mut traps: impl FnMut(&[WorkloadId]) -> bool) -> Run {
    let mut rig = Rig::collected(LIVE, TIMER);
    let mut run = Run::default();
    let mut given = tick(&mut rig, 1..=backlog);
    for _ in 0..1000 {
        if traps(&given) {
            rig.fail(PLUGIN, FailureKind::Trap);
            run.seconds_down += restart(&mut rig);
        } else {
            run.taken.extend(&given);
            run.warnings.extend(rig.succeed(PLUGIN));
        }
        if !rig.scheduler.is_behind() {
            return Run { dropped: rig.results(PLUGIN).dropped_endings, ..run };
        }
        given = tick(&mut rig, []);
    }
    panic!("the plugin never got past its backlog");
}

#[test]
fn a_signal_calls_only_the_plugins_that_run_on_endings() {
    let mut rig = Rig::collected(LIVE, TIMER);
    rig.subscribe(SUBSCRIBER, 2);
    assert_eq!(rig.send(Event::Ending), []);
    rig.load(OTHER, ENDING);
    assert_eq!(rig.send(Event::Ending), [ReadEndings(1)]);
    assert_eq!(rig.read([7]), [Collect(OTHER, ENDING, vec![7])]);
    rig.succeed(OTHER);
    rig.trigger(Request::TICK);
    assert_eq!(rig.read([]), [Deliver(SUBSCRIBER, vec![7]), Collect(PLUGIN, TIMER, vec![7])]);
}

#[test]
fn a_storm_of_endings_causes_five_collections_a_second() {
    let mut rig = Rig::collected(LIVE, ENDING);
    let mut collections = 0;
    for workload in 0..1000 {
        let mut did = rig.send(Event::Ending);
        did.extend(rig.pass(1));
        if did == [ReadEndings(1)] {
            collections += 1;
            rig.read([workload]);
            rig.succeed(PLUGIN);
        }
    }
    assert_eq!(collections, 5);
}

#[test]
fn a_signal_during_a_slow_collection_is_served_after_as_long_again() {
    let mut rig = Rig::collected(LIVE, ENDING);
    rig.send(Event::Ending);
    assert_eq!(rig.send(Event::Ending), []);
    rig.read([1]);
    rig.pass(900);
    assert_eq!(rig.succeed(PLUGIN), []);
    assert_eq!(rig.pass(899), []);
    assert_eq!(rig.pass(1), [ReadEndings(1)]);
}

#[test]
fn a_collection_for_endings_serves_no_scrape() {
    let mut rig = Rig::collected(LIVE, REQUEST | ENDING);
    rig.pass(1000);
    rig.send(Event::Ending);
    rig.read([1]);
    rig.succeed(PLUGIN);
    assert_eq!(rig.trigger(Request::SCRAPE), [Read(1)]);
    rig.read([]);
    rig.succeed(PLUGIN);

    rig.pass(1000);
    rig.send(Event::Ending);
    assert_eq!(rig.ask(CLIENT, Request::SCRAPE), []);
    assert_eq!(rig.read([2]), [Collect(PLUGIN, ENDING, vec![2]), Read(1)]);
    assert_eq!(rig.succeed(PLUGIN), []);
    assert_eq!(rig.read([]), [Collect(PLUGIN, REQUEST, vec![])]);
    assert_eq!(rig.succeed(PLUGIN), [Wake(CLIENT, vec![])]);
}

#[test]
fn a_scrape_that_is_served_does_not_wait_for_an_ending() {
    let mut rig = Rig::collected(LIVE, REQUEST | ENDING);
    rig.send(Event::Ending);
    assert_eq!(rig.ask(CLIENT, Request::SCRAPE), [Wake(CLIENT, vec![])]);
}

#[test]
fn an_ending_that_another_read_found_reaches_the_plugin_at_once() {
    let mut rig = Rig::collected(LIVE, ENDING);
    rig.load(OTHER, REQUEST);
    assert_eq!(rig.trigger(Request::SCRAPE), [Read(1)]);
    assert_eq!(rig.read([7]), [Collect(OTHER, REQUEST, vec![7]), ReadEndings(1)]);
    assert_eq!(rig.read([]), [Collect(PLUGIN, ENDING, vec![7])]);
}

#[test]
fn a_plugin_with_only_endings_has_its_tables_read_at_each_tick_and_is_not_called() {
    let mut rig = Rig::collected(LIVE, ENDING);
    rig.pass(1000);
    assert_eq!(rig.trigger(Request::SCRAPE), []);
    assert_eq!(rig.trigger(Request::TICK), [Read(1)]);
    assert_eq!(rig.read([]), []);
}

#[test]
fn a_replay_gives_endings_with_their_frames_and_at_no_other_time() {
    let mut rig = Rig::collected(Policy { is_replay: true, ..LIVE }, ENDING);
    assert_eq!(rig.trigger(Request::FULL), [Read(1)]);
    assert_eq!(rig.read([7]), [Collect(PLUGIN, REQUEST | ENDING, vec![7])]);
    rig.fail(PLUGIN, FailureKind::Error);
    assert_eq!(rig.scheduler.next_alarm(), None);
    rig.trigger(Request::FULL);
    assert_eq!(rig.read([8]), [Collect(PLUGIN, REQUEST | ENDING, vec![7, 8])]);
}

#[test]
fn an_ending_comes_again_after_each_kind_of_failure_until_a_collection_succeeds() {
    for kind in [FailureKind::Trap, FailureKind::Time, FailureKind::Output, FailureKind::Error] {
        let mut rig = Rig::collected(LIVE, TIMER);
        assert_eq!(tick(&mut rig, [1]), [1]);
        rig.fail(PLUGIN, kind);
        if kind != FailureKind::Error {
            restart(&mut rig);
        }
        assert_eq!(tick(&mut rig, [2]), [1, 2], "{kind:?}");
        rig.succeed(PLUGIN);
        assert_eq!(tick(&mut rig, [3]), [3], "{kind:?}");
    }
}

#[test]
fn an_ending_outlasts_an_eviction_and_a_replacement() {
    let mut rig = Rig::collected(LIVE, TIMER);
    tick(&mut rig, [1]);
    rig.tell(PLUGIN, PluginEvent::Evicted(FailureKind::Memory.because("oops")));
    assert_eq!(rig.tell(PLUGIN, PluginEvent::ReplacementReady { runs: ENDING }), [Replace(PLUGIN)]);
    assert_eq!(rig.tell(PLUGIN, PluginEvent::Replaced(Ok(InstanceInfo::default()))), [Read(1)]);
    assert_eq!(rig.read([2]), [Collect(PLUGIN, REQUEST | ENDING, vec![1, 2])]);
}

#[test]
fn a_late_call_that_succeeds_has_taken_its_endings() {
    let mut rig = Rig::collected(LIVE, TIMER);
    tick(&mut rig, [1]);
    rig.ask(CLIENT, Request::PUSH);
    rig.pass(5000);
    assert_eq!(rig.results(PLUGIN).error_count(FailureKind::Late), 1);
    rig.succeed(PLUGIN);
    assert_eq!(tick(&mut rig, [2]), [2]);
}

#[test]
fn a_plugin_that_runs_on_endings_is_tried_again_unasked_and_ever_later() {
    let mut rig = Rig::collected(LIVE, ENDING);
    rig.send(Event::Ending);
    rig.read([1]);
    rig.fail(PLUGIN, FailureKind::Trap);
    assert_eq!(rig.pass(1000), [Restart(PLUGIN)]);
    assert_eq!(rig.restarted(PLUGIN), [ReadEndings(1)]);
    assert_eq!(rig.read([]), [Collect(PLUGIN, ENDING, vec![1])]);
    rig.fail(PLUGIN, FailureKind::Error);
    assert_eq!(rig.pass(1999), []);
    assert_eq!(rig.pass(1), [ReadEndings(1)]);
}

#[test]
fn a_collection_that_waited_has_no_ending_from_after_its_read() {
    let mut rig = Rig::collected(LIVE, TIMER | Triggers::SAMPLE);
    rig.trigger(Request::SAMPLE);
    rig.read([]);
    rig.trigger(Request::TICK);
    rig.read([1]);
    rig.load(OTHER, REQUEST);
    rig.trigger(Request::SCRAPE);
    rig.read([2]);
    assert_eq!(rig.succeed(PLUGIN), [Collect(PLUGIN, TIMER, vec![1])]);
}

#[test]
fn a_backlog_comes_in_portions_that_the_plugin_can_take() {
    for most in [MAX_PORTION, 100] {
        let run = run(5000, |given| given.len() > most);
        assert!(run.taken.into_iter().eq(1..=5000));
        assert_eq!(run.dropped, DroppedEndings::default());
        assert_eq!(run.seconds_down == 0, most == MAX_PORTION);
    }
}

#[test]
fn only_the_endings_that_always_trap_are_dropped_and_that_is_logged_once() {
    let poison = [77, 78, 150];
    let run = run(200, |given| given.iter().any(|id| poison.contains(id)));
    assert!(run.taken.into_iter().eq((1..=200).filter(|id| !poison.contains(id))));
    assert_eq!(run.dropped, DroppedEndings { failing: 3, overflow: 0 });
    let logged = "it always fails on the ending of ``, which was dropped; more are only counted";
    assert_eq!(run.warnings, [Warn(PLUGIN, logged.to_owned())]);
}

#[test]
fn a_plugin_that_traps_on_every_ending_gets_past_a_backlog() {
    let run = run(5000, |given| !given.is_empty());
    assert_eq!(run.dropped.failing, 5000);
    assert!(run.seconds_down < 900, "{}", run.seconds_down);
}

#[test]
fn a_plugin_that_traps_for_reasons_of_its_own_loses_no_ending() {
    for backlog in [1, 50] {
        for traps in 1..40 {
            let mut calls = 0;
            // First it always traps, and then in each instance's second call.
            let run = run(backlog, |_| {
                calls += 1;
                calls <= traps || (calls - traps) % 2 == 0
            });
            assert!(run.taken.into_iter().eq(1..=backlog), "{backlog} after {traps} traps");
        }
    }
}

#[test]
fn the_newest_10000_endings_are_kept_and_the_loss_is_logged_once() {
    let mut rig = Rig::collected(LIVE, REQUEST);
    rig.subscribe(SUBSCRIBER, 0);
    rig.load(OTHER, TIMER);
    let mut warned = Vec::new();
    for batch in 0..13 {
        rig.trigger(Request::TICK);
        let did = rig.read(batch * 1000..(batch + 1) * 1000);
        warned.extend(did.iter().filter_map(|did| match did {
            Warn(id, _) => Some((batch, *id)),
            _ => None,
        }));
        rig.succeed(OTHER);
    }
    assert_eq!(warned, [(10, PLUGIN), (10, SUBSCRIBER)]);
    assert_eq!(rig.results(PLUGIN).dropped_endings.overflow, 3000);
    assert_eq!(rig.scheduler.dropped_by_subscribers(), Some(3000));
    rig.pass(1000);
    rig.trigger(Request::SCRAPE);
    assert_eq!(rig.read([]), [Collect(PLUGIN, REQUEST, (3000..).take(MAX_PORTION).collect())]);
}

#[test]
fn no_more_than_64_mib_of_endings_are_kept() {
    let mut rig = Rig::collected(LIVE, REQUEST);
    rig.load(OTHER, TIMER);
    for id in 0..5 {
        let attributes = vec![("label.large".to_owned(), "x".repeat(20 << 20))];
        let workloads = vec![Arc::new(Workload { id, attributes })];
        rig.trigger(Request::TICK);
        rig.read_batch(Ended { unix_nanos: 0, workloads, tables: Tables::new() });
        rig.succeed(OTHER);
    }
    rig.pass(1000);
    rig.trigger(Request::SCRAPE);
    assert_eq!(rig.read([]), [Collect(PLUGIN, REQUEST, vec![2, 3, 4])]);
}

#[test]
fn a_stopped_plugin_keeps_its_demand_unless_that_may_have_cost_it_its_memory() {
    let demand = Arc::new(Demand { attributes: ["env.A".to_owned()].into(), ..Demand::default() });
    for (kind, is_kept) in [(FailureKind::Trap, true), (FailureKind::Memory, false)] {
        let mut rig = Rig::collected(LIVE, TIMER);
        rig.subscribe(SUBSCRIBER, 1);
        tick(&mut rig, []);
        let instance = InstanceInfo { demand: demand.clone(), ..InstanceInfo::default() };
        let outcome: Result<(MetricSet, Dropped), _> = Err(kind.because("oops"));
        rig.tell(PLUGIN, PluginEvent::Collected { instance, duration: Duration::ZERO, outcome });
        let expected = if is_kept { demand.clone() } else { Arc::default() };
        assert_eq!(rig.scheduler.plugin_demands(), [expected]);
    }
}

#[test]
fn a_stop_restarts_a_plugin_with_endings_at_once_and_leaves_request_plugins_alone() {
    let mut rig = Rig::collected(LIVE, TIMER);
    rig.load(OTHER, REQUEST);
    tick(&mut rig, [1]);
    rig.fail(PLUGIN, FailureKind::Trap);
    assert_eq!(rig.send(Event::Stopping), [Restart(PLUGIN)]);
    assert!(!rig.scheduler.is_idle());
    rig.restarted(PLUGIN);
    assert!(rig.scheduler.is_behind());
    assert_eq!(rig.trigger(Request::LAST), [Read(1)]);
    assert_eq!(rig.read([2]), [Collect(PLUGIN, TIMER | Triggers::STOP, vec![1, 2])]);
    rig.succeed(PLUGIN);
    assert!(rig.scheduler.is_idle() && !rig.scheduler.is_behind());
}
