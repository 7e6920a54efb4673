//! The disk's faults cost no scrape and little history, and each is said once.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rusqlite::Connection;
use rustix::process::Signal;

use crate::support::binary::{Daemon, collecting, gaugelet};
use crate::support::tree::Tree;
use crate::support::{eventually, in_namespaces, needs, stdout_of};

const FILE: &str = "state/history.sqlite";
const FRAMES: &str = "gaugelet_history_frames_total";
const DROPPED: &str = "gaugelet_history_dropped_frames_total";

/// A machine with one cgroup, and a state directory.
fn machine() -> Tree {
    let tree = Tree::v2(&[("job/cpu.stat", "usage_usec 1000000\n")]);
    fs::create_dir(tree.path("state")).unwrap();
    tree
}

fn serve(tree: &Tree) -> Command {
    let state = format!("{}/state", tree.root());
    let flags = ["--root", tree.root(), "--state-dir", &state, "--plugin", "containers"];
    collecting(&["serve", "--listen", "127.0.0.1:0", "--interval", "100ms"], &flags)
}

/// A daemon whose state directory is a tmpfs that only it sees.
fn serve_on_tmpfs(tree: &Tree, options: &str) -> Daemon {
    let mount = format!("mount -t tmpfs -o {options} none {}/state", tree.root());
    Daemon::spawn(in_namespaces(&["--mount"], &mount, &serve(tree)))
}

/// Waits until `counter` has risen by `more`. Each scrape on the way must be whole.
#[track_caller]
fn wait_for(daemon: &Daemon, counter: &str, more: f64) {
    let start = daemon.scrape().value(counter);
    daemon.scrape_until(counter, |scrape| {
        assert!(scrape.get("container_cpu_usage_seconds_total{id=\"/job\"}").is_some());
        scrape.value(counter) >= start + more
    });
}

#[track_caller]
fn assert_warned_once(daemon: &Daemon, cause: &str) {
    let log = daemon.log();
    let is_warning = |line: &&str| line.contains("history") && line.to_lowercase().contains("warn");
    let warnings: Vec<_> = log.lines().filter(is_warning).collect();
    assert!(matches!(warnings[..], [only] if only.contains(cause)), "{log}");
}

fn number(tree: &Tree, sql: &str) -> i64 {
    Connection::open(tree.path(FILE)).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

#[test]
fn writing_resumes_when_a_full_disk_has_room_again() {
    if !needs::root() {
        return;
    }
    let tree = machine();
    let daemon = serve_on_tmpfs(&tree, "size=4m");
    wait_for(&daemon, FRAMES, 1.0);
    let oldest = daemon.scrape().value("gaugelet_history_oldest_timestamp_seconds");
    let filler = format!("/proc/{}/root{}/state/filler", daemon.pid(), tree.root());
    fs::write(&filler, vec![1; 4 << 20]).unwrap_err();
    wait_for(&daemon, "gaugelet_history_errors_total", 1.0);
    wait_for(&daemon, DROPPED, 1.0);

    fs::remove_file(filler).unwrap();
    wait_for(&daemon, FRAMES, 3.0);
    daemon.wait_for_log("it is written again", 1);
    assert_eq!(daemon.scrape().value("gaugelet_history_oldest_timestamp_seconds"), oldest);
    assert_warned_once(&daemon, "full");
}

#[test]
fn writing_begins_when_a_read_only_disk_is_writable() {
    if !needs::root() {
        return;
    }
    let tree = machine();
    let daemon = serve_on_tmpfs(&tree, "ro");
    wait_for(&daemon, DROPPED, 1.0);
    assert_eq!(daemon.scrape().value("gaugelet_history_up"), 0.0);

    let mut remount = Command::new("nsenter");
    remount.args(["--mount", "--target", &daemon.pid().to_string(), "mount", "-o", "remount,rw"]);
    stdout_of(remount.arg(tree.path("state")));
    wait_for(&daemon, FRAMES, 1.0);
    assert_eq!(daemon.scrape().value("gaugelet_history_up"), 1.0);
    assert_warned_once(&daemon, "Read-only file system");
}

#[test]
fn a_disk_that_hangs_holds_up_nothing() {
    let tree = machine();
    // Opening a FIFO blocks until its other end is opened.
    let lock = tree.fifo("state/history.sqlite.lock");
    let daemon = Daemon::spawn(serve(&tree));
    wait_for(&daemon, DROPPED, 2.0);

    let _other_end = fs::File::open(lock).unwrap();
    daemon.scrape_until("the queue is written", |scrape| scrape.value(FRAMES) >= 32.0);
    assert_warned_once(&daemon, "the disk does not keep up");
}

#[test]
fn a_damaged_file_is_set_aside_and_a_deleted_one_is_begun_anew() {
    let tree = machine();
    tree.write(FILE, [7; 9000]);
    let daemon = Daemon::spawn(serve(&tree));
    wait_for(&daemon, FRAMES, 1.0);
    assert_warned_once(&daemon, "is damaged");
    let files: Vec<_> = fs::read_dir(tree.path("state")).unwrap().map(Result::unwrap).collect();
    let (aside, own): (Vec<_>, Vec<_>) =
        files.iter().partition(|file| file.file_name().to_str().unwrap().contains("damaged"));
    assert!(aside.iter().any(|file| fs::read(file.path()).unwrap() == [7; 9000]));
    assert!(own.iter().all(|file| file.metadata().unwrap().mode() & 0o077 == 0), "{own:?}");

    fs::remove_file(tree.path(FILE)).unwrap();
    eventually("the file is back", || tree.path(FILE).exists().then_some(()));
    wait_for(&daemon, FRAMES, 2.0);
    assert!(number(&tree, "SELECT count(*) FROM frames") > 0);
}

#[test]
fn a_second_daemon_waits_and_goes_on_where_a_killed_one_left_off() {
    let tree = machine();
    let first = Daemon::spawn(serve(&tree));
    wait_for(&first, FRAMES, 1.0);
    let second = Daemon::spawn(serve(&tree));
    wait_for(&second, DROPPED, 1.0);
    assert_eq!(second.scrape().value(FRAMES), 0.0);

    let committed = first.scrape().value(FRAMES);
    first.stop(Signal::KILL);
    wait_for(&second, FRAMES, 1.0);
    assert_warned_once(&second, "another Gaugelet writes there");
    let added = second.scrape().value(FRAMES);
    second.stop(Signal::KILL);
    assert!(number(&tree, "SELECT count(*) FROM frames") as f64 >= committed + added);
    let jobs = r#"SELECT count(*) FROM workloads WHERE instr(attributes, '"/job"')"#;
    assert_eq!(number(&tree, jobs), 1);
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let tree = machine();
    let daemon = Daemon::spawn(serve(&tree));
    wait_for(&daemon, FRAMES, 1.0);
    daemon.stop(Signal::TERM);
    Connection::open(tree.path(FILE)).unwrap().pragma_update(None, "user_version", 2).unwrap();
    let before = fs::read(tree.path(FILE)).unwrap();

    let daemon = Daemon::spawn(serve(&tree));
    wait_for(&daemon, DROPPED, 1.0);
    let refusal = "it has format 2, and this Gaugelet reads format 1";
    assert_warned_once(&daemon, refusal);
    daemon.stop(Signal::TERM);
    let state = format!("{}/state", tree.root());
    let flags = ["--replay", "history", "--state-dir", &state];
    let replay = gaugelet(&["once"]).args(flags).output().unwrap();
    assert!(!replay.status.success() && String::from_utf8_lossy(&replay.stderr).contains(refusal));
    assert!(fs::read(tree.path(FILE)).unwrap() == before);
}
