//! The plugin on a made-up machine, through the SDK's harness.

use std::time::Duration;

use gaugelet_sdk::Result;
use gaugelet_sdk::testing::{Given, Harness};
use serde_json::{Value as Json, json};

use crate::MesosStats;

const MIB: u64 = 1 << 20;

fn get(harness: &mut Harness<MesosStats>, target: &str) -> Result<Json> {
    let response = harness.respond(target);
    assert_eq!(response.status, 200, "{target}");
    Ok(serde_json::from_slice(&response.body)?)
}

/// Collects, and gives the first container's `statistics` without their timestamp.
fn statistics(harness: &mut Harness<MesosStats>) -> Result<Json> {
    harness.collect()?;
    let mut statistics = get(harness, "/monitor/statistics.json")?[0]["statistics"].take();
    let fields = statistics.as_object_mut().ok_or("no container is listed")?;
    fields.remove("timestamp").ok_or("there is no timestamp")?;
    Ok(statistics)
}

fn memory_points(record: &Json) -> Vec<u64> {
    let points = record["statistics"].as_array().into_iter().flatten();
    points.filter_map(|point| point["mem_rss_bytes"].as_u64()).collect()
}

#[test]
fn the_classic_dialect_has_the_twelve_fields_of_mesos() -> Result<()> {
    let mut harness = Harness::<MesosStats>::new("")?;
    harness
        .cgroup("/mesos/task")
        .set("cgroup1.cpuacct:cpuacct.stat", "user", 250)
        .set("cgroup1.cpuacct:cpuacct.stat", "system", 75)
        .set("cgroup1.cpu:cpu.shares", "", 512)
        .set("cgroup1.cpu:cpu.cfs_quota_us", "", Given::Unlimited)
        .set("cgroup1.cpu:cpu.stat", "nr_periods", 5_000_000_000_u64)
        .set("cgroup1.cpu:cpu.stat", "nr_throttled", 7)
        .set("cgroup1.cpu:cpu.stat", "throttled_time", 1_500_000_000)
        .set("cgroup1.memory:memory.limit_in_bytes", "", 256 * MIB)
        .set("cgroup1.memory:memory.usage_in_bytes", "", 100 * MIB)
        .set("cgroup1.memory:memory.stat", "total_cache", 30 * MIB)
        .set("cgroup1.memory:memory.stat", "total_rss", 60 * MIB)
        .set("cgroup1.memory:memory.stat", "total_mapped_file", 10 * MIB);
    let expected = json!({
        "cpus_user_time_secs": 2.5,
        "cpus_system_time_secs": 0.75,
        "cpus_limit": 0.5,
        "cpus_nr_periods": 5_000_000_000_u64,
        "cpus_nr_throttled": 7,
        "cpus_throttled_time_secs": 1.5,
        "mem_limit_bytes": 256 * MIB,
        "mem_rss_bytes": 100 * MIB,
        "mem_file_bytes": 30 * MIB,
        "mem_anon_bytes": 60 * MIB,
        "mem_mapped_file_bytes": 10 * MIB,
    });
    assert_eq!(statistics(&mut harness)?, expected);
    Ok(())
}

#[test]
fn the_current_dialect_tells_limits_from_requests_and_rss_from_the_total() -> Result<()> {
    let mut harness = Harness::<MesosStats>::new("dialect = 'current'")?;
    harness.machine().set("machine:meminfo", "MemTotal", 2048 * 1024);
    harness
        .cgroup("/mesos/task")
        .set("cgroup2:cpu.max", "#0", 200_000)
        .set("cgroup2:cpu.max", "#1", 100_000)
        .set("cgroup2:cpu.weight", "", 150)
        .set("cgroup2:memory.current", "", 100 * MIB)
        .set("cgroup2:memory.stat", "anon", 60 * MIB)
        .memory_limit(Given::Unlimited);
    harness.cgroup("/mesos/task/leaf").set("cgroup2:cgroup.procs", "#count", 3);
    let expected = json!({
        "cpus_limit": 2.0,
        "cpus_soft_limit": 1.5,
        "mem_limit_bytes": 2048 * MIB,
        "mem_total_bytes": 100 * MIB,
        "mem_rss_bytes": 60 * MIB,
        "mem_anon_bytes": 60 * MIB,
        "processes": 3,
    });
    assert_eq!(statistics(&mut harness)?, expected);
    Ok(())
}

