//! One test for each of the scheduler's rules.

use std::time::Duration;

use gaugelet_model::metrics::Dropped;
use gaugelet_model::report::{Request, Triggers, Wait};
use gaugelet_model::snapshot::TableName;
use gaugelet_sandbox::FailureKind;

use super::rig::Did::{self, Collect, Deliver, Read, Replace, Restart, Wake, Warn};
use super::rig::{CLIENT, LIVE, OTHER, PLUGIN, Rig, SUBSCRIBER};
use crate::scheduler::{Event, Id, InstanceInfo, PluginEvent, Policy, Who};

const REQUEST: Triggers = Triggers::REQUEST;
const TIMER: Triggers = Triggers::TIMER;
const SECOND_CLIENT: Id = 11;

/// A scheduler with one request plugin, whose published set is too old for a scrape.
fn stale() -> Rig {
    let mut rig = Rig::collected(LIVE, REQUEST);
    rig.pass(1000);
    rig
}

fn collect(id: Id, triggers: Triggers) -> Did {
    Collect(id, triggers, vec![])
}

fn wake(waiter: Id) -> Did {
    Wake(waiter, vec![])
}

fn warn(text: &str) -> Did {
    Warn(PLUGIN, text.to_owned())
}

#[test]
fn a_collection_serves_scrapes_for_500_ms() {
    let mut rig = Rig::collected(LIVE, REQUEST);
    rig.pass(500);
    assert_eq!(rig.ask(CLIENT, Request::SCRAPE), [wake(CLIENT)]);
    rig.pass(1);
    assert_eq!(rig.ask(CLIENT, Request::SCRAPE), [Read(1)]);
}

#[test]
fn a_slow_collection_stays_fresh_for_as_long_as_it_took_up_to_500_ms() {
    for (took, fresh_for) in [(100, 400), (400, 400), (2000, 500)] {
        let mut rig = stale();
        rig.trigger(Request::SCRAPE);
        rig.read([]);
        rig.pass(took);
        rig.succeed(PLUGIN);
        rig.pass(fresh_for);
        assert_eq!(rig.trigger(Request::SCRAPE), [], "after {took} ms");
        rig.pass(1);
        assert_eq!(rig.trigger(Request::SCRAPE), [Read(1)], "after {took} ms");
    }
}

#[test]
fn concurrent_scrapes_and_all_plugins_share_one_read() {
    let mut rig = stale();
    rig.load(OTHER, REQUEST);
    assert_eq!(rig.ask(CLIENT, Request::SCRAPE), [Read(2)]);
    assert_eq!(rig.read([]), [collect(PLUGIN, REQUEST), collect(OTHER, REQUEST)]);
    assert_eq!(rig.ask(SECOND_CLIENT, Request::SCRAPE), []);
    assert_eq!(rig.succeed(PLUGIN), []);
    assert_eq!(rig.succeed(OTHER), [wake(CLIENT), wake(SECOND_CLIENT)]);
}

#[test]
fn a_scrape_takes_a_timer_plugins_last_set_and_a_push_waits_for_its_tick() {
    let mut rig = Rig::collected(LIVE, TIMER);
    rig.pass(1000);
    assert_eq!(rig.trigger(Request::TICK), [Read(1)]);
    assert_eq!(rig.ask(CLIENT, Request::SCRAPE), [wake(CLIENT)]);
    assert_eq!(rig.ask(CLIENT, Request::PUSH), []);
    rig.read([]);
    assert_eq!(rig.succeed(PLUGIN), [wake(CLIENT)]);
}

#[test]
fn a_scrape_brings_a_new_timer_plugins_first_tick_forward() {
    let mut rig = Rig::new(LIVE);
    rig.load(PLUGIN, TIMER);
    assert_eq!(rig.results(PLUGIN).is_up(), None);
    assert_eq!(rig.ask(CLIENT, Request::SCRAPE), [Read(1)]);
    assert_eq!(rig.read([]), [collect(PLUGIN, TIMER)]);
    assert_eq!(rig.succeed(PLUGIN), [wake(CLIENT)]);
}

#[test]
fn a_request_for_first_collections_leaves_the_other_plugins_alone() {
    let mut rig = stale();
    rig.load(OTHER, REQUEST | TIMER);
    assert_eq!(rig.trigger(Request::FIRST), [Read(1)]);
    assert_eq!(rig.read([]), [collect(OTHER, REQUEST | TIMER)]);
}

