//! The plugin on a made-up machine, through the SDK's harness.

use std::time::Duration;

use gaugelet_sdk::Result;
use gaugelet_sdk::testing::{Collected, Harness, MadeUp};
use serde_json::{Value, json};

use crate::Report;

const MIB: f64 = 1_048_576.0;
const POD: &str = "/kubepods/pod1";

fn reports(collected: Collected) -> Vec<Value> {
    collected.lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn only(collected: Collected) -> Value {
    let [report] = reports(collected).try_into().unwrap();
    report
}

#[track_caller]
fn assert_has(report: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(report.get(key), Some(value), "{key} in {report}");
    }
}

fn of_kind<'a>(harness: &'a mut Harness<Report>, path: &str, kind: &str) -> &'a mut MadeUp {
    harness.cgroup(path).attribute("kind", kind)
}

fn in_pod<'a>(harness: &'a mut Harness<Report>, name: &str) -> &'a mut MadeUp {
    of_kind(harness, &format!("{POD}/{name}"), "container")
        .attribute("container.id", name)
        .attribute("container.name", name)
}

fn use_gpu(workload: &mut MadeUp, seconds: f64) -> &mut MadeUp {
    workload
        .set_in_row("gpu:usage", "GPU-a", "busy_seconds", seconds / 4.0)
        .set_in_row("gpu:usage", "GPU-a", "held_seconds", seconds)
        .set_in_row("gpu:usage", "GPU-a", "energy_millijoules", seconds * 100_000.0)
}

#[test]
fn a_report_sets_what_was_used_against_what_was_asked_for() -> Result<()> {
    let mut harness = Harness::<Report>::new("")?;
    harness
        .container("web\u{9b}2J")
        .attribute("started_at", "1767225600")
        .attribute("container.cpu_shares", "512")
        .label("team", "shop")
        .label("password", "secret")
        .memory(10.0 * MIB)
        .memory_limit(400.0 * MIB)
        .set("cgroup2:memory.stat", "anon", 8.0 * MIB)
        .set("cgroup2:memory.low", "", 50.0 * MIB)
        .set("cgroup2:cpu.max", "#0", 200_000)
        .set("cgroup2:cpu.max", "#1", 100_000);
    assert!(harness.collect()?.lines.is_empty());
    harness
        .container("web\u{9b}2J")
        .cpu_seconds(5.0)
        .set("cgroup2:memory.peak", "", 100.0 * MIB)
        .exit(3);
    let collected = harness.collect()?;
    assert!(!collected.lines[0].contains(char::is_control));
    let expected = json!({
        "name": "web\u{9b}2J", "kind": "container", "labels": {"team": "shop"}, "final": true,
        "started": "2026-01-01T00:00:00.000Z", "ended": "2026-01-01T00:00:20.000Z", "wall_seconds": 20.0,
        "exit_status": 3, "signal": null, "exit_reason": "error", "cpu_seconds": 5.0,
        "cpu_average_cpus": 0.25, "cpu_request_used_ratio": 0.5, "cpu_limit_used_ratio": 0.125,
        "memory_peak_bytes": 100 << 20, "memory_peak_sampled": false,
        "memory_peak_without_cache_bytes": 8 << 20,
        "memory_request_used_ratio": 2.0, "memory_limit_used_ratio": 0.25,
        "oom_kills": null, "network_sent_bytes": null, "gpu_busy_seconds": null,
    });
    assert_has(&only(collected), expected);
    Ok(())
}

#[test]
fn a_peak_is_marked_if_it_is_sampled_and_unknown_if_only_the_emptied_cgroup_was_read() -> Result<()>
{
    let mut harness = Harness::<Report>::new("")?;
    harness.container("seen").memory(9000.0);
    harness.collect()?;
    for name in ["seen", "short"] {
        harness.container(name).memory(100.0).set("cgroup2:memory.stat", "anon", 0).end();
    }
    let found = reports(harness.collect()?);
    assert_has(&found[0], json!({"memory_peak_bytes": 9000, "memory_peak_sampled": true}));
    assert_has(
        &found[1],
        json!({"memory_peak_bytes": null, "memory_peak_without_cache_bytes": null}),
    );
    Ok(())
}

#[test]
fn no_io_is_zero_only_where_the_kernel_counts_it() -> Result<()> {
    let v1 = "cgroup1.blkio:blkio.throttle.io_service_bytes_recursive";
    for (table, of_root, expected) in
        [("cgroup2:io.stat", 0, json!(0)), (v1, 4096, json!(0)), (v1, 0, json!(null))]
    {
        let mut harness = Harness::<Report>::new("")?;
        harness.cgroup("/").set_in_row(v1, "8:0", "Read", of_root);
        of_kind(&mut harness, "/a.service", "unit").set(table, "#lines", 1).end();
        let expected = json!({"io_read_bytes": expected, "io_written_bytes": expected});
        assert_has(&only(harness.collect()?), expected);
    }
    Ok(())
}

