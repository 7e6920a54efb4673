//! Inputs on which other collectors have publicly been wrong, where no other test has them.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::assert_has_lines;
use crate::support::binary::{Daemon, Running, once};
use crate::support::engine_double::EngineDouble;
use crate::support::guests::probe;
use crate::support::machine::Machine;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;

fn scrape_of(tree: &Tree) -> Scrape {
    Scrape::parse(&once(&["--root", tree.root()]))
}

fn first_cgroup() -> String {
    format!("docker/{}", "0".repeat(64))
}

/// telegraf#10518
#[test]
fn v2_memory_is_read_by_v2s_keys() {
    let tree = Tree::v2(&[
        ("a/memory.current", "13071106048\n"),
        ("a/memory.stat", "anon 9000\ninactive_file 2935459840\n"),
    ]);
    scrape_of(&tree).expect(
        r#"id="/a""#,
        &[
            ("container_memory_working_set_bytes", Some(10135646208.0)),
            ("container_memory_rss", Some(9000.0)),
        ],
    );
}

/// pcp#85
#[test]
fn each_spelling_of_no_limit_is_none() {
    let tree = Tree::empty();
    tree.cgroup_files(&[
        ("memory/a/memory.limit_in_bytes", "18446744073709551615\n"),
        ("memory/b/memory.limit_in_bytes", "9223372036854771712\n"),
        ("memory/c/memory.limit_in_bytes", "9223372036854710272\n"),
        ("cpu/a/cpu.cfs_quota_us", "-1\n"),
    ]);
    let v2 = Tree::v2(&[("a/memory.max", "max\n"), ("a/cpu.max", "max 100000\n")]);
    for (tree, names) in [(&tree, &["a", "b", "c"][..]), (&v2, &["a"])] {
        let scrape = scrape_of(tree);
        for name in names {
            scrape.expect(
                &format!("id=\"/{name}\""),
                &[
                    ("container_spec_memory_limit_bytes", Some(0.0)),
                    ("container_spec_cpu_quota", None),
                ],
            );
        }
    }
}

/// cadvisor#3737
#[test]
fn shares_are_the_runtimes_and_never_worked_back_from_a_weight() {
    let machine =
        Machine::with_containers(vec![json!({"Name": "new", "HostConfig": {"CpuShares": 1024}})]);
    machine.tree.cgroup_files(&[
        (&format!("{}/cpu.weight", first_cgroup()), "100\n"),
        ("session/cpu.weight", "39\n"),
    ]);
    let scrape = Scrape::parse(&once(&machine.arguments(&[])));
    scrape.expect(
        r#"name="new""#,
        &[("container_spec_cpu_shares", Some(1024.0)), ("container_spec_cpu_weight", Some(100.0))],
    );
    scrape.expect(
        r#"id="/session""#,
        &[("container_spec_cpu_shares", None), ("container_spec_cpu_weight", Some(39.0))],
    );
}

/// podman#11469, and telegraf#17379 for the engine's own figures
#[test]
fn cpu_time_is_the_cgroups_and_a_restart_gives_no_rate() {
    let machine = Machine::with_containers(vec![json!({"Name": "web"})]);
    let usage = |usec: u64| format!("usage_usec {usec}\nuser_usec {usec}\nsystem_usec 0\n");
    machine.tree.cgroup_files(&[(&format!("{}/cpu.stat", first_cgroup()), &usage(9_000_000))]);
    let daemon = Daemon::start(&machine.arguments(&["--interval", "200ms"]));
    let total = r#"container_cpu_usage_seconds_total{name="web"}"#;
    assert_eq!(daemon.scrape().value(total), 9.0);
    machine.tree.remove_cgroup(&first_cgroup());
    machine.tree.add_cgroup(&first_cgroup(), &[("cpu.stat", &usage(36_716))]);
    for _ in 0..3 {
        let scrape = daemon.fresh_scrape();
        assert_eq!(scrape.value(total), 0.036716);
        let deltas = scrape.select("crunchstat_cpu_user_delta_seconds");
        assert!(deltas.iter().all(|series| series.value == 0.0), "{deltas:?}");
    }
    daemon.scrape_until("it has deltas again", |scrape| {
        scrape.get("crunchstat_cpu_user_delta_seconds") == Some(0.0)
    });
    assert!(machine.engine.asked().iter().all(|target| !target.contains("/stats")));
}