#[test]
fn a_tick_during_a_sample_is_read_at_once_and_given_after_the_call() {
    let mut rig = Rig::collected(LIVE, TIMER | Triggers::SAMPLE);
    rig.trigger(Request::SAMPLE);
    assert_eq!(rig.read([]), [collect(PLUGIN, Triggers::SAMPLE)]);
    assert_eq!(rig.trigger(Request::SAMPLE), []);
    assert_eq!(rig.trigger(Request::TICK), [Read(1)]);
    assert_eq!(rig.read([]), []);
    assert_eq!(rig.succeed(PLUGIN), [collect(PLUGIN, TIMER)]);
}

#[test]
fn a_wait_for_the_read_ends_before_the_plugin_has() {
    let mut rig = stale();
    rig.ask(CLIENT, Request { wait: Wait::Read, ..Request::FULL });
    assert_eq!(rig.read([]), [collect(PLUGIN, REQUEST), wake(CLIENT)]);
}

#[test]
fn at_the_deadline_the_set_is_withdrawn_and_counted_late_once() {
    let mut rig = stale();
    rig.ask(CLIENT, Request::SCRAPE);
    rig.pass(1000);
    rig.ask(SECOND_CLIENT, Request::SCRAPE);
    assert_eq!(rig.pass(3999), []);
    assert_eq!(rig.pass(1), [warn("its collection was not ready within 5s"), wake(CLIENT)]);
    assert_eq!(rig.results(PLUGIN).is_up(), Some(false));
    assert_eq!(rig.pass(1000), [wake(SECOND_CLIENT)]);
    assert_eq!(rig.results(PLUGIN).error_count(FailureKind::Late), 1);
    rig.read([]);
    rig.succeed(PLUGIN);
    assert_eq!(rig.results(PLUGIN).is_up(), Some(true));
}

#[test]
fn lateness_names_the_table_that_is_being_read() {
    let mut rig = stale();
    rig.ask(CLIENT, Request::SCRAPE);
    rig.now += Duration::from_secs(5);
    let did = rig.send(Event::Alarm { now_reading: Some(TableName::Named("disk:usage")) });
    let expected = "its collection was not ready within 5s; reading `disk:usage` is stuck or slow";
    assert_eq!(did[0], warn(expected));
}

#[test]
fn a_clients_own_timeout_makes_the_plugin_late_for_that_client_alone() {
    let mut rig = stale();
    let hurried = Request { timeout: Some(Duration::from_secs(1)), ..Request::SCRAPE };
    rig.ask(CLIENT, hurried.clone());
    let expected = [warn("its collection was not ready within 1s"), Wake(CLIENT, vec![PLUGIN])];
    assert_eq!(rig.pass(1000), expected);
    rig.ask(CLIENT, hurried);
    assert_eq!(rig.pass(1000), [Wake(CLIENT, vec![PLUGIN])]);
    assert_eq!(rig.results(PLUGIN).is_up(), Some(true));
    assert_eq!(rig.results(PLUGIN).error_count(FailureKind::Late), 2);
}

#[test]
fn a_client_that_has_left_makes_nobody_late() {
    let mut rig = stale();
    rig.ask(CLIENT, Request::SCRAPE);
    rig.send(Event::Cancelled(CLIENT));
    assert_eq!(rig.pass(60_000), []);
    assert_eq!(rig.results(PLUGIN).is_up(), Some(true));
}

#[test]
fn a_tick_expires_the_set_of_a_timer_plugin_that_is_past_the_deadline() {
    let mut rig = Rig::collected(LIVE, TIMER);
    rig.trigger(Request::TICK);
    rig.pass(5000);
    rig.trigger(Request::TICK);
    assert_eq!(rig.results(PLUGIN).is_up(), Some(true));
    rig.pass(1);
    rig.trigger(Request::TICK);
    assert_eq!(rig.results(PLUGIN).is_up(), Some(false));
}

#[test]
fn a_plugin_that_ran_out_of_time_is_waited_for_only_briefly() {
    let mut rig = stale();
    rig.trigger(Request::SCRAPE);
    rig.read([]);
    rig.fail(PLUGIN, FailureKind::Time);
    rig.pass(1000);
    rig.restarted(PLUGIN);
    assert_eq!(rig.ask(CLIENT, Request::SCRAPE), [Read(1)]);
    assert_eq!(rig.pass(249), []);
    assert_eq!(rig.pass(1), [wake(CLIENT)]);
    assert_eq!(rig.results(PLUGIN).error_count(FailureKind::Late), 0);
}

