//! Other projects' cgroup trees give the values that their own tests assert.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::binary::{collecting, once};
use crate::support::guests::probe;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{assert_has_lines, assert_near, needs};

fn scrape(tree: &Tree) -> Scrape {
    Scrape::parse(&once(&["--root", tree.root()]))
}

/// A tree in which each pair puts an upstream directory at a path under `sys/fs/cgroup`.
fn tree_of(data: &Path, links: &[(&str, &str)]) -> Tree {
    let tree = Tree::empty();
    links
        .iter()
        .for_each(|(path, source)| tree.link(&format!("sys/fs/cgroup/{path}"), &data.join(source)));
    tree
}

#[test]
fn cadvisor_specs() {
    let Some(data) = needs::upstream_data() else { return };
    let controllers = ["cpu", "cpuset", "memory", "pids"]
        .map(|name| (format!("{name}/test1"), format!("cadvisor/spec/cgroup_v1/test1/{name}")));
    let v1 = tree_of(
        &data,
        &controllers.each_ref().map(|(path, source)| (path.as_str(), source.as_str())),
    );
    let v2 = tree_of(&data, &[(".", "cadvisor/spec/cgroup_v2")]);
    for (tree, shares, cpuset) in [
        (&v1, Some(1025.0), "cgroup1.cpuset:cpuset.cpus"),
        (&v2, None, "cgroup2:cpuset.cpus.effective"),
    ] {
        scrape(tree).expect(
            r#"id="/test1""#,
            &[
                ("container_spec_memory_limit_bytes", Some(123456789.0)),
                ("container_spec_memory_swap_limit_bytes", Some(13579.0)),
                ("container_spec_memory_reservation_limit_bytes", Some(24680.0)),
                ("container_spec_cpu_shares", shares),
                ("container_spec_cpu_period", Some(100010.0)),
                ("container_spec_cpu_quota", Some(20000.0)),
                ("container_threads_max", Some(1027.0)),
            ],
        );
        assert_has_lines(
            &probe(tree, &[&format!("text {cpuset} #text")]),
            &[&format!("/test1 {cpuset} #text Present(\"0-5\")")],
        );
    }
    scrape(&v2).expect(
        r#"id="/test2""#,
        &[
            ("container_spec_memory_limit_bytes", Some(0.0)),
            ("container_spec_memory_swap_limit_bytes", Some(0.0)),
            ("container_spec_memory_reservation_limit_bytes", Some(0.0)),
            ("container_threads_max", Some(0.0)),
            ("container_spec_cpu_quota", None),
            ("container_spec_cpu_period", Some(100010.0)),
            ("container_spec_cpu_weight", Some(50.0)),
        ],
    );
}

#[test]
fn cadvisor_interfaces() {
    let Some(data) = needs::upstream_data() else { return };
    let tree = Tree::v2(&[]);
    tree.link("proc/1/net/dev", &data.join("cadvisor/proc/procnetdev"));
    let scrape = scrape(&tree);
    assert_eq!(scrape.select("container_network_receive_bytes_total").len(), 2);
    for (interface, direction, values) in [
        ("wlp4s0", "receive", [1, 2, 3, 4]),
        ("wlp4s0", "transmit", [9, 10, 11, 12]),
        ("em1", "receive", [315849, 1172, 0, 0]),
        ("em1", "transmit", [315850, 1173, 0, 0]),
    ] {
        let actual = ["bytes", "packets", "errors", "packets_dropped"].map(|what| {
            scrape.value(&format!(
                r#"container_network_{direction}_{what}_total{{id="/",interface="{interface}"}}"#
            ))
        });
        assert_eq!(actual, values.map(f64::from));
    }
}

