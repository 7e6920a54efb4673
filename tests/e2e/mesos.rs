//! The `mesos-stats` plugin's routes and identities.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::binary::{Daemon, let_collection_age, once};
use crate::support::cgroups::Cgroup;
use crate::support::engine_double::EngineDouble;
use crate::support::tree::Tree;
use crate::support::{eventually, needs};

const UUID: &str = "0f6c6fd2-5a3e-4c0b-9d52-7b1c3a4e5f60";

fn statistics(arguments: &[&str]) -> Vec<Value> {
    serde_json::from_str(&once(&[&["--route", "/monitor/statistics"], arguments].concat())).unwrap()
}

fn identities(elements: &[Value]) -> Vec<String> {
    elements
        .iter()
        .map(|element| {
            ["framework_id", "executor_id", "executor_name", "source"]
                .map(|key| element[key].as_str().unwrap())
                .join("|")
        })
        .collect()
}

#[test]
fn the_mesos_containerizer_on_v2_keeps_its_processes_in_a_leaf() {
    let tree = Tree::v2(&[
        ("mesos/agent/memory.current", "1\n"),
        ("mesos/c1/cpu.weight", "250\n"),
        ("mesos/c1/cpu.max", "max 100000\n"),
        ("mesos/c1/memory.current", "900\n"),
        ("mesos/c1/memory.max", "max\n"),
        ("mesos/c1/memory.low", "4096\n"),
        ("mesos/c1/memory.stat", "anon 600\nkernel_stack 1\npagetables 2\nsock 4\nslab 8\n"),
        ("mesos/c1/cgroup.procs", ""),
        ("mesos/c1/leaf/cgroup.procs", "7\n"),
        ("mesos/c1/leaf/cgroup.threads", "7\n8\n9\n"),
    ]);
    tree.write("proc/7/environ", "MESOS_FRAMEWORK_ID=f\0MESOS_EXECUTOR_ID=e\0");
    tree.write("proc/meminfo", "MemTotal: 1000 kB\n");
    let fields = |dialect: &str| {
        let mut elements = statistics(&[
            "--root",
            tree.root(),
            "--set",
            &format!("mesos-stats.dialect={dialect}"),
        ]);
        assert_eq!(identities(&elements), ["f|e||"]);
        elements[0]["statistics"].as_object_mut().unwrap().remove("timestamp");
        elements[0]["statistics"].take()
    };
    assert_eq!(
        fields("classic"),
        json!({"cpus_limit": 2.5, "mem_anon_bytes": 600, "mem_limit_bytes": 1024000, "mem_rss_bytes": 900})
    );
    assert_eq!(
        fields("current"),
        json!({
            "cpus_limit": 2.5, "cpus_soft_limit": 2.5, "mem_anon_bytes": 600, "mem_rss_bytes": 600, "mem_total_bytes": 900,
            "mem_limit_bytes": 1024000, "mem_soft_limit_bytes": 4096, "mem_kmem_usage_bytes": 15, "mem_kmem_tcp_usage_bytes": 4,
            "processes": 1, "threads": 3,
        })
    );
}

#[test]
fn the_divisor_and_the_root_are_settings_and_counters_keep_64_bits() {
    let tree = Tree::empty();
    tree.cgroup_files(&[
        ("cpu/site/tasks-root/c1/cpu.shares", "256\n"),
        ("cpu/site/tasks-root/c1/cpu.cfs_quota_us", "-1\n"),
        (
            "cpu/site/tasks-root/c1/cpu.stat",
            "nr_periods 5000000000\nnr_throttled 2\nthrottled_time 3500000000\n",
        ),
    ]);
    assert_eq!(statistics(&["--root", tree.root()]), [Value::Null; 0]);
    let elements = statistics(&[
        "--root",
        tree.root(),
        "--set",
        "mesos-stats.cgroups_root=site/tasks-root",
        "--set",
        "mesos-stats.shares_per_cpu=256",
    ]);
    let fields = ["cpus_limit", "cpus_nr_periods", "cpus_throttled_time_secs"]
        .map(|field| elements[0]["statistics"][field].clone());
    assert_eq!(fields, [json!(1.0), json!(5_000_000_000u64), json!(3.5)]);
}

