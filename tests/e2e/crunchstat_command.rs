//! `gaugelet crunchstat` takes the flags and gives the exit codes of upstream's three versions.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::binary::{BINARY, Running, cache_directory, gaugelet};
use crate::support::jobs::{Ran, ran};
use crate::support::tree::Tree;
use crate::support::{assert_has_lines, eventually, has_ended};

/// The v1 files of one container: under each controller, and all together as in 2014.
fn v1_tree() -> Tree {
    let tree = Tree::empty();
    for (controller, file, content) in [
        ("cpuset", "cpuset.cpus", "0,4-7\n"),
        ("cpuacct", "cpuacct.stat", "user 250\nsystem 50\n"),
        (
            "memory",
            "memory.stat",
            "cache 1\nrss 2\ntotal_cache 10\ntotal_rss 20\ntotal_pgmajfault 3\n",
        ),
        ("blkio", "blkio.io_service_bytes", "8:0 Read 7\n8:0 Write 9\n8:0 Total 16\nTotal 16\n"),
    ] {
        tree.write(&format!("{controller}/docker/abc/{file}"), content);
        tree.write(&format!("flat/abc/{file}"), content);
        tree.write(&format!("flat/{file}"), content);
    }
    tree
}

/// `ROOT` in the flags stands for the tree.
fn command(tree: &Tree, flags: &str, script: Option<&str>) -> Command {
    let mut command = gaugelet(&["crunchstat"]);
    command
        .args(flags.replace("ROOT", tree.root()).split_whitespace())
        .current_dir(tree.root())
        .env_remove("TMPDIR");
    command.args(script.into_iter().flat_map(|script| ["sh", "-c", script]));
    command
}

fn crunchstat(tree: &Tree, flags: &str, script: &str) -> Ran {
    ran(&mut command(tree, flags, Some(script)))
}

#[test]
fn exit_codes_are_upstreams() {
    let tree = v1_tree();
    for (flags, script, status, said) in [
        ("", Some("exit 9"), 9, "crunchstat: running [sh -c exit 9]"),
        ("-poll=1s --", Some("kill -TERM $$"), 255, ""),
        ("no-such-program", None, 1, "no-such-program"),
        ("-nope", Some("true"), 2, "flag provided but not defined: -nope"),
        ("-poll soon", Some("true"), 2, "invalid value \"soon\" for flag -poll"),
        ("", None, 2, "missing required argument: program (try -help)"),
        ("-dump /proc/version/x", Some("exit 9"), 1, "-dump"),
        ("-cgroup-root ROOT", Some("exit 9"), 9, "crunchstat: Running [sh -c exit 9]"),
        ("-cgroup-root ROOT", None, 2, "missing required argument: program (try -help)"),
        ("-cgroup-root=", Some("true"), 2, "error: must provide -cgroup-root"),
        ("-cgroup-root ROOT -signal-on-dead-ppid -1", Some("true"), 2, "-signal-on-dead-ppid"),
        ("-cgroup-parent ROOT", Some("true"), 1, "Must provide either -cgroup-path or -cgroup-cid"),
        ("-cgroup-path ROOT/flat/abc", Some("kill -KILL $$"), 255, "Using cgroup"),
        ("-version", None, 0, ""),
    ] {
        ran(&mut command(&tree, flags, script)).expect(status, said);
    }
}

#[test]
fn the_2014_flags_give_the_2014_lines_once_the_cid_is_written() {
    let tree = v1_tree();
    let script =
        "sleep 0.2; echo abc >cid; until [ $(grep -c 'r[s]s' log) -ge 2 ]; do sleep 0.05; done";
    let mut command =
        command(&tree, "-cgroup-parent ROOT/flat -cgroup-cid cid -poll 100 -wait 60", Some(script));
    assert!(
        command.stderr(fs::File::create(tree.path("log")).unwrap()).status().unwrap().success()
    );
    let log = fs::read_to_string(tree.path("log")).unwrap();
    let lines: Vec<_> =
        log.lines().map(|line| line.strip_prefix("crunchstat: ").unwrap()).collect();
    assert_eq!(
        lines[1..9],
        [
            &format!("Using cgroup {}/flat/abc", tree.root()),
            "cpuset.cpus 5",
            "memory.stat rss 2",
            "cpuacct.stat user 0",
            "cpuacct.stat sys 0",
            "blkio.io_service_bytes 8:0 read 0",
            "blkio.io_service_bytes 8:0 write 0",
            "memory.stat rss 2",
        ]
    );

    let said = crunchstat(&tree, "-cgroup-parent ROOT/flat -cgroup-cid never -wait 0", "exit 4")
        .expect(4, "Could not read cid file never");
    assert!(!said.stderr.contains("rss"), "{}", said.stderr);
}