/// cadvisor#1444 and #2562
#[test]
fn joint_controllers_behind_links_count_once_and_an_old_kernel_loses_only_what_it_lacks() {
    let tree = Tree::empty();
    tree.cgroup_files(&[
        ("cpu,cpuacct/a/cpuacct.usage", "2000000000\n"),
        ("cpu,cpuacct/a/cpu.shares", "512\n"),
    ]);
    for link in ["cpu", "cpuacct"] {
        std::os::unix::fs::symlink("cpu,cpuacct", tree.path("sys/fs/cgroup").join(link)).unwrap();
    }
    let mount = |point: &str| format!("1 0 0:1 / {point} rw - cgroup cgroup rw,cpuacct,cpu\n");
    tree.write(
        "proc/self/mountinfo",
        [
            "/sys/fs/cgroup/cpuacct,cpu",
            "/sys/fs/cgroup/cpu,cpuacct",
            "/sys/fs/cgroup/cpu,cpuacct",
            "/run/lxcfs/controllers/cpu",
        ]
        .map(mount)
        .concat(),
    );
    scrape_of(&tree).expect(
        r#"id="/a""#,
        &[
            ("container_cpu_usage_seconds_total", Some(2.0)),
            ("container_spec_cpu_shares", Some(512.0)),
            ("container_cpu_user_seconds_total", None),
        ],
    );
}