#[test]
fn after_a_slow_read_scrapes_wait_as_long_again_and_ticks_do_not() {
    let after_read_of = |millis| {
        let mut rig = stale();
        rig.trigger(Request::SCRAPE);
        rig.pass(millis);
        rig.read([]);
        rig.load(OTHER, REQUEST | TIMER);
        rig
    };
    assert_eq!(after_read_of(250).trigger(Request::SCRAPE), [Read(1)]);
    assert_eq!(after_read_of(300).trigger(Request::TICK), [Read(1)]);
    for (read, rest) in [(300, 300), (2000, 500)] {
        let mut rig = after_read_of(read);
        assert_eq!(rig.trigger(Request::SCRAPE), []);
        assert_eq!(rig.pass(rest - 1), []);
        assert_eq!(rig.pass(1), [Read(1)]);
    }
}

#[test]
fn a_trap_withdraws_the_set_and_restarts_come_ever_later() {
    let mut rig = stale();
    rig.ask(CLIENT, Request::SCRAPE);
    rig.read([]);
    let did = rig.fail(PLUGIN, FailureKind::Trap);
    assert_eq!(did, [warn("stopped: oops; it restarts in 1s"), wake(CLIENT)]);
    assert_eq!(rig.results(PLUGIN).is_up(), Some(false));
    assert_eq!(rig.ask(CLIENT, Request::FULL), [wake(CLIENT)]);
    assert_eq!(rig.pass(999), []);
    assert_eq!(rig.pass(1), [Restart(PLUGIN)]);
    let did = rig.tell(PLUGIN, PluginEvent::Restarted(Err(FailureKind::Trap.because("oops"))));
    assert_eq!(did, [warn("stopped: oops; it restarts in 2s")]);
    assert_eq!(rig.pass(2000), [Restart(PLUGIN)]);
    rig.restarted(PLUGIN);
    assert_eq!(rig.results(PLUGIN).restarts, 2);
    assert_eq!(rig.trigger(Request::SCRAPE), [Read(1)]);
}

#[test]
fn a_returned_error_keeps_the_instance_and_is_logged_once() {
    let mut rig = stale();
    for expected in [vec![warn("its collection failed: oops")], vec![]] {
        assert_eq!(rig.trigger(Request::FULL), [Read(1)]);
        rig.read([]);
        assert_eq!(rig.fail(PLUGIN, FailureKind::Error), expected);
    }
    assert_eq!(rig.results(PLUGIN).is_up(), Some(false));
    assert_eq!(rig.scheduler.next_alarm(), None);
}

#[test]
fn dropped_series_are_logged_once_and_counted_each_time() {
    let mut rig = stale();
    let mut dropped = Dropped { invalid: 2, ..Dropped::default() };
    dropped.note("family", || "cause".to_owned());
    for warnings in [1, 0] {
        rig.trigger(Request::FULL);
        rig.read([]);
        assert_eq!(rig.finish(PLUGIN, Ok(dropped.clone())).len(), warnings);
    }
    assert_eq!(rig.results(PLUGIN).dropped.invalid, 4);
}

#[test]
fn a_failed_route_leaves_the_set_and_the_new_instance_collects_at_the_next_scrape() {
    let mut rig = Rig::collected(LIVE, TIMER);
    rig.tell(PLUGIN, PluginEvent::RouteFailed(FailureKind::Trap.because("oops")));
    rig.restarted(PLUGIN);
    assert_eq!(rig.results(PLUGIN).is_up(), Some(true));
    assert!(!rig.scheduler.plugin(PLUGIN).unwrap().can_answer());
    assert_eq!(rig.trigger(Request::SCRAPE), [Read(1)]);
}

#[test]
fn a_replacement_waits_for_the_collection_under_way_and_leaves_no_gap() {
    let mut rig = stale();
    rig.ask(CLIENT, Request::SCRAPE);
    assert_eq!(rig.tell(PLUGIN, PluginEvent::ReplacementReady { runs: TIMER }), []);
    rig.read([]);
    assert_eq!(rig.succeed(PLUGIN), [Replace(PLUGIN)]);
    assert_eq!(rig.tell(PLUGIN, PluginEvent::Replaced(Ok(InstanceInfo::default()))), [Read(1)]);
    assert!(rig.scheduler.plugin(PLUGIN).unwrap().is_taking_over());
    assert_eq!(rig.read([]), [collect(PLUGIN, TIMER)]);
    assert_eq!(rig.succeed(PLUGIN), [wake(CLIENT)]);
}

