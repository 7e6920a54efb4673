//! The `crunchstat` plugin's lines and metrics.

use std::fs::{self, File};
use std::process::Command;

use serde_json::Value;

use crate::support::binary::{Daemon, Running, gaugelet};
use crate::support::cgroups::Cgroup;
use crate::support::jobs::{Ran, Reports, detached_burner, ran};
use crate::support::tree::Tree;
use crate::support::{assert_has_lines, assert_near, eventually, in_namespaces, needs, repository};

const CURRENT: [&str; 2] = ["--set", "crunchstat.dialect=current"];

fn first_sample(root: &str, flags: &[&str]) -> Ran {
    ran(gaugelet(&["run", "--root", root, "--count", "1"]).args(flags)).expect(0, "")
}

fn statistics(stderr: &str) -> Vec<&str> {
    let lines = stderr.lines().filter_map(|line| line.strip_prefix("crunchstat: "));
    lines.filter(|line| !line.starts_with("notice: ") && !line.starts_with("warning: ")).collect()
}

#[test]
fn arvados_trees_give_the_lines_that_upstreams_rules_do() {
    let Some(data) = needs::upstream_data() else { return };
    let derived = fs::read_to_string(data.join("arvados/derived-first-sample.txt")).unwrap();
    let sections: Vec<_> = derived.split("# ").skip(1).collect();
    assert_eq!(sections.len(), 6);
    for section in sections {
        let (heading, expected) = section.split_once('\n').unwrap();
        let (name, pid) = heading.split_once(" pid ").unwrap();
        let root = data.join("arvados/testdata").join(name);
        let said = first_sample(root.to_str().unwrap(), &[&CURRENT[..], &["--pid", pid]].concat());
        assert_eq!(
            statistics(&said.stderr),
            expected.lines().collect::<Vec<_>>(),
            "{name}:\n{}",
            said.stderr
        );
    }
}

#[test]
fn arvados_thresholds_and_maximum_are_those_of_upstreams_test() {
    let Some(data) = needs::upstream_data() else { return };
    let flags = [
        "--pid",
        "1115883",
        "--set",
        "crunchstat.memory_limit=18887270400",
        "--set",
        "crunchstat.thresholds=45,55,60,75,99",
    ];
    let said = first_sample(
        data.join("arvados/testdata/debian12").to_str().unwrap(),
        &[&CURRENT[..], &flags].concat(),
    );
    let warnings: Vec<_> =
        said.stderr.lines().filter(|line| line.contains("using over")).map(str::trim).collect();
    assert_eq!(
        warnings,
        [45, 55, 60].map(|percent| format!(
            "Container using over {percent}% of memory (rss 12591513600/18887270400 bytes)"
        ))
    );
    assert_has_lines(
        &said.stderr,
        &["  Maximum container memory rss usage was 66%, 12591513600/18887270400 bytes"],
    );
}

#[test]
fn the_real_crunchstat_summary_reads_our_lines_and_comes_to_our_totals() {
    let Some(python) = needs::client("arvados/bin/python").filter(|_| needs::root()) else {
        return;
    };
    let (top, reports) = (Cgroup::new(), Reports::new());
    let script = format!("dd if=/dev/zero bs=30M count=1 2>/dev/null | ({})", detached_burner(1));
    // All of stderr, with the notices and the summary in it.
    let flags = [
        "--set",
        "crunchstat.timestamp=true",
        "--interval",
        "200ms",
        "--summary",
        &reports.summary,
    ];
    let said =
        ran(&mut top.gaugelet(&[&["run"], &CURRENT[..], &flags, &["sh", "-c", &script]].concat()))
            .expect(0, "Total CPU usage");
    let log = said.stderr;
    fs::write(&reports.lines, &log).unwrap();

    let script = repository().join("tests/rigs/summarize_crunchstat.py");
    let read = ran(Command::new(python).arg(script).stdin(File::open(&reports.lines).unwrap()));
    assert_eq!((read.status, read.stderr.as_str()), (Some(0), ""), "{log}");
    let theirs: Value = serde_json::from_str(&read.stdout).unwrap();
    for (their_key, our_key) in [("user", "cpu_user_seconds"), ("sys", "cpu_system_seconds")] {
        assert!(
            (theirs["totals"]["cpu"][their_key].as_f64().unwrap() - reports.figure(our_key)).abs()
                < 0.0001,
            "{theirs}\n{log}"
        );
    }
    assert_near(theirs["totals"]["cpu"]["user+sys"].as_f64().unwrap(), 1.0, 0.15);
    let our_peak = log.split_once("memory rss usage was ").unwrap().1.split(' ').next().unwrap();
    assert_near(theirs["maxima"]["mem"]["rss"].as_f64().unwrap(), our_peak.parse().unwrap(), 0.05);
    assert!(theirs["maxima"]["statfs"]["total"].as_f64() > Some(0.0), "{theirs}");
}

