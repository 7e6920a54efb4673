//! Faults that take real cgroups, on each cgroup version.

use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::support::binary::{Daemon, collecting};
use crate::support::cgroups::{Cgroup, is_pure_v2};
use crate::support::guests::PROBE;
use crate::support::jobs::ran;
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{assert_near, eventually, in_namespaces, needs, stdout_of};

fn children_seen(scrape: &Scrape, parent: &Cgroup) -> usize {
    let all = scrape.select("container_memory_usage_bytes");
    all.iter()
        .filter(|series| series.labels["id"].starts_with(&format!("{}/", parent.path)))
        .count()
}

#[test]
fn every_cgroup_is_read_with_few_descriptors_and_after_the_limit_falls() {
    if !needs::root() {
        return;
    }
    let parent = Cgroup::new();
    let _children: Vec<_> = (0..30).map(|number| parent.child(&number.to_string())).collect();
    let serve = collecting(&["serve", "--listen", "127.0.0.1:0"], &["--interval", "1s"]);
    let few = Daemon::spawn(in_namespaces(&[], "ulimit -n 64", &serve));
    assert_eq!(children_seen(&few.fresh_scrape(), &parent), 30);
    drop(few);

    let daemon = Daemon::spawn(serve);
    daemon.fresh_scrape();
    let limit = Rlimit { current: Some(64), maximum: Some(64) };
    prlimit(Pid::from_raw(daemon.pid() as i32), Resource::Nofile, limit).unwrap();
    // The limit bounds a descriptor's number. These use up any that is still free below it.
    let _more: Vec<_> = (30..60).map(|number| parent.child(&number.to_string())).collect();
    daemon.scrape_until("it recovers", |scrape| children_seen(scrape, &parent) == 60);
    daemon.wait_for_log("the limit on open files is used up", 1);
}

#[test]
fn on_v2_an_oom_kill_is_counted_though_its_cgroup_goes_before_the_next_scrape() {
    if !needs::root() || !needs::optional(is_pure_v2(), "cgroup v2's memory controller") {
        return;
    }
    let parent = Cgroup::new();
    // With no timer, no collection can read the count before the cgroup goes.
    let daemon = Daemon::start(&["--plugin", "containers", "--interval", "1h"]);
    // The daemon's watcher races with the removal, and nothing shows when it has read the count.
    // So a lost race is run again with a longer head start. With no watcher, every race is lost.
    for head_start in [250, 1000, 4000, 16_000].map(Duration::from_millis) {
        let unit = parent.child(&format!("hog-{}.service", head_start.as_millis()));
        unit.write("memory.max", "16M");
        unit.forbid_swap();
        let kills = format!("container_oom_events_total{{id=\"{}\"}}", unit.path);
        assert_eq!(daemon.fresh_scrape().value(&kills), 0.0);
        let hog = ran(&mut unit.command(&["dd", "if=/dev/zero", "of=/dev/null", "bs=100M"]));
        assert_eq!(hog.status, Some(128 + 9));
        std::thread::sleep(head_start);
        drop(unit);
        let counted = daemon.fresh_scrape().get(&kills).unwrap_or(0.0);
        if counted != 0.0 {
            assert_eq!(counted, 1.0);
            return;
        }
    }
    panic!("no kill was counted:\n{}", daemon.log());
}

#[test]
fn on_v2_the_kill_of_a_whole_cgroup_is_one_event_there_and_above() {
    if !needs::root() || !needs::optional(is_pure_v2(), "cgroup v2's memory controller") {
        return;
    }
    let parent = Cgroup::new();
    let unit = parent.child("group.service");
    unit.write("memory.max", "16M");
    unit.write("memory.oom.group", "1");
    unit.forbid_swap();
    let events = |scrape: &Scrape| {
        [&unit.path, &parent.path, "/"]
            .map(|path| scrape.value(&format!("container_oom_events_total{{id=\"{path}\"}}")))
    };
    let daemon = Daemon::start(&["--plugin", "containers"]);
    let [_, _, of_machine] = events(&daemon.fresh_scrape());
    let script = "sleep 600 & sleep 600 & sleep 600 & dd if=/dev/zero of=/dev/null bs=100M";
    assert_eq!(ran(&mut unit.command(&["sh", "-c", script])).status, Some(128 + 9));
    let [own, above, of_machine_after] = events(&daemon.fresh_scrape());
    assert_eq!([own, above], [1.0, 1.0]);
    // Other tests have kills too.
    assert!(of_machine_after > of_machine);
}

