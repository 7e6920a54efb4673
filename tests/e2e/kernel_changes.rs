//! Cgroups are watched and not walked, and limits are remembered. Every change still shows in the next collection.

use std::collections::BTreeMap;
use std::fs;

use crate::support::binary::{Daemon, collecting};
use crate::support::cgroups::{Cgroup, file_of, is_pure_v2};
use crate::support::scrape::Scrape;
use crate::support::{eventually, in_namespaces, needs};

const ONLY: [&str; 2] = ["--plugin", "containers"];

/// Each cgroup beneath, with its limit on threads.
fn limits(scrape: &Scrape, parent: &Cgroup) -> BTreeMap<String, f64> {
    let all = scrape.select("container_threads_max").into_iter();
    let beneath =
        all.filter(|series| series.labels["id"].starts_with(&format!("{}/", parent.path)));
    beneath.map(|series| (series.labels["id"].clone(), series.value)).collect()
}

fn watches_of(daemon: &Daemon) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", daemon.pid())).unwrap().flatten();
    descriptors
        .map(|entry| {
            fs::read_to_string(entry.path()).unwrap_or_default().matches("inotify wd:").count()
        })
        .sum()
}

#[test]
fn seeded_changes_each_show_in_the_next_scrape_with_watches_and_with_too_few() {
    if !needs::root() {
        return;
    }
    let parent = Cgroup::new();
    let standing: Vec<_> =
        (0..3).map(|number| parent.child(&format!("standing-{number}"))).collect();
    let serve = collecting(&["serve", "--listen", "127.0.0.1:0"], &ONLY);
    let starved = Daemon::spawn(in_namespaces(
        &["--map-root-user"],
        "echo 3 >/proc/sys/user/max_inotify_watches",
        &serve,
    ));
    let watching = Daemon::spawn(serve);
    let mut expected: BTreeMap<_, _> =
        standing.iter().map(|cgroup| (cgroup.path.clone(), 0.0)).collect();
    let (mut random, mut live) = (fastrand::Rng::with_seed(7), Vec::<Cgroup>::new());
    for _ in 0..10 {
        for _ in 0..5 {
            let (above, name) = (
                random.choice(standing.iter().chain(&live).collect::<Vec<_>>()).unwrap(),
                random.usize(..2).to_string(),
            );
            let path = format!("{}/{name}", above.path);
            let limit = random.u16(1..);
            if expected.contains_key(&path) && random.bool() {
                fs::write(file_of(&path, "pids.max"), limit.to_string()).unwrap();
                expected.insert(path, limit.into());
                continue;
            }
            // Whatever was there goes, with all beneath it, and a new one takes its path.
            let above = Cgroup::at(&above.path);
            live.retain(|cgroup| !cgroup.path.starts_with(&path));
            expected.retain(|other, _| !other.starts_with(&path));
            live.push(above.child(&name));
            expected.insert(path, 0.0);
        }
        let (cgroup, limit) = (random.choice(&standing).unwrap(), random.u16(1..));
        cgroup.write("pids.max", &limit.to_string());
        expected.insert(cgroup.path.clone(), limit.into());
        assert_eq!(limits(&watching.fresh_scrape(), &parent), expected);
        assert_eq!(limits(&starved.scrape(), &parent), expected);
    }
    assert!(watches_of(&watching) > expected.len() && watches_of(&starved) <= 3);
    starved.wait_for_log("fs.inotify.max_user_watches is too low", 1);
}

#[test]
fn a_change_is_not_lost_when_the_queue_of_events_overflows() {
    if !needs::root() {
        return;
    }
    let parent = Cgroup::new();
    let [one, other, quiet] = ["one", "other", "quiet"].map(|name| parent.child(name));
    let daemon = Daemon::start(&ONLY);
    assert_eq!(limits(&daemon.fresh_scrape(), &parent)[&quiet.path], 0.0);
    daemon.signal(rustix::process::Signal::STOP);
    let room: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    // In turns, since the kernel folds an event into one just like it.
    [&one, &other].iter().cycle().take(room + 2).for_each(|cgroup| cgroup.write("pids.max", "5"));
    quiet.write("pids.max", "7");
    let late = parent.child("late");
    daemon.signal(rustix::process::Signal::CONT);
    let seen = limits(&daemon.fresh_scrape(), &parent);
    assert_eq!((seen[&quiet.path], seen[&late.path]), (7.0, 0.0));
}

#[test]
fn on_v2_a_controller_that_is_switched_off_and_on_takes_its_limits_along() {
    if !needs::root() || !needs::optional(is_pure_v2(), "cgroup v2's controllers") {
        return;
    }
    let parent = Cgroup::new();
    let child = parent.child("child");
    child.write("pids.max", "5");
    let daemon = Daemon::start(&ONLY);
    for (change, limit) in [("+pids", Some(5.0)), ("-pids", None), ("+pids", Some(0.0))] {
        parent.write("cgroup.subtree_control", change);
        assert_eq!(
            limits(&daemon.fresh_scrape(), &parent).get(&child.path).copied(),
            limit,
            "{change}"
        );
    }
}

#[test]
fn with_nobody_scraping_it_still_lets_go_of_a_cgroup_that_has_ended() {
    if !needs::root() {
        return;
    }
    let parent = Cgroup::new();
    let child = parent.child("child");
    let (daemon, path) =
        (Daemon::start(&[&ONLY[..], &["--no-history"]].concat()), child.path.clone());
    let holds = || {
        let targets = fs::read_dir(format!("/proc/{}/fd", daemon.pid()))
            .unwrap()
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        targets.into_iter().any(|target| target.to_string_lossy().contains(&path))
    };
    daemon.fresh_scrape();
    assert!(holds());
    drop(child);
    eventually("its files are closed", || (!holds()).then_some(()));
}