#[test]
fn a_job_is_not_charged_the_traffic_of_a_network_that_it_shares() {
    if !needs::root() {
        return;
    }
    let add_interface = "ip link add eth0 type veth peer name eth1";
    let top = Cgroup::new();
    let flags =
        [&["run", "--plugin", "crunchstat", "--plugin", "containers"], &CURRENT[..]].concat();
    // A slow first sample is not waited for, and it must still find the job's process.
    let job = || top.gaugelet(&[&flags[..], &["sleep", "2"]].concat());
    let watched = Cgroup::new();
    let _member = watched.occupy();
    let watcher = gaugelet(&[&flags[..], &["--count", "1", "--cgroup", &watched.path]].concat());
    for (mut command, notice) in [
        (job(), "its traffic is unknown"),
        (watcher, "its traffic is unknown"),
        (in_namespaces(&["--net"], add_interface, &job()), "crunchstat: cpu"),
    ] {
        let said = ran(&mut command).expect(0, notice).stderr;
        for traffic in ["crunchstat: net:", "Total network", "container_network_"] {
            assert!(!said.contains(traffic), "{said}");
        }
    }

    let reports = Reports::new();
    let script = format!(
        "exec unshare --net sh -ec '{add_interface}; timeout 60 sh -c \"until grep -q net:eth0 {}; do sleep 0.05; done\"'",
        reports.lines
    );
    let flags = [&CURRENT[..], &["--interval", "50ms"]].concat();
    ran(&mut top.gaugelet(&reports.run(&flags, &script))).expect(0, "Total network I/O on eth0");
}

#[test]
fn growth_from_zero_is_a_delta_and_a_reset_is_none() {
    let io = |written: u32| format!("8:16 rbytes=0 wbytes={written}\n8:0 rbytes=5 wbytes=5\n");
    for (dialect, category, grown, after_reset) in [
        ("classic", "blkio.io_service_bytes 8:16 write ", vec![vec![4096.0], vec![100.0]], 0),
        ("current", "blkio:8:16 ", vec![vec![4096.0, 4096.0], vec![110.0, 100.0]], 1),
    ] {
        let (tree, reports) =
            (Tree::v2(&[("job/io.stat", &io(0)), ("job/cgroup.procs", "")]), Reports::new());
        let setting = format!("crunchstat.dialect={dialect}");
        let flags = [
            "run",
            "--quiet",
            "--root",
            tree.root(),
            "--cgroup",
            "/job",
            "--interval",
            "20ms",
            "--set",
            &setting,
            "--output",
            &reports.lines,
        ];
        let _watcher = Running(gaugelet(&flags).spawn().unwrap());
        for written in [0, 4096, 10, 110] {
            tree.cgroup_files(&[("job/io.stat", &io(written))]);
            let seen = reports.numbers(category).len();
            eventually("it has been read", || {
                (reports.numbers(category).len() >= seen + 3).then_some(())
            });
        }
        let lines = reports.numbers(category);
        // A `current` line is: written, read, seconds, and the growth of each.
        let growths = lines.iter().filter_map(|line| match line[..] {
            [growth] if growth != 0.0 => Some(vec![growth]),
            [total, _, _, growth, _] if growth != 0.0 => Some(vec![total, growth]),
            _ => None,
        });
        assert_eq!(growths.collect::<Vec<_>>(), grown, "{dialect}");
        assert_eq!(lines.iter().filter(|line| line[..] == [10.0, 0.0]).count(), after_reset);
    }
}

#[test]
fn an_empty_file_is_its_own_an_absent_one_its_parents_and_a_missing_one_no_zero() {
    let tree = Tree::v2(&[
        ("slice/io.stat", "8:0 rbytes=9 wbytes=9\n"),
        ("slice/memory.current", "4096\n"),
        ("slice/job/io.stat", ""),
        ("slice/job/cgroup.procs", ""),
    ]);
    let said = first_sample(tree.root(), &[&CURRENT[..], &["--cgroup", "/slice/job"]].concat());
    assert_eq!(statistics(&said.stderr), ["mem 4096 rss"]);
    assert_has_lines(
        &said.stderr,
        &[
            "crunchstat: notice: reading stats from /sys/fs/cgroup/slice/memory.current, which counts other workloads too",
            "crunchstat: warning: no CPU statistics can be read, so their lines are left out",
            "  CPU          not measured",
        ],
    );
}

#[test]
fn under_serve_each_container_has_deltas_and_its_totals_are_logged_at_its_end() {
    let cgroup = format!("docker/{}", "c".repeat(64));
    let cpu = |user: u32| format!("usage_usec 0\nuser_usec {user}\nsystem_usec 0\n");
    let tree = Tree::v2(&[("session/cpu.stat", &cpu(0))]);
    tree.add_cgroup(
        &cgroup,
        &[("cpu.stat", &cpu(0)), ("memory.stat", "anon 950\n"), ("memory.max", "1000\n")],
    );
    let daemon =
        Daemon::start(&["--root", tree.root(), "--plugin", "crunchstat", "--interval", "1s"]);
    let delta = format!("crunchstat_cpu_user_delta_seconds{{id=\"/{cgroup}\"}}");
    let scrape =
        daemon.scrape_until("an interval has passed", |scrape| scrape.get(&delta) == Some(0.0));
    assert_eq!(scrape.value("crunchstat_memory_rss_bytes"), 950.0);
    assert_eq!(scrape.get("crunchstat_blkio_read_delta_bytes"), None);

    tree.cgroup_files(&[(&format!("{cgroup}/cpu.stat"), &cpu(750_000))]);
    daemon.scrape_until("the growth shows", |scrape| scrape.get(&delta) == Some(0.75));
    tree.remove_cgroup(&cgroup);
    daemon.scrape_until("it is gone", |scrape| scrape.get(&delta).is_none());
    let log = eventually("its totals are logged", || {
        Some(daemon.log()).filter(|log| log.contains("Total CPU usage was 0.750000 user"))
    });
    assert!(log.contains("rss usage was 95%, 950/1000 bytes"), "{log}");
    assert_eq!(
        ["90%", "95%", "99%"].map(|percent| log.matches(&format!("over {percent}")).count()),
        [1, 1, 0]
    );
}
