//! A workload is read the moment that it empties, and a reading that may not be final says so.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::process::Signal;

use crate::support::binary::{Daemon, collecting};
use crate::support::cgroups::{Cgroup, by_version, cpu_seconds, file_of, is_pure_v2};
use crate::support::docker::{Image, docker, engine_url};
use crate::support::guests::PROBE;
use crate::support::tree::Tree;
use crate::support::{assert_near, in_namespaces, state_of};
use crate::support::{eventually, needs, stdout_of, unique_name};

const BURN: &str = "i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done";
/// How long an empty cgroup stays. A loaded machine may need longer, so the tests that count on it try again.
const LINGER: Duration = Duration::from_millis(500);
const INTERFACES: &str = "network:interfaces tx_packets";

/// What the probe was told of one workload: its attributes, and its readings by table and key.
type Told = BTreeMap<String, String>;

fn cpu_reading() -> &'static str {
    by_version(("cgroup1.cpuacct:cpuacct.usage", "cgroup2:cpu.stat usage_usec"))
}

/// The kernel's count, in the unit of `cpu_reading`.
fn cpu_of(cgroup: &Cgroup) -> f64 {
    cpu_seconds(&cgroup.path) * by_version((1e9, 1e6))
}

/// A daemon whose timer does not come again, so that only `told` makes it collect.
fn serve(arguments: &[&str]) -> Command {
    let readings = format!("probe.readings=['u64 {}', 'u64 {INTERFACES}']", cpu_reading());
    let own = ["--interval", "1h", "--plugin", &PROBE, "--set", &readings];
    collecting(&["serve", "--listen", "127.0.0.1:0"], &[&own, arguments].concat())
}

/// The workloads at or beneath `path` of which the probe has had this event, oldest first.
fn told(daemon: &Daemon, event: &str, path: &str) -> Vec<Told> {
    daemon.scrape();
    let mut workloads = BTreeMap::<u64, Told>::new();
    for line in daemon.get("/probe").lines() {
        let [kind, id, own_path, rest] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            continue;
        };
        if kind == event && format!("{own_path}/").starts_with(&format!("{path}/")) {
            let (key, value) = rest.split_once('=').or(rest.rsplit_once(' ')).unwrap();
            let told = workloads.entry(id.parse().unwrap()).or_default();
            told.insert(key.to_owned(), value.to_owned());
            told.insert("id".to_owned(), id.to_owned());
        }
    }
    workloads.into_values().collect()
}

#[track_caller]
fn ending_at(daemon: &Daemon, path: &str) -> Told {
    eventually("it has ended", || {
        told(daemon, "ended", path).into_iter().find(|told| told["path"] == path)
    })
}