#[test]
fn removing_a_plugin_ends_the_wait_for_it() {
    let mut rig = stale();
    rig.ask(CLIENT, Request::SCRAPE);
    assert_eq!(rig.send(Event::Removed(PLUGIN)), [wake(CLIENT)]);
    assert_eq!(rig.read([]), []);
}

#[test]
fn an_internal_plugin_collects_only_when_it_is_named() {
    let mut rig = Rig::new(LIVE);
    let start = Ok(InstanceInfo::default());
    rig.send(Event::Loaded { id: PLUGIN, runs: REQUEST, is_internal: true, start });
    assert_eq!(rig.ask(CLIENT, Request::FULL), [wake(CLIENT)]);
    let named = Event::Request { who: Who::Plugin(PLUGIN), request: Request::FULL, waiter: None };
    assert_eq!(rig.send(named), [Read(1)]);
}

#[test]
fn a_subscriber_shares_each_ticks_read_and_no_scrapes() {
    let mut rig = Rig::collected(LIVE, REQUEST | TIMER);
    rig.subscribe(SUBSCRIBER, 2);
    assert_eq!(rig.trigger(Request::TICK), [Read(2)]);
    assert_eq!(rig.read([]), [Deliver(SUBSCRIBER, vec![]), collect(PLUGIN, TIMER)]);
    rig.succeed(PLUGIN);
    rig.pass(1000);
    assert_eq!(rig.trigger(Request::SCRAPE), [Read(1)]);
}

#[test]
fn a_subscriber_with_a_full_queue_misses_ticks_and_no_ended_workload() {
    let mut rig = Rig::collected(LIVE, TIMER);
    rig.subscribe(SUBSCRIBER, 1);
    rig.trigger(Request::TICK);
    rig.read([]);
    rig.succeed(PLUGIN);
    rig.trigger(Request::TICK);
    assert_eq!(rig.read([7]), [Collect(PLUGIN, TIMER, vec![7])]);
    rig.send(Event::Received(SUBSCRIBER));
    rig.trigger(Request::TICK);
    assert_eq!(rig.read([8]), [Deliver(SUBSCRIBER, vec![7, 8])]);
}

#[test]
fn a_replay_shows_each_frame_once_and_restarts_no_plugin() {
    let mut rig = Rig::collected(Policy { is_replay: true, ..LIVE }, REQUEST);
    rig.pass(1000);
    assert_eq!(rig.ask(CLIENT, Request::SCRAPE), [wake(CLIENT)]);
    assert_eq!(rig.trigger(Request::FULL), [Read(1)]);
    rig.read([]);
    let did = rig.fail(PLUGIN, FailureKind::Trap);
    assert_eq!(did, [warn("stopped: oops; a replay restarts no plugin")]);
    assert_eq!(rig.scheduler.next_alarm(), None);
}

#[test]
fn with_no_deadline_no_plugin_is_late() {
    let mut rig = Rig::collected(Policy { request_deadline: None, is_replay: true }, REQUEST);
    rig.ask(CLIENT, Request::FULL);
    assert_eq!(rig.scheduler.next_alarm(), None);
    rig.read([]);
    assert_eq!(rig.succeed(PLUGIN), [wake(CLIENT)]);
}

#[test]
fn a_plugin_with_an_interval_is_collected_at_that_pace_alone() {
    for runs in [REQUEST, TIMER] {
        let mut rig = Rig::collected(LIVE, runs);
        rig.tell(PLUGIN, PluginEvent::IntervalSet(Some(Duration::from_secs(60))));
        assert_eq!(rig.pass(59_000), []);
        assert_eq!(rig.ask(CLIENT, Request::SCRAPE), [wake(CLIENT)]);
        assert_eq!(rig.trigger(Request::TICK), []);
        for wait in [1000, 60_000] {
            assert_eq!(rig.pass(wait), [Read(1)]);
            assert_eq!(rig.read([]), [collect(PLUGIN, runs)]);
            rig.succeed(PLUGIN);
        }
        rig.tell(PLUGIN, PluginEvent::IntervalSet(None));
        assert_eq!(rig.trigger(Request::FULL), [Read(1)]);
    }
}
