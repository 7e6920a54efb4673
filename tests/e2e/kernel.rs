//! This machine's own cgroups, without Docker.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::binary::{BINARY, Daemon, Running, gaugelet};
use crate::support::cgroups::{Cgroup, by_version, is_pure_v2, read};
use crate::support::jobs::{BURN, NOBODY};
use crate::support::tree::Tree;
use crate::support::{assert_near, eventually, needs, state_of, stdout_of, wait_for_exec};

#[test]
fn with_no_docker_and_no_root_it_shows_this_machines_cgroups() {
    // A copy, since the checkout may be closed to other users.
    let home = Tree::empty();
    fs::set_permissions(home.root(), fs::Permissions::from_mode(0o777)).unwrap();
    stdout_of(Command::new("cp").arg(BINARY).arg(home.root()));
    let mut command = Command::new(home.path("gaugelet"));
    command.args(["serve", "--listen", "127.0.0.1:0"]).env_clear().env("HOME", home.root());
    command.env("DOCKER_HOST", format!("unix://{}/docker.sock", home.root()));
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let daemon = Daemon::spawn(command);
    let scrape = daemon.scrape_until("it has tried Docker again", |scrape| {
        scrape.value(r#"gaugelet_source_errors_total{source="docker"}"#) >= 2.0
    });

    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = memberships
        .lines()
        .find(|line| line.contains(":memory:"))
        .or(memberships.lines().last())
        .unwrap();
    assert!(
        scrape.value(&format!(
            "container_memory_usage_bytes{{id=\"{}\"}}",
            own.splitn(3, ':').last().unwrap()
        )) > 0.0
    );
    assert!(scrape.value(r#"container_cpu_usage_seconds_total{id="/"}"#) > 0.0);
    assert!(!scrape.select(r#"container_network_receive_bytes_total{id="/"}"#).is_empty());
    assert_eq!(scrape.value(r#"gaugelet_source_up{source="docker"}"#), 0.0);
    let log = daemon.log();
    assert_eq!(log.lines().filter(|line| line.contains("Docker")).count(), 1, "{log}");
}

#[test]
fn real_cgroups_come_and_go_and_leave_no_descriptor_behind() {
    if !needs::root() {
        return;
    }
    let parent = Cgroup::new();
    let name = &parent.path[1..];
    let daemon = Daemon::start(&["--set", &format!("mesos-stats.cgroups_root={name}")]);
    let descriptors_in = |cgroup: &str| {
        let targets = fs::read_dir(format!("/proc/{}/fd", daemon.pid()))
            .unwrap()
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        targets.filter(|target| target.to_string_lossy().contains(cgroup)).count()
    };
    let path = format!("{name}/task");
    let processes = format!("container_processes{{id=\"/{path}\"}}");
    {
        let task = parent.child("task");
        assert_eq!(daemon.fresh_scrape().value(&processes), 0.0);
        let ids = [("MESOS_FRAMEWORK_ID", "f"), ("MESOS_EXECUTOR_ID", "e")];
        let executor = Running(task.command(&["sleep", "600"]).envs(ids).spawn().unwrap());
        wait_for_exec(executor.0.id(), "sleep");
        assert_eq!(daemon.fresh_scrape().value(&processes), 1.0);

        let (file, quota) =
            by_version((("cpu.cfs_quota_us", "150000"), ("cpu.max", "150000 100000")));
        task.write(file, quota);
        assert_eq!(daemon.fresh_scrape().value(r#"mesos_cpus_limit{container_id="task"}"#), 1.5);
        daemon.scrape_until("it has the executor's ids", |scrape| {
            scrape
                .get(r#"mesos_cpus_limit{framework_id="f",executor_id="e",container_id="task"}"#)
                .is_some()
        });
        assert!(descriptors_in(&path) > 0);
    }
    assert_eq!(daemon.fresh_scrape().get(&processes), None);
    assert_eq!(descriptors_in(&path), 0);
}

#[test]
fn containers_and_mesos_stats_agree_with_the_kernel_on_a_throttled_task() {
    if !needs::root() {
        return;
    }
    let (parent, files) = (Cgroup::new(), Tree::empty());
    let task = parent.child("task");
    stdout_of(&mut gaugelet(&[
        "limit", &task.path, "--cpus", "0.2", "--memory", "128M", "--force",
    ]));
    let script = format!(
        "dd if=/dev/zero of=file bs=1M count=16 conv=fsync status=none; {{ (ulimit -t 1; {BURN}); }} 2>/dev/null; kill -STOP $$"
    );
    let process =
        Running(task.command(&["sh", "-c", &script]).current_dir(files.root()).spawn().unwrap());
    eventually("it stands still", || (state_of(process.0.id()) == Some('T')).then_some(()));
    let root = format!("mesos-stats.cgroups_root={}", &parent.path[1..]);
    let daemon =
        Daemon::start(&["--plugin", "containers", "--plugin", "mesos-stats", "--set", &root]);
    let (scrape, statistics) =
        (daemon.scrape(), daemon.json("/monitor/statistics?container_id=task"));

    let kernel = |v1: (&str, &str, f64), v2| {
        let (file, key, per) = by_version((v1, v2));
        let text = read(&task.path, file);
        text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse::<f64>().ok()).unwrap()
            / per
    };
    for (family, field, expected) in [
        (
            "cpu_user_seconds_total",
            "cpus_user_time_secs",
            kernel(("cpuacct.stat", "user", 100.0), ("cpu.stat", "user_usec", 1e6)),
        ),
        (
            "cpu_cfs_throttled_periods_total",
            "cpus_nr_throttled",
            kernel(("cpu.stat", "nr_throttled", 1.0), ("cpu.stat", "nr_throttled", 1.0)),
        ),
        (
            "memory_usage_bytes",
            "mem_rss_bytes",
            kernel(("memory.usage_in_bytes", "", 1.0), ("memory.current", "", 1.0)),
        ),
        ("spec_memory_limit_bytes", "mem_limit_bytes", 134_217_728.0),
    ] {
        assert!(expected > 0.0, "{family}");
        assert_near(
            scrape.value(&format!("container_{family}{{id=\"{}\"}}", task.path)),
            expected,
            0.03,
        );
        assert_near(statistics[0]["statistics"][field].as_f64().unwrap(), expected, 0.03);
    }
    assert_eq!(statistics[0]["statistics"]["cpus_limit"], 0.2);
    if is_pure_v2() {
        let series =
            |family: &str| scrape.value(&format!("container_{family}{{id=\"{}\"}}", task.path));
        assert_near(series("fs_writes_bytes_total"), 16_777_216.0, 0.02);
        assert!(series("pressure_cpu_waiting_seconds_total") > 0.0);
    }
}

#[test]
fn cgroups_that_vanish_during_a_read_are_no_error() {
    if !needs::root() {
        return;
    }
    let parent = Cgroup::new();
    let daemon = Daemon::start(&["--interval", "5ms"]);
    let start = daemon.scrape().value("gaugelet_collections_total");
    let scrape = std::thread::scope(|scope| {
        let scraping = scope.spawn(|| {
            daemon.scrape_until("it has collected often", |scrape| {
                scrape.value("gaugelet_collections_total") > start + 100.0
            })
        });
        while !scraping.is_finished() {
            drop((0..10).map(|index| parent.child(&index.to_string())).collect::<Vec<_>>());
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        scraping.join().unwrap()
    });
    assert_eq!(
        scrape.value(r#"gaugelet_source_errors_total{source="cgroup"}"#),
        0.0,
        "{}",
        daemon.log()
    );
    assert!(
        scrape.select("gaugelet_plugin_errors_total").iter().all(|series| series.value == 0.0),
        "{}",
        daemon.log()
    );
    assert!(
        scrape
            .select("gaugelet_plugin_dropped_series_total")
            .iter()
            .all(|series| series.value == 0.0),
        "{}",
        daemon.log()
    );
}