#[test]
fn the_standalone_flags_find_the_files_in_either_layout() {
    let tree = v1_tree();
    tree.write("cid", "abc\n");
    for flags in [
        "-cgroup-root ROOT -cgroup-parent docker -cgroup-cid cid",
        "--cgroup-root=ROOT -cgroup-parent=flat -cgroup-cid=cid",
        "-cgroup-root ROOT/flat",
    ] {
        assert_has_lines(
            &crunchstat(&tree, flags, "true").expect(0, " started\n").stderr,
            &[
                "crunchstat: mem 10 cache 3 pgmajfault 20 rss",
                "crunchstat: cpu 2.5000 user 0.5000 sys 5 cpus",
                "crunchstat: blkio:8:0 9 write 7 read",
            ],
        );
    }
    crunchstat(&tree, "-cgroup-root ROOT -cgroup-cid never", "true")
        .expect(0, "Pid() never returned a process ID");
}

#[test]
fn only_a_figure_that_never_comes_is_warned_of() {
    let tree = Tree::empty();
    tree.write("cid", "abc\n");
    tree.write("memory/abc/memory.stat", "rss 2\n");
    tree.write("later/abc/cpuacct.stat", "user 250\nsystem 50\n");
    // A runtime makes a container's cgroups one hierarchy at a time.
    let script = tree.write(
        "script",
        "until grep -q 'mem 2 rss' log; do sleep 0.05; done; mv later cpuacct
        until grep -q 'cpu 2.5' log; do sleep 0.05; done",
    );
    let flags = format!("-cgroup-root ROOT -cgroup-cid cid -poll 50 timeout 60 sh {script}");
    let log = fs::File::create(tree.path("log")).unwrap();
    assert!(command(&tree, &flags, None).stderr(log).status().unwrap().success());
    let log = fs::read_to_string(tree.path("log")).unwrap();
    let warnings: Vec<_> = log.lines().filter(|line| line.contains("warning")).collect();
    assert_eq!(
        warnings,
        ["crunchstat: warning: no block I/O statistics can be read, so their lines are left out"]
    );
}

#[test]
fn the_standalone_version_tells_of_signals_and_ends_an_orphaned_child() {
    let tree = v1_tree();
    let script = "trap 'echo got' TERM; echo $$; while [ ! -e stop ]; do sleep 0.05; done";
    let mut wrapper = command(&tree, "-cgroup-root ROOT/flat", Some(script));
    let mut wrapper = Running(
        wrapper
            .stdout(Stdio::piped())
            .stderr(fs::File::create(tree.path("log")).unwrap())
            .spawn()
            .unwrap(),
    );
    wrapper.read_line();
    for _ in 0..2 {
        wrapper.signal(Signal::TERM);
        assert_eq!(wrapper.read_line(), "got");
    }
    tree.write("stop", "");
    assert!(wrapper.0.wait().unwrap().success());
    assert_eq!(
        fs::read_to_string(tree.path("log"))
            .unwrap()
            .matches("crunchstat: notice: caught signal: terminated\n")
            .count(),
        2
    );

    let orphaning = "\"$0\" crunchstat -cgroup-root flat -ppid-check-interval 20ms sh -c 'echo $$ >pid; exec sleep 80' & until [ -s pid ]; do sleep 0.05; done";
    ran(Command::new("sh")
        .args(["-c", orphaning, BINARY])
        .current_dir(tree.root())
        .env("CACHE_DIRECTORY", cache_directory()))
    .expect(0, "with signal 15");
    let child = fs::read_to_string(tree.path("pid")).unwrap().trim().parse().unwrap();
    eventually("the child has ended", || has_ended(child).then_some(()));
}

#[test]
fn through_a_link_it_reports_its_own_cgroup_and_its_dump_reads_back() {
    let tree = Tree::empty();
    symlink(BINARY, tree.path("crunchstat")).unwrap();
    let mut command = Command::new("./crunchstat");
    command.args(["-dump", "dump", "sh", "-c", "echo $$"]).current_dir(tree.root());
    let live = ran(command.env("CACHE_DIRECTORY", cache_directory()).env("TMPDIR", tree.root()))
        .expect(0, "./crunchstat: statfs ");
    assert!(live.stderr.lines().all(|line| line.starts_with("./crunchstat: ")), "{}", live.stderr);

    let dump = tree.path("dump").display().to_string();
    let flags = [
        "run",
        "--root",
        &dump,
        "--pid",
        live.stdout.trim(),
        "--count",
        "1",
        "--set",
        "crunchstat.dialect=current",
    ];
    let again = ran(&mut gaugelet(&flags)).expect(0, "crunchstat: cpu ");
    let files = |said: &Ran| {
        said.stderr
            .lines()
            .filter_map(|line| Some(line.split_once("reading stats from ")?.1.to_owned()))
            .collect::<Vec<_>>()
    };
    assert!(!files(&live).is_empty());
    assert_eq!(files(&again), files(&live));
}