/// inspektor-gadget#3085
#[test]
fn a_path_that_climbs_out_of_a_cgroup_namespace_is_made_whole() {
    let session = "user.slice/user-1000.slice/session-520.scope";
    let tree = Tree::v2(&[
        (&format!("{session}/cgroup.procs"), "20\n"),
        ("user.slice/user-0.slice/own.scope/cgroup.procs", "10\n"),
    ]);
    tree.write("proc/self/mountinfo", "1 0 0:1 /../../.. /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
    tree.write("proc/self/cgroup", "0::/\n");
    tree.write("proc/self/stat", "10 (gaugelet) S\n");
    tree.write("proc/20/cgroup", "0::/../../user-1000.slice/session-520.scope\n");
    tree.write("proc/20/stat", format!("20 (bash) S {}\n", "0 ".repeat(49)));
    assert_has_lines(
        &probe(&tree, &["text process:list name"]),
        &[&format!("/{session} process:list name [20] Present(\"bash\")")],
    );
}

/// lxd#10052
#[test]
fn counters_belong_to_the_last_device_on_their_line() {
    let tree = Tree::v2(&[
        (
            "a/io.stat",
            "7:7 7:6 7:5 7:4 rbytes=28672 wbytes=0 rios=22 wios=0 dbytes=0 dios=0\n8:0 8:16\n",
        ),
        ("b/io.stat", "252:0 "),
    ]);
    let scrape = scrape_of(&tree);
    assert_eq!(scrape.value("container_fs_reads_bytes_total"), 28672.0);
    assert_eq!(scrape.value(r#"container_fs_reads_total{id="/a",device="7:4"}"#), 22.0);
    assert_eq!(scrape.value(r#"gaugelet_source_errors_total{source="cgroup"}"#), 0.0);
}

/// cadvisor#2844
#[test]
fn a_successor_under_the_same_name_is_alone_in_the_next_scrape() {
    let machine = Machine::with_containers(vec![json!({"Name": "web"}), json!({"Name": "web"})]);
    let second = format!("docker/{}", "1".repeat(64));
    machine.tree.remove_cgroup(&second);
    machine.tree.cgroup_files(&[(&format!("{}/memory.current", first_cgroup()), "100\n")]);
    let daemon = Daemon::start(&machine.arguments(&[]));
    let usage = r#"container_memory_usage_bytes{name="web"}"#;
    assert_eq!(daemon.scrape().value(usage), 100.0);
    machine.tree.remove_cgroup(&first_cgroup());
    machine.tree.add_cgroup(&second, &[("memory.current", "7\n")]);
    let scrape = daemon.fresh_scrape();
    assert_eq!(scrape.value(usage), 7.0);
    assert!(scrape.text.contains("name=\"web\"} 7\n"), "a sample has a timestamp");
}

/// cadvisor#1312, and #1846 for an engine with no storage metadata
#[test]
fn the_start_is_not_the_creation_and_restarts_are_no_label() {
    let state = json!({"Status": "running", "StartedAt": "1970-01-01T12:00:00Z"});
    let machine = Machine::with_containers(vec![
        json!({"Id": "0".repeat(64), "Name": "web", "Created": "1970-01-01T10:00:00Z", "State": state, "RestartCount": 3, "GraphDriver": null}),
    ]);
    let scrape = Scrape::parse(&once(&machine.arguments(&["--set", "containers.labels=*"])));
    scrape.expect(
        r#"name="web""#,
        &[
            ("container_creation_time_seconds", Some(36000.0)),
            ("container_start_time_seconds", Some(43200.0)),
            ("container_restarts_total", Some(3.0)),
            ("container_spec_memory_limit_bytes", Some(1000.0)),
            ("container_fs_usage_bytes", None),
        ],
    );
    assert_eq!(
        scrape.select("container_restarts_total")[0].labels.keys().collect::<Vec<_>>(),
        ["id", "name"]
    );
}

/// cadvisor#3790 and #2714
#[test]
fn a_newer_and_an_older_engine_are_each_asked_in_a_version_that_they_take() {
    for minors in [44..=52, 12..=39] {
        let tree = Tree::v2(&[(&format!("{}/pids.current", first_cgroup()), "1\n")]);
        let engine =
            EngineDouble::speaking(minors, vec![json!({"Id": "0".repeat(64), "Name": "web"})]);
        let scrape = Scrape::parse(&once(&["--root", tree.root(), "--docker", &engine.url]));
        assert_eq!(scrape.value(r#"container_threads{name="web"}"#), 1.0);
    }
}

/// cadvisor#1774
#[test]
fn a_slow_file_is_read_less_often_and_dying_cgroups_are_shown() {
    let tree = Tree::v2(&[
        ("cgroup.stat", "nr_descendants 1\nnr_dying_descendants 40000\n"),
        ("a/memory.current", "1\n"),
    ]);
    let daemon = Daemon::start(&["--root", tree.root(), "--plugin", "containers"]);
    // A lease makes any other process wait to open the file.
    let lease = "import fcntl, signal, sys; signal.signal(signal.SIGIO, lambda *_: signal.alarm(2)); file = open(sys.argv[1]); \
                 fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK); print(flush=True); signal.pause(); signal.pause()";
    let mut python = Command::new("python3");
    python.args(["-c", lease, &tree.write("sys/fs/cgroup/memory.stat", "anon 600\n")]);
    let mut holder = Running(python.stdout(Stdio::piped()).spawn().unwrap());
    holder.read_line();
    let rss = r#"container_memory_rss{id="/"}"#;
    daemon.scrape_until("the slow read has returned", |scrape| scrape.get(rss) == Some(600.0));
    daemon.wait_for_log("memory.stat is slow to read, so it is read less often", 1);

    tree.cgroup_files(&[("a/memory.current", "2\n"), ("memory.stat", "anon 700\n")]);
    let scrape = daemon.fresh_scrape();
    assert_eq!(
        [scrape.value(rss), scrape.value(r#"container_memory_usage_bytes{id="/a"}"#)],
        [600.0, 2.0]
    );
    assert_eq!(scrape.value("machine_cgroups_dying"), 40000.0);
}
