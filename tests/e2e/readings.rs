//! What plugins are told about workloads, on trees made for the purpose.

use std::fs;

use crate::support::binary::{Daemon, collecting, let_collection_age, once};
use crate::support::guests::{PROBE, patched, probe};
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{assert_has_lines, eventually};

const CURRENT: &str = "probe.readings=u64 cgroup2:memory.current";

fn net_dev(bytes: u64) -> String {
    format!("Inter-|\n face |\n  eth0: {bytes} 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n")
}

#[test]
fn absent_unlimited_zero_and_failed_are_different() {
    let tree = Tree::v2(&[
        ("zero/memory.max", "0\n"),
        ("max/memory.max", "max\n"),
        ("none/other", ""),
        ("bad/memory.max", "1O\n"),
        ("minus/memory.max", "-5\n"),
    ]);
    assert_has_lines(
        &probe(&tree, &["u64 cgroup2:memory.max"]),
        &[
            "/zero cgroup2:memory.max Present(0)",
            "/max cgroup2:memory.max Unlimited",
            "/none cgroup2:memory.max Absent",
            "/bad cgroup2:memory.max Failed",
            "/minus cgroup2:memory.max Failed",
        ],
    );
}

#[test]
fn a_malformed_or_missing_file_loses_only_its_own_values() {
    let tree = Tree::v2(&[
        ("a/cpu.stat", "usage_usec 2000000\nuser_usec many\nsystem_usec 500000\n"),
        ("a/memory.current", "4096\n"),
        ("b/memory.current", "\u{1b}[31m\n"),
        ("b/pids.current", "3\n"),
    ]);
    tree.write("sys/fs/cgroup/a/memory.stat", b"\xff\xfe\x00 \x01\n\nanon 1024\n");
    let output =
        collecting(&["once", "--count", "2", "--interval", "10ms"], &["--root", tree.root()])
            .output()
            .unwrap();
    let scrape = Scrape::parse(&String::from_utf8(output.stdout).unwrap());
    scrape.expect(
        r#"id="/a""#,
        &[
            ("container_cpu_usage_seconds_total", Some(2.0)),
            ("container_cpu_user_seconds_total", None),
            ("container_cpu_system_seconds_total", Some(0.5)),
            ("container_memory_usage_bytes", Some(4096.0)),
            ("container_memory_rss", Some(1024.0)),
            ("container_memory_working_set_bytes", None),
        ],
    );
    scrape.expect(
        r#"id="/b""#,
        &[("container_memory_usage_bytes", None), ("container_threads", Some(3.0))],
    );
    assert_eq!(scrape.value(r#"gaugelet_source_errors_total{source="cgroup"}"#), 4.0);

    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(log.matches("a/cpu.stat: malformed line `user_usec many`").count(), 1, "{log}");
    assert!(!log.contains('\u{1b}'));
}

#[test]
fn memory_keeps_its_meaning_on_both_versions() {
    let v2 = Tree::v2(&[
        ("memory.stat", "anon 600\nfile 5000\ninactive_file 100\n"),
        ("shm/memory.current", "234647552\n"),
        ("shm/memory.stat", "file 233848832\nshmem 233848832\ninactive_file 0\npgfault 9\n"),
        ("shm/memory.low", "4096\n"),
        ("shm/memory.min", "0\n"),
        ("shm/child/memory.stat", "pgfault 8\n"),
        (&format!("{}/memory.stat", "c".repeat(64)), "pgfault 7\n"),
    ]);
    let scrape = Scrape::parse(&once(&["--root", v2.root()]));
    scrape.expect(
        r#"id="/""#,
        &[
            ("container_memory_usage_bytes", Some(5600.0)),
            ("container_memory_working_set_bytes", Some(5500.0)),
        ],
    );
    scrape.expect(
        r#"id="/shm""#,
        &[
            ("container_memory_working_set_bytes", Some(234647552.0)),
            ("container_spec_memory_reservation_limit_bytes", Some(4096.0)),
        ],
    );
    let own_faults = scrape.select(r#"container_memory_failures_total{scope="container"}"#);
    assert_eq!(own_faults.iter().map(|series| series.value).collect::<Vec<_>>(), [7.0]);

    let v1 = Tree::empty();
    v1.cgroup_files(&[
        ("memory/a/memory.usage_in_bytes", "1000\n"),
        ("memory/a/memory.stat", "inactive_file 3\ntotal_inactive_file 400\n"),
    ]);
    assert_eq!(
        Scrape::parse(&once(&["--root", v1.root()]))
            .value(r#"container_memory_working_set_bytes{id="/a"}"#),
        600.0
    );
}

#[test]
fn block_io_comes_from_one_file_family() {
    let tree = Tree::empty();
    tree.cgroup_files(&[
        ("blkio/a/blkio.io_service_bytes_recursive", "8:0 Read 0\n8:0 Write 0\nTotal 0\n"),
        (
            "blkio/a/blkio.throttle.io_service_bytes_recursive",
            "259:0 Read 0\n259:0 Write 4096\nTotal 4096\n",
        ),
        ("blkio/a/blkio.throttle.io_service_bytes", "259:0 Read 0\n259:0 Write 512\nTotal 512\n"),
        ("blkio/b/blkio.throttle.io_service_bytes_recursive", "8:0 Read 0\n8:0 Write 0\nTotal 0\n"),
        ("blkio/b/blkio.bfq.io_service_bytes_recursive", "8:0 Read 0\n8:0 Write 77\nTotal 77\n"),
        ("blkio/b/blkio.bfq.io_service_time_recursive", "8:0 Write 1500000000\n"),
    ]);
    tree.write("proc/diskstats", "259 0 nvme0n1 0 0 0 0 0 0 0 0 0 0 0\n");
    let scrape = Scrape::parse(&once(&["--root", tree.root()]));
    let written = scrape.select("container_fs_writes_bytes_total");
    assert_eq!(
        written
            .iter()
            .map(|series| (series.labels["device"].as_str(), series.value))
            .collect::<Vec<_>>(),
        [("/dev/nvme0n1", 4096.0), ("8:0", 77.0)]
    );
    assert_eq!(scrape.value("container_fs_write_seconds_total"), 1.5);
}

#[test]
fn the_root_has_the_counters_of_whole_disks_that_no_cgroup_file_lists() {
    let tree = Tree::v2(&[("io.stat", "8:16 rbytes=1 wbytes=0 rios=1 wios=0\n")]);
    let disks =
        ["8 0 sda 4 0 16 2500", "8 1 sda1 4 0 16 2500", "8 16 sdb 9 0 9 1000", "7 0 loop0 0 0 0 0"];
    tree.write("proc/diskstats", disks.map(|start| format!("{start} 0 0 0 0 0 0 0\n")).concat());
    ["sda", "sdb", "loop0"]
        .iter()
        .for_each(|name| drop(tree.write(&format!("sys/block/{name}/dev"), "")));
    let scrape = Scrape::parse(&once(&["--root", tree.root()]));
    assert_eq!(scrape.select("container_fs_reads_total").len(), 2);
    for (device, bytes, seconds) in [("/dev/sda", 8192.0, 2.5), ("/dev/sdb", 1.0, 1.0)] {
        let expected = [
            ("container_fs_reads_bytes_total", Some(bytes)),
            ("container_fs_read_seconds_total", Some(seconds)),
        ];
        scrape.expect(&format!("device=\"{device}\""), &expected);
    }
}

#[test]
fn machine_facts_come_from_proc_and_sys() {
    let tree = Tree::v2(&[]);
    tree.write("proc/stat", "cpu  1\ncpu0 1\ncpu1 1\ncpu2 1\ncpu4 1\nbtime 1700000000\n");
    tree.write("proc/meminfo", "MemTotal: 2048 kB\nSwapTotal: 1024 kB\nSwapFree: 1000 kB\n");
    tree.write("etc/machine-id", "abc\n");
    for (cpu, package, core) in
        [(0, "0", "0"), (1, "0", "0"), (2, "0", "1"), (3, "2", "0"), (4, "1", "0")]
    {
        tree.write(
            &format!("sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id"),
            package,
        );
        tree.write(&format!("sys/devices/system/cpu/cpu{cpu}/topology/core_id"), core);
    }
    for dimm in ["mc0/dimm0", "mc1/dimm0"] {
        tree.write(
            &format!("sys/devices/system/edac/mc/{dimm}/dimm_mem_type"),
            "Registered-DDR4\n",
        );
        tree.write(&format!("sys/devices/system/edac/mc/{dimm}/size"), "1024\n");
    }
    let scrape = Scrape::parse(&once(&["--root", tree.root()]));
    scrape.expect(
        r#"machine_id="abc""#,
        &[
            ("machine_cpu_cores", Some(4.0)),
            ("machine_cpu_physical_cores", Some(3.0)),
            ("machine_cpu_sockets", Some(2.0)),
            ("machine_cpu_books", None),
            ("machine_memory_bytes", Some(2097152.0)),
            ("machine_dimm_count", Some(2.0)),
            ("machine_dimm_capacity_bytes", Some(2147483648.0)),
        ],
    );
    scrape.expect(
        r#"id="/""#,
        &[
            ("container_memory_swap", Some(24576.0)),
            ("container_start_time_seconds", Some(1700000000.0)),
        ],
    );
    assert_eq!(scrape.value("machine_scrape_error"), 0.0);
}

#[test]
fn a_container_is_followed_into_hierarchies_where_its_path_differs() {
    let id = "c".repeat(64);
    let tree = Tree::empty();
    tree.cgroup_files(&[
        (&format!("memory/user/{id}/cgroup.procs"), "42\n"),
        ("cpu/user/cpu.shares", "10\n"),
        ("pids/alone/cgroup.procs", "42\n"),
        ("pids/alone/pids.current", "1\n"),
        ("blkio/blkio.weight", "500\n"),
        (&format!("unified/system.slice/docker-{id}.scope/cpu.stat"), "usage_usec 5\n"),
    ]);
    tree.write("proc/42/cgroup", format!("4:memory:/user/{id}\n3:cpu:/user\n2:pids:/alone\n1:blkio:/\n0::/system.slice/docker-{id}.scope\n"));
    let lines = probe(
        &tree,
        &[
            "u64 cgroup1.cpu:cpu.shares",
            "u64 cgroup1.pids:pids.current",
            "u64 cgroup1.blkio:blkio.weight",
            "u64 cgroup2:cpu.stat usage_usec",
        ],
    );
    assert_eq!(lines.matches("kind=container").count(), 1);
    assert_has_lines(
        &lines.replace(&format!("/system.slice/docker-{id}.scope"), "C"),
        &[
            "C cgroup1.cpu:cpu.shares Shared(10)",
            "C cgroup1.pids:pids.current Present(1)",
            "C cgroup1.blkio:blkio.weight Absent",
            "C cgroup2:cpu.stat usage_usec Present(5)",
        ],
    );
}

#[test]
fn a_namespace_is_reported_once_through_any_live_member() {
    let tree = Tree::v2(&[("host/cgroup.procs", "5\n"), ("pod/cgroup.procs", "6\n7\n")]);
    let (host, pod) =
        (tree.write("proc/1/net/dev", net_dev(100)), tree.write("proc/7/net/dev", net_dev(7)));
    tree.link("proc/5/net/dev", host.as_ref());
    tree.link("proc/6/net/dev", pod.as_ref());
    let daemon = Daemon::start(&["--root", tree.root()]);
    let received = |scrape: Scrape| -> Vec<_> {
        scrape
            .select("container_network_receive_bytes_total")
            .iter()
            .map(|series| (series.labels["id"].clone(), series.value))
            .collect()
    };
    let expected = [("/".to_owned(), 100.0), ("/pod".to_owned(), 7.0)];
    assert_eq!(received(daemon.fresh_scrape()), expected);
    fs::remove_dir_all(tree.path("proc/6")).unwrap();
    assert_eq!(received(daemon.fresh_scrape()), expected);
}

#[test]
fn a_cgroup_made_again_is_a_new_workload_and_the_old_one_ends_with_its_last_readings() {
    let tree = Tree::v2(&[("job/memory.current", "1\n")]);
    let daemon = Daemon::start(&["--root", tree.root(), "--plugin", &PROBE, "--set", CURRENT]);
    tree.cgroup_files(&[("job/memory.current", "2\n")]);
    daemon.fresh_scrape();
    tree.remove_cgroup("job");
    tree.add_cgroup("job", &[("memory.current", "3\n")]);
    daemon.fresh_scrape();
    let_collection_age();
    let events = daemon.get("/probe");
    assert_eq!(
        events.lines().filter(|line| line.contains("/job cgroup2")).collect::<Vec<_>>(),
        [
            "began 2 /job cgroup2:memory.current Present(1)",
            "began 3 /job cgroup2:memory.current Present(3)",
            "ended 2 /job cgroup2:memory.current Present(2)",
        ]
    );
    assert_has_lines(&events, &["began 3 /job parent=1"]);
}

#[test]
fn a_plugin_hears_of_a_workload_that_began_and_ended_between_its_calls() {
    let tree = Tree::v2(&[]);
    let daemon = Daemon::start(&[
        "--root",
        tree.root(),
        "--interval",
        "1h",
        "--plugin",
        "containers",
        "--plugin",
        &PROBE,
        "--set",
        CURRENT,
    ]);
    tree.add_cgroup("brief", &[("memory.current", "9\n")]);
    let_collection_age();
    daemon.get("/metrics/containers");
    tree.remove_cgroup("brief");
    assert_has_lines(
        &daemon.get("/probe"),
        &["began 2 /brief kind=cgroup", "ended 2 /brief cgroup2:memory.current Present(9)"],
    );
}

#[test]
fn a_timer_plugin_runs_on_the_timer_alone() {
    let tree = Tree::v2(&[]);
    let file = tree
        .write("timer.wasm", patched(&PROBE, r#"["request", "timer"]"#, r#"[           "timer"]"#));
    let daemon = Daemon::start(&["--root", tree.root(), "--plugin", &file, "--interval", "200ms"]);
    let scrape = daemon.scrape_until("the timer has ticked", |scrape| {
        scrape.value(r#"probe_calls_total{reason="timer"}"#) >= 5.0
    });
    assert_eq!(scrape.value(r#"probe_calls_total{reason="request"}"#), 0.0);

    let twice = crate::support::stdout_of(&mut collecting(
        &["once"],
        &["--root", tree.root(), "--plugin", &file],
    ));
    assert_eq!(Scrape::parse(&twice).value(r#"probe_calls_total{reason="timer"}"#), 2.0);
}

#[test]
fn a_plugin_is_charged_for_the_readings_that_it_subscribes_to() {
    let tree = Tree::v2(&[("cpuset.cpus", "0-9999\n")]);
    let keys = (0..100).map(|index| format!("u64 cgroup2:cpuset.cpus #{index}"));
    let readings: Vec<_> = keys.chain(["u64 cgroup2:cpuset.cpus #item".to_owned()]).collect();
    let config = tree.write(
        "config.toml",
        format!("[plugins.probe]\nlimits.memory = '8M'\nsettings.readings = {readings:?}"),
    );
    let output =
        collecting(&["once"], &["--root", tree.root(), "--plugin", &PROBE, "--config", &config])
            .output()
            .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("its readings are over its memory limit")
    );
}

#[test]
fn last_seen_stays_frozen_for_a_while_and_nothing_else_does() {
    let tree = Tree::v2(&[("job/memory.current", "1\n")]);
    let daemon = Daemon::start(&["--root", tree.root(), "--set", "containers.keep_last_seen=5s"]);
    let last_seen = r#"container_last_seen{id="/job"}"#;
    let seen_alive = daemon.scrape().value(last_seen);
    tree.remove_cgroup("job");
    assert_eq!(daemon.fresh_scrape().select(r#"{id="/job"}"#).len(), 1);
    let gone_at = eventually("the series goes", || {
        let scrape = daemon.scrape();
        assert!(scrape.get(last_seen).is_none_or(|seen| seen == seen_alive));
        scrape.get(last_seen).is_none().then(|| scrape.value(r#"container_last_seen{id="/"}"#))
    });
    assert!(gone_at >= seen_alive + 5.0);
}

#[test]
fn a_process_whose_environment_blocks_holds_up_no_other() {
    let tree = Tree::v2(&[
        ("mesos/a/cgroup.procs", "7\n"),
        ("mesos/b/cgroup.procs", "8\n"),
        ("mesos/b/cpu.weight", "100\n"),
    ]);
    tree.write("proc/8/environ", "MESOS_FRAMEWORK_ID=f\0MESOS_EXECUTOR_ID=e\0");
    tree.fifo("proc/7/environ");
    let daemon = Daemon::start(&["--root", tree.root()]);
    daemon.scrape_until("the other has its ids", |scrape| {
        scrape.get(r#"mesos_cpus_limit{executor_id="e"}"#).is_some()
    });
    assert!(daemon.log().contains("a read is slow or stuck"));
}

#[test]
fn a_process_environment_shows_only_what_was_asked_for_and_granted() {
    let tree = Tree::v2(&[("job/cgroup.procs", "7\n8\n")]);
    tree.write("proc/7/environ", "PATH=/bin\0");
    tree.write("proc/8/environ", "JOB_NAME=a=b\0JOB_TOKEN=secret\0OTHER=secret\0");
    let arguments = [
        "--root",
        tree.root(),
        "--format",
        "text",
        "--plugin",
        &PROBE,
        "--plugin",
        "containers",
        "--set",
        "containers.env=*",
    ];
    let refused = collecting(&["once", "--count", "1"], &arguments).output().unwrap();
    assert!(!String::from_utf8_lossy(&refused.stdout).contains("env."));
    assert!(
        String::from_utf8_lossy(&refused.stderr)
            .contains(r#"plugins.probe.grants.env = ["JOB_*"]"#)
    );

    let config = tree.write("config.toml", r#"plugins.probe.grants.env = ["JOB_NAME", "OTHER"]"#);
    let lines = once(&[&arguments[..], &["--config", &config]].concat());
    assert_eq!(
        lines.lines().filter(|line| line.contains("env.")).collect::<Vec<_>>(),
        ["/job env.JOB_NAME=a=b"]
    );
}