#[test]
fn docker_containers_get_mesos_identities_where_there_are_any() {
    let ids = ["1", "2", "3", "4"].map(|digit| digit.repeat(64));
    let tree = Tree::v2(&[]);
    ids.iter().for_each(|id| {
        tree.add_cgroup(
            &format!("docker/{id}"),
            &[("cpu.weight", "20\n"), ("memory.current", "1\n")],
        )
    });
    let with_ids = json!({"Env": ["MESOS_FRAMEWORK_ID=f", "MESOS_EXECUTOR_ID=e"]});
    let engine = EngineDouble::new(vec![
        json!({"Id": ids[0], "Name": format!("/mesos-S0.{UUID}"), "Path": "sleep", "Args": ["5"], "HostConfig": {"CpuShares": 512},
            "Config": {"Env": ["MESOS_SANDBOX=/box"]},
            "Mounts": [{"Destination": "/box", "Source": format!("/w/slaves/S0/frameworks/f/executors/task/runs/{UUID}")}]}),
        json!({"Id": ids[1], "Name": format!("/mesos-{UUID}.executor"), "Config": with_ids}),
        json!({"Id": ids[2], "Name": "/duedil-container", "Config": with_ids}),
        json!({"Id": ids[3], "Name": "/web"}),
    ]);
    let arguments = ["--root", tree.root(), "--docker", &engine.url];
    let elements = statistics(&arguments);
    let (task, duedil) =
        ("f|task|Command Executor (Task: task) (Command: [sleep, 5])|task", "f|e||");
    assert_eq!(
        identities(&elements),
        [
            task,
            &format!("|{}|mesos-{UUID}.executor|", ids[1]),
            duedil,
            &format!("|{}|web|", ids[3])
        ]
    );
    // Shares come from Docker, and never from the weight.
    assert_eq!(
        [&elements[0]["statistics"]["cpus_limit"], &elements[3]["statistics"]["cpus_limit"]],
        [&json!(0.5), &Value::Null]
    );
    assert_eq!(
        identities(&statistics(
            &[&arguments[..], &["--set", "mesos-stats.mesos_only=true"]].concat()
        )),
        [task, duedil]
    );

    let daemon = Daemon::start(&arguments);
    for (id, expected) in
        [(UUID, 1), (&ids[0], 1), (&ids[3][..12], 1), ("duedil-container", 1), ("4", 0), ("", 0)]
    {
        assert_eq!(
            daemon
                .json(&format!("/monitor/statistics.json?container_id={id}"))
                .as_array()
                .unwrap()
                .len(),
            expected,
            "{id}"
        );
    }
}

#[test]
fn jsonp_follows_the_dialect_and_takes_only_a_name() {
    let tree = Tree::v2(&[]);
    for (dialect, expected) in
        [("classic", "angular.callbacks._0([]);"), ("current", "angular.callbacks._0([])")]
    {
        let daemon = Daemon::start(&[
            "--root",
            tree.root(),
            "--set",
            &format!("mesos-stats.dialect={dialect}"),
        ]);
        let reply = daemon.request("/monitor/statistics?jsonp=angular.callbacks%2E_0", &[]);
        assert_eq!(
            (reply.headers["content-type"].to_str().unwrap(), &reply.body[..]),
            ("text/javascript", expected.as_bytes())
        );
        let plain = daemon.request("/monitor/statistics.json", &[]);
        assert_eq!(
            (plain.headers["content-type"].to_str().unwrap(), &plain.body[..]),
            ("application/json", &b"[]"[..])
        );
        for name in ["alert(1)//", "", "a..b", "1a", "%3Cscript%3E"] {
            assert_eq!(
                daemon.request(&format!("/monitor/statistics?jsonp={name}"), &[]).status,
                400,
                "{name}"
            );
        }
    }
}