#[test]
fn slurm_jobs() {
    let Some(data) = needs::upstream_data() else { return };
    let v1 = tree_of(
        &data,
        &[
            ("cpuacct", "cgroup_exporter/cpuacct"),
            ("cpuset", "cgroup_exporter/cpuset"),
            ("memory", "cgroup_exporter/memory"),
        ],
    );
    scrape(&v1).expect(
        r#"id="/slurm/uid_20821/job_10""#,
        &[
            ("container_cpu_usage_seconds_total", Some(0.007710215)),
            ("container_memory_rss", Some(311296.0)),
            ("container_memory_cache", Some(4096.0)),
            ("container_memory_usage_bytes", Some(356352.0)),
            ("container_spec_memory_limit_bytes", Some(2147483648.0)),
            ("container_memory_failcnt", Some(0.0)),
        ],
    );
    assert_has_lines(
        &probe(
            &v1,
            &[
                "u64 cgroup1.cpuset:cpuset.cpus #count",
                "u64 cgroup1.memory:memory.memsw.usage_in_bytes",
            ],
        ),
        &[
            "/slurm/uid_20821/job_10 cgroup1.cpuset:cpuset.cpus #count Present(2)",
            "/slurm/uid_20821/job_10 cgroup1.memory:memory.memsw.usage_in_bytes Present(356352)",
        ],
    );

    let v2 = tree_of(&data, &[("system.slice", "cgroup_exporter/system.slice")]);
    scrape(&v2).expect(
        r#"id="/system.slice/slurmstepd.scope/job_4""#,
        &[
            ("container_cpu_user_seconds_total", Some(0.049043)),
            ("container_cpu_system_seconds_total", Some(0.077642)),
            ("container_cpu_usage_seconds_total", Some(0.126686)),
            ("container_memory_usage_bytes", Some(5660672.0)),
            ("container_spec_memory_limit_bytes", Some(1835008000.0)),
            ("container_memory_swap", Some(0.0)),
            ("container_memory_rss", Some(2260992.0)),
            ("container_memory_working_set_bytes", Some(5160960.0)),
        ],
    );
    assert_has_lines(
        &probe(&v2, &["u64 cgroup2:cpuset.cpus #count"]),
        &["/system.slice/slurmstepd.scope/job_4 cgroup2:cpuset.cpus #count Present(1)"],
    );
}

#[test]
fn automaxprocs_quotas() {
    let Some(data) = needs::upstream_data() else { return };
    let v1 = tree_of(&data, &[("cpu/mesos", "automaxprocs/cgroups")]);
    let v2 = Tree::v2(&[]);
    for entry in fs::read_dir(data.join("automaxprocs/cgroups/v2")).unwrap().map(Result::unwrap) {
        v2.link(
            &format!("sys/fs/cgroup/mesos/{}/cpu.max", entry.file_name().display()),
            &entry.path(),
        );
    }
    for (tree, expected) in [(v1, vec![("cpu", 6.0)]), (v2, vec![("only-max", 5.0), ("set", 2.5)])]
    {
        let scrape = scrape(&tree);
        let limits = scrape.select("mesos_cpus_limit");
        assert_eq!(
            limits
                .iter()
                .map(|series| (series.labels["container_id"].as_str(), series.value))
                .collect::<Vec<_>>(),
            expected
        );
        assert_eq!(scrape.value("container_scrape_error"), 1.0);
    }
}

#[test]
fn automaxprocs_mount_tables() {
    let Some(data) = needs::upstream_data() else { return };
    let tree_with = |mountinfo: &str| {
        let tree = Tree::empty();
        tree.link("proc/self/mountinfo", &data.join("automaxprocs/proc").join(mountinfo));
        let files = [
            "cpu,cpuacct/cpu.shares",
            "cpuset/cpuset.cpus",
            "memory/large/memory.failcnt",
            "unified/cpu.weight",
            "cpu.weight",
        ];
        tree.cgroup_files(&[0, 1, 2, 3, 4].map(|index| (files[index], &"01234"[index..=index])));
        tree
    };
    let readings = [
        "u64 cgroup1.cpu:cpu.shares",
        "u64 cgroup1.cpuset:cpuset.cpus",
        "u64 cgroup1.memory:memory.failcnt",
        "u64 cgroup2:cpu.weight",
    ];
    assert_has_lines(
        &probe(&tree_with("cgroups/mountinfo"), &readings),
        &[
            "/docker cgroup1.cpu:cpu.shares Present(0)",
            "/ cgroup1.cpuset:cpuset.cpus Present(1)",
            "/docker/large cgroup1.memory:memory.failcnt Present(2)",
        ],
    );
    for (mountinfo, v1, v2) in [
        ("v2/mountinfo", true, "Absent"),
        ("v2/mountinfo-v1-v2", true, "Absent"),
        ("v2/mountinfo-v2", false, "Present(4)"),
    ] {
        let lines = probe(&tree_with(mountinfo), &readings);
        assert_eq!(lines.contains("cpu.shares Present(0)"), v1, "{mountinfo}");
        assert_has_lines(&lines, &[&format!("/ cgroup2:cpu.weight {v2}")]);
    }
    let output = collecting(
        &["once", "--count", "1"],
        &["--root", tree_with("invalid-mountinfo/mountinfo").root()],
    )
    .output()
    .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("mountinfo: malformed line `1 0 8:1"));
}