#[test]
fn on_v2_only_kills_since_the_start_are_events_and_a_group_is_one() {
    if !needs::root() || !needs::optional(is_pure_v2(), "cgroup v2's memory controller") {
        return;
    }
    let parent = Cgroup::new();
    let [old, group] = ["old.service", "group.service"].map(|name| parent.child(name));
    let run_hog = |unit: &Cgroup, before: &str| {
        unit.write("memory.max", "16M");
        unit.forbid_swap();
        let script = format!("{before} exec dd if=/dev/zero of=/dev/null bs=100M");
        assert_eq!(ran(&mut unit.command(&["sh", "-c", &script])).status, Some(128 + 9));
    };
    run_hog(&old, "");
    let daemon = Daemon::start(&["--plugin", &PROBE]);
    daemon.fresh_scrape();
    let events_until = |last: &str| {
        eventually(last, || {
            daemon.fresh_scrape();
            let text = daemon.get("/probe");
            let lines = text.lines().filter(|line| line.starts_with("oom "));
            let own = lines.filter_map(|line| Some(line.split_once(&parent.path)?.1.to_owned()));
            let told: Vec<_> = own.filter(|line| line.contains(" oom.kills=")).collect();
            told.iter().any(|line| line.starts_with(last)).then_some(told)
        })
    };
    group.write("memory.oom.group", "1");
    run_hog(&group, "sleep 600 & sleep 600 &");
    assert_eq!(events_until("/group"), ["/group.service oom.kills=1"]);
    run_hog(&old, "");
    assert_eq!(events_until("/old")[1..], ["/old.service oom.kills=2"]);
}

#[test]
fn from_a_private_cgroup_namespace_a_neighbours_process_is_joined_to_its_cgroup() {
    if !needs::root() {
        return;
    }
    let parent = Cgroup::new();
    let (own, other) = (parent.child("own"), parent.child("other"));
    let process = other.occupy();
    let binary = crate::support::binary::BINARY;
    let flags = "once --count 1 --format text --docker none --cri none --nvml none --plugin";
    let mut command = own.command(&["unshare", "--cgroup", binary]);
    let told = stdout_of(command.args(flags.split(' ')).args([
        &PROBE,
        "--set",
        "probe.readings=text process:list name",
    ]));
    assert!(
        told.contains(&format!("{} process:list name [{}] ", other.path, process.0.id())),
        "{told}"
    );
}

#[test]
#[ignore = "it steps the whole machine's clock, so it runs alone in the guest"]
fn a_clock_step_changes_no_interval_and_stops_no_timer() {
    if !needs::optional(needs::is_in_guest(), "the guest") {
        return;
    }
    let parent = Cgroup::new();
    let container = parent.child(&"c".repeat(64));
    let _process = container.occupy();
    let daemon =
        Daemon::start(&["--interval", "2s", "--plugin", "containers", "--plugin", "crunchstat"]);
    let seen = format!("container_last_seen{{id=\"{}\"}}", container.path);
    let mut before = daemon.scrape_until("it has a delta", |scrape| {
        scrape.get("crunchstat_interval_seconds").is_some()
    });
    for (step, seconds) in [("-1 day", -86_400.0), ("+2 days", 172_800.0)] {
        stdout_of(Command::new("date").args(["--set", step]));
        let mut intervals = vec![before.value("crunchstat_interval_seconds")];
        while intervals.len() < 3 {
            let last = intervals.last().copied();
            let scrape = daemon.scrape_until("the timer ticks", |scrape| {
                scrape.get("crunchstat_interval_seconds") != last
            });
            intervals.push(scrape.value("crunchstat_interval_seconds"));
        }
        assert!(intervals.iter().all(|seconds| (0.0..60.0).contains(seconds)), "{intervals:?}");
        let after = daemon.fresh_scrape();
        assert_near(after.value(&seen) - before.value(&seen), seconds, 0.01);
        before = after;
    }
}

#[test]
fn the_files_that_only_a_removed_plugin_read_are_closed() {
    if !needs::root() {
        return;
    }
    let cgroup = Cgroup::new();
    let tree = Tree::empty();
    let others = ["mesos-stats", "pai", "crunchstat"];
    let entries = others.map(|name| format!("plugins.{name}.enabled = false\n")).concat();
    // The history and the reports would go on reading the files.
    let entries = entries + "history = false\nplugins.report.enabled = false\n";
    let daemon = Daemon::start(&["--config", &tree.write("config.toml", &entries)]);
    let open_files = || {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap();
        let targets = descriptors.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok());
        targets
            // The watch for its ending stays.
            .filter(|file| !file.ends_with("cgroup.events"))
            .filter(|file| file.parent().is_some_and(|own| own.ends_with(&cgroup.path[1..])))
            .count()
    };
    daemon.scrape_until("files are kept open", |_| open_files() > 0);

    tree.write("config.toml", entries + "plugins.containers.enabled = false\n");
    daemon.signal(Signal::HUP);
    eventually("they are closed", || (open_files() == 0).then_some(()));
}