#[test]
fn requests_read_afresh_and_only_the_timer_adds_to_history() {
    let tree = Tree::v2(&[("mesos/c1/memory.current", "1\n")]);
    let daemon = Daemon::start(&["--root", tree.root(), "--interval", "1h"]);
    let before = daemon.json("/monitor/statistics")[0]["statistics"].take();
    tree.cgroup_files(&[("mesos/c1/memory.current", "2\n")]);
    let_collection_age();
    let after = daemon.json("/monitor/statistics")[0]["statistics"].take();
    assert_eq!([&before["mem_rss_bytes"], &after["mem_rss_bytes"]], [1, 2]);
    assert!(after["timestamp"].as_f64() > before["timestamp"].as_f64());
    assert_eq!(daemon.json("/monitor/history")[0]["points"], 1);
}

#[test]
fn history_stays_within_its_budget_and_outlives_its_container() {
    let tree = Tree::v2(&[("mesos/c1/memory.current", "1\n")]);
    // A classic point is 12 numbers of 8 bytes, and one point's room is for thinning.
    let daemon = Daemon::start(&[
        "--root",
        tree.root(),
        "--interval",
        "20ms",
        "--set",
        &format!("mesos-stats.history_memory={}", 96 * 8),
    ]);
    tree.cgroup_files(&[("mesos/c1/memory.current", "2\n")]);
    let collections = daemon.scrape().value("gaugelet_collections_total");
    daemon.scrape_until("the history is full", |scrape| {
        scrape.value("gaugelet_collections_total") > collections + 30.0
    });
    tree.unlist_cgroup("mesos/c1");
    let record = eventually("it has finished", || {
        Some(daemon.json("/monitor/history?container_id=c1")[0].take())
            .filter(|record| record["finished"] == true)
    });
    let points = record["statistics"].as_array().unwrap();
    assert_eq!(
        points
            .iter()
            .map(|point| point["mem_rss_bytes"].as_u64().unwrap())
            .step_by(6)
            .collect::<Vec<_>>(),
        [1, 2]
    );
    assert_eq!(points.len(), 7);
    assert!(points.is_sorted_by_key(|point| point["timestamp"].as_f64()));
    assert_eq!(daemon.json("/monitor/statistics"), json!([]));
}

#[test]
fn history_goes_on_after_a_stop_and_after_a_kill() {
    if !needs::root() {
        return;
    }
    let state = Tree::empty();
    let root = Cgroup::new();
    let container = root.child("c1");
    let process = container.occupy();
    let cgroups_root = format!("mesos-stats.cgroups_root={}", root.path);
    let start = || {
        let plugin = ["--plugin", "mesos-stats", "--set", &cgroups_root];
        Daemon::start(
            &[&["--state-dir", state.root(), "--interval", "100ms"], &plugin[..]].concat(),
        )
    };
    let record = |daemon: &Daemon| {
        let mut records = daemon.json("/monitor/history?container_id=c1");
        assert_eq!(records.as_array().unwrap().len(), 1, "{records}");
        records[0].take()
    };
    let points = |daemon: &Daemon| record(daemon)["statistics"].as_array().unwrap().clone();

    let daemon = start();
    let before = eventually("it has points", || Some(points(&daemon)).filter(|all| all.len() > 5));
    daemon.stop(Signal::TERM);
    start().stop(Signal::KILL);
    let daemon = start();
    assert!(points(&daemon).starts_with(&before));
    assert_eq!(record(&daemon)["finished"], false);

    daemon.stop(Signal::TERM);
    drop((process, container));
    let daemon = start();
    assert!(points(&daemon).starts_with(&before));
    assert_eq!(record(&daemon)["finished"], true);
}
