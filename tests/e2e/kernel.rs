//! This machine's own cgroups, without Docker.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::support::binary::{BINARY, Daemon, Running};
use crate::support::docker::is_v1;
use crate::support::tree::Tree;
use crate::support::{eventually, needs, unique_name};

const NOBODY: u32 = 65534;

/// A cgroup of the test's own, in the hierarchy of the `cpu` controller.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new(path: &str) -> Cgroup {
        let directory =
            PathBuf::from(if is_v1("cpu") { "/sys/fs/cgroup/cpu" } else { "/sys/fs/cgroup" })
                .join(path);
        fs::create_dir(&directory).unwrap();
        Cgroup(directory)
    }

    fn run(&self, command: &mut Command) -> Running {
        let process = Running(command.spawn().unwrap());
        fs::write(self.0.join("cgroup.procs"), process.0.id().to_string()).unwrap();
        process
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        eventually("the cgroup is empty", || fs::remove_dir(&self.0).ok());
    }
}

#[test]
fn with_no_docker_and_no_root_it_shows_this_machines_cgroups() {
    // A copy, since the checkout may be closed to other users.
    let home = Tree::empty();
    fs::set_permissions(home.root(), fs::Permissions::from_mode(0o777)).unwrap();
    crate::support::stdout_of(Command::new("cp").arg(BINARY).arg(home.root()));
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
    let name = unique_name();
    let parent = Cgroup::new(&name);
    let daemon = Daemon::start(&["--set", &format!("mesos-stats.cgroups_root={name}")]);
    let descriptors_in = |cgroup: &str| {
        let targets = fs::read_dir(format!("/proc/{}/fd", daemon.pid()))
            .unwrap()
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        targets.filter(|target| target.to_string_lossy().contains(cgroup)).count()
    };
    if !is_v1("cpu") {
        fs::write(parent.0.join("cgroup.subtree_control"), "+cpu").unwrap();
    }
    let path = format!("{name}/task");
    let processes = format!("container_processes{{id=\"/{path}\"}}");
    {
        let task = Cgroup::new(&path);
        assert_eq!(daemon.fresh_scrape().value(&processes), 0.0);
        let _executor = task.run(
            Command::new("sleep")
                .arg("600")
                .env("MESOS_FRAMEWORK_ID", "f")
                .env("MESOS_EXECUTOR_ID", "e"),
        );
        assert_eq!(daemon.fresh_scrape().value(&processes), 1.0);

        let (file, quota) = if is_v1("cpu") {
            ("cpu.cfs_quota_us", "150000")
        } else {
            ("cpu.max", "150000 100000")
        };
        fs::write(task.0.join(file), quota).unwrap();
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
fn cgroups_that_vanish_during_a_read_are_no_error() {
    if !needs::root() {
        return;
    }
    let name = unique_name();
    let _parent = Cgroup::new(&name);
    let daemon = Daemon::start(&["--interval", "5ms"]);
    let start = daemon.scrape().value("gaugelet_collections_total");
    let scrape = std::thread::scope(|scope| {
        let scraping = scope.spawn(|| {
            daemon.scrape_until("it has collected often", |scrape| {
                scrape.value("gaugelet_collections_total") > start + 200.0
            })
        });
        while !scraping.is_finished() {
            drop((0..10).map(|index| Cgroup::new(&format!("{name}/{index}"))).collect::<Vec<_>>());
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