#[test]
fn a_command_task_in_docker_is_named_from_its_sandbox() -> Result<()> {
    let mut harness = Harness::<MesosStats>::new("mesos_only = true")?;
    harness.container("stranger").memory(1000.0);
    harness
        .container("mesos-0f6c6fd2-5a3e-4c0b-9d52-7b1c3a4e5f60")
        .memory(2000.0)
        .attribute("mount./mnt/mesos/sandbox", "/w/slaves/s/frameworks/f1/executors/t1/runs/r")
        .attribute("command.0", "sleep")
        .attribute("command.1", "60");
    let collected = harness.collect()?;
    let labels = [
        ("framework_id", "f1"),
        ("executor_id", "t1"),
        ("source", "t1"),
        ("executor_name", "Command Executor (Task: t1) (Command: [sleep, 60])"),
    ];
    assert_eq!(collected.get("mesos_mem_rss_bytes", &labels), Some(2000.0));
    assert_eq!(collected.count("mesos_mem_rss_bytes"), 1);
    Ok(())
}

#[test]
fn an_unreadable_field_is_left_out_and_so_is_an_unreadable_container() -> Result<()> {
    let mut harness = Harness::<MesosStats>::new("")?;
    harness
        .cgroup("/mesos/task")
        .set("cgroup2:cpu.stat", "user_usec", Given::Failed)
        .set("cgroup2:cpu.max", "#0", Given::Failed)
        .set("cgroup2:cpu.weight", "", 100)
        .set("cgroup2:memory.current", "", MIB)
        .memory_limit(Given::Failed);
    assert_eq!(statistics(&mut harness)?, json!({ "mem_rss_bytes": MIB }));

    harness.cgroup("/mesos/task").set("cgroup2:memory.current", "", Given::Failed);
    assert_eq!(harness.collect()?.count("mesos_mem_rss_bytes"), 0);
    assert_eq!(get(&mut harness, "/monitor/statistics")?, json!([]));
    Ok(())
}

#[test]
fn an_ended_container_leaves_the_list_and_keeps_its_history() -> Result<()> {
    let mut harness = Harness::<MesosStats>::new("")?;
    for bytes in [1000.0, 2000.0] {
        harness.cgroup("/mesos/task").memory(bytes);
        harness.collect()?;
    }
    harness.cgroup("/mesos/task").memory(50.0).end();
    harness.collect()?;
    assert_eq!(get(&mut harness, "/monitor/statistics")?, json!([]));

    let history = get(&mut harness, "/monitor/history?container_id=task")?;
    assert_eq!(history[0]["finished"], true);
    assert_eq!(memory_points(&history[0]), [1000, 2000, 50]);
    Ok(())
}

#[test]
fn a_restarted_container_has_a_history_of_its_own() -> Result<()> {
    let mut harness = Harness::<MesosStats>::new("")?;
    harness.container("web").set("cgroup2:cpu.stat", "user_usec", 90_000_000);
    harness.collect()?;
    harness.container("web").end();
    harness.container("web").set("cgroup2:cpu.stat", "user_usec", 1_000_000);
    assert_eq!(statistics(&mut harness)?, json!({ "cpus_user_time_secs": 1.0 }));

    let history = get(&mut harness, "/monitor/history")?;
    let lives = [0, 1].map(|life| json!([history[life]["finished"], history[life]["points"]]));
    assert_eq!(lives, [json!([true, 2]), json!([false, 1])]);
    Ok(())
}

#[test]
fn only_final_readings_add_a_last_point_even_for_a_container_that_no_tick_saw() -> Result<()> {
    let mut harness = Harness::<MesosStats>::new("")?;
    harness.cgroup("/mesos/lost").memory(1000.0);
    harness.collect()?;
    harness.cgroup("/mesos/lost").vanish();
    harness.cgroup("/mesos/brief").memory(7.0).end();
    harness.collect()?;
    for (id, expected) in [("lost", [1000]), ("brief", [7])] {
        let history = get(&mut harness, &format!("/monitor/history?container_id={id}"))?;
        assert_eq!(memory_points(&history[0]), expected);
        assert_eq!(history[0]["finished"], true);
    }
    Ok(())
}