#[test]
fn telegraf_v2() {
    let Some(data) = needs::upstream_data() else { return };
    let tree = tree_of(&data, &[("app", "telegraf/cgroup/v2")]);
    let scrape = scrape(&tree);
    scrape.expect(
        r#"id="/app""#,
        &[
            ("container_spec_cpu_quota", Some(4800000.0)),
            ("container_spec_cpu_period", Some(100000.0)),
            ("container_cpu_cfs_periods_total", Some(3936904.0)),
            ("container_cpu_cfs_throttled_periods_total", Some(6004.0)),
            ("container_pressure_cpu_waiting_seconds_total", Some(293.391454)),
            ("container_pressure_cpu_stalled_seconds_total", Some(277.111656)),
            ("container_memory_usage_bytes", Some(13071106048.0)),
            ("container_spec_memory_limit_bytes", Some(103079215104.0)),
            ("container_memory_working_set_bytes", Some(10135646208.0)),
            ("container_threads", Some(592.0)),
            ("container_threads_max", Some(629145.0)),
        ],
    );
    scrape.expect(
        r#"id="/app",device="259:8""#,
        &[
            ("container_fs_reads_bytes_total", Some(74526720.0)),
            ("container_fs_reads_total", Some(2936.0)),
            ("container_fs_writes_bytes_total", Some(3789381632.0)),
            ("container_fs_writes_total", Some(181928.0)),
        ],
    );
    assert_has_lines(
        &probe(&tree, &["u64 cgroup2:pids.peak", "u64 cgroup2:pids.events max"]),
        &["/app cgroup2:pids.peak Present(2438)", "/app cgroup2:pids.events max Present(0)"],
    );
}

#[test]
fn telegraf_v1() {
    let Some(data) = needs::upstream_data() else { return };
    let tree = tree_of(
        &data,
        &[
            ("blkio/app", "telegraf/cgroup/blkio"),
            ("memory/app", "telegraf/cgroup/memory"),
            ("cpuacct/app", "telegraf/cgroup/cpu"),
            ("memory/broken", "telegraf/cgroup/broken"),
        ],
    );
    scrape(&tree).expect(
        r#"id="/app",device="8:0""#,
        &[
            ("container_fs_reads_total", Some(49134.0)),
            ("container_fs_writes_total", Some(216703.0)),
        ],
    );
    let lines = probe(
        &tree,
        &[
            "u64 cgroup1.blkio:blkio.throttle.io_serviced Total",
            "s64 cgroup1.memory:memory.stat dirty",
            "u64 cgroup1.memory:memory.stat cache",
            "s64 cgroup1.cpuacct:cpuacct.usage_percpu #item",
            "u64 cgroup1.memory:malformed.file",
            "u64 cgroup1.memory:memory.limit_in_bytes",
        ],
    );
    assert_has_lines(
        &lines,
        &[
            "/app cgroup1.blkio:blkio.throttle.io_serviced Total [8:0] Present(265837)",
            "/app cgroup1.memory:memory.stat dirty Present(-307200)",
            "/app cgroup1.memory:memory.stat cache Present(1739362304123123123)",
            "/app cgroup1.cpuacct:cpuacct.usage_percpu #item [0] Present(-1452543795404)",
            "/broken cgroup1.memory:malformed.file Failed",
            "/broken cgroup1.memory:memory.limit_in_bytes Present(1)",
        ],
    );
}