#[track_caller]
fn number(told: &Told, key: &str) -> f64 {
    let text = told.get(key).unwrap_or_else(|| panic!("no {key} in {told:?}"));
    text.trim_matches(|character: char| !character.is_ascii_digit())
        .parse()
        .unwrap_or_else(|_| panic!("{key} in {told:?}"))
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

fn run_in(cgroup: &Cgroup, script: &str) {
    stdout_of(&mut cgroup.command(&["sh", "-c", script]));
}

fn while_stopped<T>(daemon: &Daemon, work: impl FnOnce() -> T) -> T {
    daemon.signal(Signal::STOP);
    eventually("every thread has stopped", || {
        let mut threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap().flatten();
        let state = |thread: fs::DirEntry| state_of(thread.file_name().to_str()?.parse().ok()?);
        threads.all(|thread| state(thread) == Some('T')).then_some(())
    });
    let outcome = work();
    daemon.signal(Signal::CONT);
    outcome
}

/// A job whose processes are in a child cgroup runs twice, with no collection in between.
fn check_a_job_that_no_collection_saw(daemon: &Daemon) {
    let (job, step, used, times) = eventually("the race is won", || {
        let top = Cgroup::new();
        let began = now();
        let job = top.child("a.service");
        let step = job.child("step");
        let paths = [job.path.clone(), step.path.clone()];
        run_in(&step, BURN);
        sleep(LINGER / 5);
        let refilled = now();
        run_in(&step, BURN);
        sleep(LINGER);
        let removed = now();
        drop((step, job));
        let [job, step] = paths.map(|path| ending_at(daemon, &path));
        assert_eq!(told(daemon, "ended", &top.path).len(), 2);
        (job["final"] == "true" && step["final"] == "true")
            .then(|| (job, step, cpu_of(&top), [began, refilled, removed]))
    });
    let [began, refilled, removed] = times;
    assert_eq!((job["kind"].as_str(), &step["parent"]), ("unit", &job["id"]));
    assert_ne!(job["uid"], step["uid"]);
    for told in [job, step] {
        assert_near(number(&told, cpu_reading()), used, 0.01);
        let order = [began, number(&told, "started_at"), number(&told, "ended_at"), removed];
        assert!(order.is_sorted() && refilled < order[2], "{order:?}");
    }
}

#[test]
fn a_job_that_no_collection_saw_ends_with_the_kernels_count_and_its_true_time() {
    if needs::root() {
        check_a_job_that_no_collection_saw(&Daemon::spawn(serve(&[])));
    }
}

#[test]
fn the_same_holds_on_v1_alone() {
    if needs::root() && needs::optional(!is_pure_v2(), "cgroup v1") {
        let without_v2 = "umount /sys/fs/cgroup/unified || true";
        check_a_job_that_no_collection_saw(&Daemon::spawn(in_namespaces(
            &["--mount"],
            without_v2,
            &serve(&[]),
        )));
    }
}

#[test]
fn a_lost_race_still_ends_the_workload_and_is_never_passed_off_as_final() {
    if !needs::root() {
        return;
    }
    let daemon = Daemon::spawn(serve(&[]));
    let top = Cgroup::new();
    let refilled = top.child("refilled");
    run_in(&refilled, BURN);
    let first_count = cpu_of(&refilled);
    sleep(LINGER);
    eventually("it is seen", || told(&daemon, "began", &refilled.path).pop());
    while_stopped(&daemon, || {
        run_in(&refilled, BURN);
        drop(refilled);
        run_in(&top.child("missed"), BURN);
    });
    let [refilled, missed] =
        ["refilled", "missed"].map(|name| ending_at(&daemon, &format!("{}/{name}", top.path)));
    assert_eq!([&refilled["final"], &missed["final"]], ["false", "false"]);
    assert_near(number(&refilled, cpu_reading()), first_count, 0.01);
    assert_eq!(missed[cpu_reading()], "Absent");
    assert_eq!(told(&daemon, "ended", &top.path).len(), 2);
}

#[test]
fn a_cgroup_that_was_missed_in_one_hierarchy_is_not_final() {
    if !needs::root() || !needs::optional(!is_pure_v2(), "cgroup v1") {
        return;
    }
    let daemon = Daemon::spawn(serve(&[]));
    let top = Cgroup::new();
    let job = while_stopped(&daemon, || {
        let job = top.child("job");
        run_in(&job, BURN);
        fs::remove_dir(file_of(&job.path, "cpuacct.usage").parent().unwrap()).unwrap();
        job
    });
    let path = job.path.clone();
    eventually("it is seen", || told(&daemon, "began", &path).pop());
    sleep(LINGER);
    drop(job);
    let ending = ending_at(&daemon, &path);
    assert_eq!([&ending[cpu_reading()], &ending["final"]], ["Absent", "false"]);
}

#[test]
fn a_unit_whose_directory_is_made_again_in_one_hierarchy_is_still_read_in_the_others() {
    if !needs::root() || !needs::optional(!is_pure_v2(), "cgroup v1") {
        return;
    }
    let daemon = Daemon::spawn(serve(&[]));
    let (ending, used) = eventually("the race is won", || {
        let top = Cgroup::new();
        let unit = top.child("a.service");
        let path = unit.path.clone();
        eventually("it is seen", || told(&daemon, "began", &path).pop());
        let in_pids = file_of(&path, "pids.max").parent().unwrap().to_owned();
        fs::remove_dir(&in_pids).unwrap();
        fs::create_dir(&in_pids).unwrap();
        daemon.fresh_scrape();
        run_in(&unit, BURN);
        sleep(LINGER);
        drop(unit);
        let ending = ending_at(&daemon, &path);
        assert_eq!(told(&daemon, "began", &path).len(), 1);
        (ending["final"] == "true").then(|| (ending, cpu_of(&top)))
    });
    assert_near(number(&ending, cpu_reading()), used, 0.01);
}

#[test]
fn a_uid_outlasts_the_daemon_and_not_the_cgroup() {
    if !needs::root() {
        return;
    }
    let top = Cgroup::new();
    let first_daemon = Daemon::spawn(serve(&[]));
    let cgroup = top.child("a");
    let path = cgroup.path.clone();
    let second_daemon = Daemon::spawn(serve(&[]));
    eventually("it is seen", || told(&second_daemon, "began", &path).pop());
    eventually("it is seen", || told(&first_daemon, "began", &path).pop());
    drop(cgroup);
    let _again = top.child("a");
    let [first, second] = [&first_daemon, &second_daemon].map(|daemon| ending_at(daemon, &path));
    assert_eq!(first["uid"], second["uid"]);
    assert!(first.contains_key("started_at") && !second.contains_key("started_at"));
    let remade =
        eventually("it is seen again", || told(&second_daemon, "began", &path).into_iter().nth(1));
    assert_ne!(remade["uid"], second["uid"]);
}

#[test]
fn the_filter_applies_to_short_workloads_and_a_storm_with_nobody_collecting_is_bounded() {
    if !needs::root() || !needs::optional(!needs::is_in_guest(), "a machine that is not emulated") {
        return;
    }
    let (top, files) = (Cgroup::new(), Tree::empty());
    let rules = format!("[workloads]\ninclude = [{{ path = '{}/kept*' }}]", top.path);
    let daemon = Daemon::spawn(serve(&["--config", &files.write("config.toml", rules)]));
    // The last hierarchy has no memory controller on a hybrid machine, so its cgroups cost little.
    let storm = top.directories().pop().unwrap();
    while_stopped(&daemon, || {
        for number in 0..4500 {
            fs::create_dir(storm.join(number.to_string())).unwrap();
            fs::remove_dir(storm.join(number.to_string())).unwrap();
        }
    });
    run_in(&top.child("other.service"), BURN);
    run_in(&top.child("kept.service"), BURN);
    ending_at(&daemon, &format!("{}/kept.service", top.path));
    assert_eq!(told(&daemon, "ended", &top.path).len(), 1);
    assert!(
        daemon.scrape().value(r#"gaugelet_endings_total{outcome="dropped"}"#) >= 4500.0 - 4096.0
    );
}

#[test]
fn a_file_that_blocks_delays_no_other_ending() {
    if !needs::root() {
        return;
    }
    let (stuck, files) = (Cgroup::new(), Tree::empty());
    let file = file_of(&stuck.path, "memory.stat");
    let cover = format!("mount --bind {} {}", files.fifo("pipe").display(), file.display());
    let daemon =
        Daemon::spawn(in_namespaces(&["--mount"], &cover, &serve(&["--plugin", "containers"])));
    run_in(&stuck, BURN);
    check_a_job_that_no_collection_saw(&daemon);
    let path = stuck.path.clone();
    drop(stuck);
    assert_eq!(ending_at(&daemon, &path)["final"], "false");
}

#[test]
fn a_short_container_ends_with_its_name_exit_and_traffic_and_lets_its_namespace_go() {
    if !needs::docker() {
        return;
    }
    let image = Image::new();
    let daemon = Daemon::spawn(serve(&["--docker", &engine_url()]));
    let (name, told) = eventually("the race is won", || {
        let (top, name) = (Cgroup::new(), unique_name());
        let script = "busybox ping -c 3 -i 0.1 127.0.0.1; exit 3";
        let options = [
            "run",
            "--rm",
            "--network",
            "none",
            "--label",
            "team=ml",
            "--name",
            &name,
            "--cgroup-parent",
            &top.path,
        ];
        let output = Command::new("docker")
            .args(options)
            .args([&image.0, "sh", "-c", script])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(3));
        let told = eventually("it has ended", || told(&daemon, "ended", &top.path).pop());
        (told["final"] == "true").then_some((name, told))
    });
    let attributes = ["container.name", "label.team", "exit.code", "exit.reason"]
        .map(|name| told[name].as_str());
    assert_eq!(attributes, [&name, "ml", "3", "error"]);
    // Each ping is a request and a reply.
    assert_eq!(number(&told, &format!("{INTERFACES} [lo]")), 6.0);

    let container = image.run(&["--network", "none"], "exec sleep 600");
    let identity = |path: PathBuf| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let counters = identity(format!("/proc/{}/net/dev", container.pid()).into());
    let is_held = || {
        let mut descriptors = fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().flatten();
        descriptors.any(|entry| identity(entry.path()) == counters)
    };
    eventually("the namespace is held", || is_held().then_some(()));
    docker(&["kill", &container.id]);
    eventually("the namespace is let go", || (!is_held()).then_some(()));
}

#[test]
fn an_oom_kill_names_its_victim_and_is_the_reason_of_a_units_end() {
    if !needs::root() || !needs::optional(is_pure_v2(), "cgroup v2") {
        return;
    }
    let daemon = Daemon::spawn(serve(&[]));
    let top = Cgroup::new();
    let unit = top.child("hog.service");
    let path = unit.path.clone();
    unit.forbid_swap();
    unit.write("memory.max", "16M");
    unit.write("memory.oom.group", "1");
    let script = "dd if=/dev/zero of=/dev/null bs=64M count=1; sleep 600";
    assert!(!unit.command(&["sh", "-c", script]).status().unwrap().success());
    let event = eventually("the kill is told", || told(&daemon, "oom", &path).pop());
    sleep(LINGER);
    drop(unit);
    let ending = ending_at(&daemon, &path);
    assert_eq!((ending["exit.reason"].as_str(), &event["oom.victim"]), ("oom", &ending["uid"]));
    assert!(number(&ending, "started_at") <= number(&event, "ended_at"));
}