#[test]
fn only_the_chosen_kinds_are_reported_and_never_what_is_merely_left_out() -> Result<()> {
    for (settings, expected) in [("", &["job", "unit"][..]), ("kinds = ['step']", &["step"])] {
        let mut harness = Harness::<Report>::new(settings)?;
        harness.container("hidden").attribute("left_out", "true").end();
        for kind in ["job", "step", "unit", "cgroup"] {
            of_kind(&mut harness, &format!("/{}", &kind[..3]), kind).end();
        }
        let kinds: Vec<_> =
            reports(harness.collect()?).iter().map(|one| one["kind"].clone()).collect();
        assert_eq!(kinds, expected);
    }
    Ok(())
}

#[test]
fn a_pod_has_its_sandboxs_traffic_and_its_containers_gpus_whichever_ends_first() -> Result<()> {
    let mut harness = Harness::<Report>::new("")?;
    of_kind(&mut harness, POD, "pod").attribute("pod.name", "shop");
    in_pod(&mut harness, "pause").label("io.cri-containerd.kind", "sandbox").set_in_row(
        "network:interfaces",
        "eth0",
        "rx_bytes",
        7000,
    );
    for name in ["early", "late"] {
        use_gpu(in_pod(&mut harness, name), 40.0)
            .give_gpu(name)
            .attribute("container.cpu_shares", "256");
    }
    harness.collect()?;
    in_pod(&mut harness, "early").end();
    in_pod(&mut harness, "pause").end();
    let early = only(harness.collect_ending(Duration::from_secs(1))?);
    harness.restart()?;
    harness.cgroup(POD).end();
    let pod = only(harness.collect()?);
    let expected = json!({
        "name": "shop", "network_received_bytes": 7000, "gpus_allocated": 2, "cpu_request_cpus": 0.5,
        "gpu_held_seconds": 80.0, "gpu_energy_joules": 8000.0, "gpu_used_ratio": 0.25,
    });
    assert_has(&pod, expected);
    assert_has(&early, json!({"name": "early", "parent_id": pod["id"], "gpu_held_seconds": 40.0}));
    Ok(())
}

#[test]
fn a_job_counts_the_oom_kills_of_its_steps_once_on_either_version() -> Result<()> {
    for (table, of_job) in [("cgroup1.memory:memory.oom_control", 0), ("cgroup2:memory.events", 2)]
    {
        let mut harness = Harness::<Report>::new("")?;
        of_kind(&mut harness, "/job_7", "job").set(table, "oom_kill", of_job);
        of_kind(&mut harness, "/job_7/step_0", "step");
        harness.collect()?;
        harness.cgroup("/job_7/step_0/task_0").set(table, "oom_kill", 2).end();
        assert!(harness.collect()?.lines.is_empty());
        harness.cgroup("/job_7").set("cgroup2:cpuset.cpus", "#count", 4).end();
        assert_has(&only(harness.collect()?), json!({"oom_kills": 2, "cpu_request_cpus": 4.0}));
    }
    Ok(())
}

#[test]
fn gpu_sums_go_on_after_a_restart_whether_or_not_the_hosts_counters_begin_anew() -> Result<()> {
    for (after_restart, at_end) in [(0.0, 20.0), (100.1, 120.1)] {
        let mut harness = Harness::<Report>::new("")?;
        use_gpu(harness.container("train"), 100.1).memory(9000.0);
        harness.collect()?;
        harness.restart()?;
        use_gpu(harness.container("train"), after_restart).memory(10.0);
        assert!(harness.collect()?.lines.is_empty());
        use_gpu(harness.container("train"), at_end).end();
        let expected = json!({"gpu_held_seconds": 120.1, "memory_peak_bytes": 9000});
        assert_has(&only(harness.collect()?), expected);
    }
    Ok(())
}

#[test]
fn what_ended_unseen_is_reported_once_and_not_as_final() -> Result<()> {
    let mut harness = Harness::<Report>::new("")?;
    harness
        .container("unseen")
        .attribute("started_at", "1767225600")
        .label("team", "a")
        .cpu_seconds(2.0);
    harness.container("reported");
    harness.collect()?;
    harness.container("reported").end();
    assert_has(&only(harness.collect_ending(Duration::from_secs(1))?), json!({"name": "reported"}));
    harness.container("unseen").cpu_seconds(3.0).end();
    harness.restart()?;
    let expected = json!({
        "name": "unseen", "labels": {"team": "a"}, "final": false, "exit_status": null, "cpu_seconds": 2.0,
        "wall_seconds": 10.0, "last_seen": "2026-01-01T00:00:10.000Z", "ended": "2026-01-01T00:00:21.000Z",
    });
    assert_has(&only(harness.collect()?), expected);
    harness.restart()?;
    assert!(harness.collect()?.lines.is_empty());
    Ok(())
}

#[test]
fn a_state_that_would_be_over_the_limit_gives_up_long_labels_and_no_workload() -> Result<()> {
    let mut harness = Harness::<Report>::new("")?;
    let names: Vec<_> = (0..150).map(|number| format!("c{number:03}")).collect();
    for (name, length) in names.iter().zip([60_000, 10].into_iter().cycle()) {
        harness.container(name).label("team", &"x".repeat(length));
    }
    harness.collect()?;
    names.iter().for_each(|name| harness.container(name).end());
    harness.restart()?;
    let found = reports(harness.collect()?);
    let with_labels = found.iter().filter(|report| report["labels"].is_object()).count();
    assert_eq!((found.len(), with_labels), (150, 75));
    Ok(())
}