#[test]
fn datadog_container_ids() {
    let Some(data) = needs::upstream_data() else { return };
    let read = |file: &str| fs::read_to_string(data.join("datadog").join(file)).unwrap();
    let table = read("paths.tsv");
    let mut cases: Vec<(String, String)> = table
        .lines()
        .skip(1)
        .map(|line| line.split_once('\t').unwrap())
        .map(|(path, id)| (path.into(), id.into()))
        .collect();
    for (file, last_digit) in [
        ("cgroup-v1-nested", 'e'),
        ("cgroup-v1-kubepods", 'f'),
        ("cgroup-v2-kubepods", 'f'),
        ("cgroup-v2-private-ns", 'f'),
    ] {
        let text = read(file);
        let path = text
            .lines()
            .map(|line| line.splitn(3, ':').last().unwrap())
            .max_by_key(|path| path.len())
            .unwrap();
        let id =
            format!("a51a9f7d073f848e7fc59e56e8f11524f330a2175a4ed26327da2dfe0d28015{last_digit}");
        cases.push((path.trim_start_matches(['.', '/']).to_owned(), id));
    }
    for (path, id) in cases {
        let lines = probe(&Tree::v2(&[(&format!("{path}/cgroup.procs"), "")]), &[]);
        let found =
            lines.lines().find_map(|line| line.strip_prefix(&format!("/{path} container.id=")));
        assert_eq!(found.unwrap_or("-"), id, "{path}");
    }
}

#[test]
fn linux_6_1_over_time() {
    let Some(data) = needs::upstream_data() else { return };
    let roots = ["t0", "t1"].map(|time| data.join("linux-6.1").join(time));
    let [before, after] =
        roots.each_ref().map(|root| Scrape::parse(&once(&["--root", root.to_str().unwrap()])));
    let growth = |family: &str, cgroup: &str| {
        let selector = format!("{family}{{id=\"/{cgroup}\"}}");
        after.value(&selector) - before.value(&selector)
    };
    let seconds = |cgroup: &str| {
        let [start, end] = roots.each_ref().map(|root| {
            let times = fs::read_to_string(root.join("read_at")).unwrap();
            times
                .lines()
                .find_map(|line| line.strip_prefix(cgroup)?.split(' ').nth(1)?.parse::<f64>().ok())
                .unwrap()
        });
        end - start
    };
    assert_near(
        growth("container_cpu_usage_seconds_total", "cpuburn") / seconds("cpuburn"),
        0.248,
        0.005,
    );
    assert_eq!(growth("container_cpu_cfs_periods_total", "cpuburn"), 58.0);
    assert_eq!(growth("container_cpu_cfs_throttled_periods_total", "cpuburn"), 58.0);
    assert_eq!(
        [&before, &after].map(|scrape| scrape.value(r#"container_oom_events_total{id="/memhog"}"#)),
        [2.0, 5.0]
    );
    assert_near(
        growth("container_fs_writes_bytes_total", "diskio") / seconds("diskio"),
        3.8e6,
        0.01,
    );
}

#[test]
fn the_classic_dialect_has_the_fields_of_mesos_own_example() {
    let Some(data) = needs::upstream_data() else { return };
    let example: Value =
        serde_json::from_slice(&fs::read(data.join("mesos/statistics-example.json")).unwrap())
            .unwrap();
    let ours: Value = serde_json::from_str(&once(&[
        "--root",
        &crate::support::tree::fixture("hybrid"),
        "--route",
        "/monitor/statistics.json",
    ]))
    .unwrap();
    let shape = |object: &Value| {
        object
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| (key.clone(), value.is_f64(), value.is_u64()))
            .collect::<Vec<_>>()
    };
    assert_eq!(shape(&ours[0]), shape(&example[0]));
    assert_eq!(shape(&ours[0]["statistics"]), shape(&example[0]["statistics"]));
}