#[test]
fn a_crash_loses_under_a_minute_and_a_clean_stop_loses_nothing() -> Result<()> {
    let mut harness = Harness::<MesosStats>::new("")?;
    for tick in 1..=20 {
        harness.cgroup("/mesos/task").memory(tick.into());
        harness.collect_after(Duration::from_secs(10))?;
    }
    harness.restart()?;
    harness.cgroup("/mesos/task").memory(100.0);
    harness.collect()?;
    harness.cgroup("/mesos/task").memory(101.0);
    harness.collect_last()?;
    let before = get(&mut harness, "/monitor/history?container_id=task")?;
    assert_eq!(memory_points(&before[0]), (1..=16).chain(100..=101).collect::<Vec<_>>());

    harness.restart()?;
    assert_eq!(get(&mut harness, "/monitor/history?container_id=task")?, before);
    Ok(())
}

#[test]
fn the_last_workload_that_a_filter_admits_has_its_final_point_after_a_stop() -> Result<()> {
    let mut harness = Harness::<MesosStats>::new("")?;
    harness.cgroup("/mesos/task").memory(1000.0);
    harness.collect()?;
    harness.cgroup("/mesos/task").memory(50.0).end();
    for path in ["/mesos", "/"] {
        harness.cgroup(path).end();
    }
    harness.collect()?;
    assert!(harness.collect_last().is_err());
    harness.restart()?;
    let history = get(&mut harness, "/monitor/history?container_id=task")?;
    assert_eq!(memory_points(&history[0]), [1000, 50]);
    Ok(())
}

#[test]
fn after_a_reboot_the_same_container_begins_a_new_series() -> Result<()> {
    let mut harness = Harness::<MesosStats>::new("")?;
    harness.cgroup("/mesos/task").memory(1000.0);
    harness.collect()?;
    harness.restart()?;
    harness.cgroup("/mesos/task").attribute("uid", "another-boot").memory(5.0);
    harness.collect()?;
    let history = get(&mut harness, "/monitor/history?container_id=task")?;
    assert_eq!([&history[0]["finished"], &history[1]["finished"]], [true, false]);
    assert_eq!([memory_points(&history[0]), memory_points(&history[1])], [[1000], [5]]);
    Ok(())
}

#[test]
fn a_checkpoint_that_is_too_small_keeps_the_first_point_and_the_latest() -> Result<()> {
    let mut harness = Harness::<MesosStats>::new("history_checkpoint = '2KiB'")?;
    for tick in 1..=300 {
        for path in ["/mesos/one", "/mesos/two"] {
            harness.cgroup(path).memory(tick.into());
        }
        harness.collect_after(Duration::from_secs(60))?;
    }
    harness.restart()?;
    for id in ["one", "two"] {
        let points =
            memory_points(&get(&mut harness, &format!("/monitor/history?container_id={id}"))?[0]);
        assert!((50..150).contains(&points.len()), "{}", points.len());
        assert!(points.is_sorted() && points[0] == 1 && points.ends_with(&[298, 299, 300]));
    }
    Ok(())
}

#[test]
fn jsonp_takes_only_a_name() -> Result<()> {
    for (dialect, expected) in [("classic", "show([]);"), ("current", "show([])")] {
        let mut harness = Harness::<MesosStats>::new(&format!("dialect = '{dialect}'"))?;
        harness.cgroup("/");
        harness.collect()?;
        let response = harness.respond("/monitor/statistics?jsonp=show");
        assert_eq!(response.content_type, "text/javascript");
        assert_eq!(String::from_utf8(response.body)?, expected);
        assert_eq!(harness.respond("/monitor/statistics?jsonp=show(1)").status, 400);
    }
    Ok(())
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    for (key, value) in [("shares_per_cpu", "0"), ("cgroups_root", "'/'"), ("dialect", "'new'")] {
        let error = Harness::<MesosStats>::new(&format!("{key} = {value}")).err().expect(key);
        assert!(error.to_string().contains(key), "{error}");
    }
}
