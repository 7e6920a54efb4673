//! Where `gaugelet run` puts a job, and what it leaves behind. These run in the v2 guest too.

use std::fs;
use std::process::Stdio;

use rustix::process::Signal;

use crate::support::binary::{BINARY, Running};
use crate::support::cgroups::{Cgroup, by_version, file_of, is_pure_v2, read};
use crate::support::jobs::{Reports, ran};
use crate::support::{eventually, needs, stdout_of};

const HOG: &str = "exec dd if=/dev/zero of=/dev/null bs=300M count=1";
const SHOW_CGROUPS: [&str; 3] = ["--", "cat", "/proc/self/cgroup"];

/// Checks a `/proc/PID/cgroup`, in each hierarchy that accounts for something.
#[track_caller]
fn assert_in_job_beneath(memberships: &str, parent: &Cgroup) {
    let accounts = |names: &str| {
        names
            .split(',')
            .any(|name| ["", "cpu", "cpuacct", "memory", "blkio", "pids"].contains(&name))
    };
    let entries =
        memberships.lines().map(|line| line.split_once(':').unwrap().1.split_once(':').unwrap());
    let is_inside = |path: &str| {
        path.rsplit_once('/')
            .is_some_and(|(above, name)| above == parent.path && name.starts_with("gaugelet-run-"))
    };
    let inside = entries.filter(|(names, path)| accounts(names) && is_inside(path));
    assert_eq!(inside.count(), parent.directories().len(), "{memberships}");
}

#[test]
fn the_command_starts_beneath_the_caller_or_the_parent_named() {
    if !needs::root() {
        return;
    }
    let (caller, other) = (Cgroup::new(), Cgroup::new());
    let directory = other.directories()[0].display().to_string();
    for (flags, parent) in [
        (&[][..], &caller),
        (&["--cgroup-parent", &other.path], &other),
        (&["--cgroup-parent", &directory], &other),
    ] {
        let arguments = [&["run", "--memory", "64M"], flags, &SHOW_CGROUPS].concat();
        assert_in_job_beneath(&stdout_of(&mut caller.gaugelet(&arguments)), parent);
        assert_eq!(parent.made_by_gaugelet(), [""; 0]);
    }
    ran(&mut caller.gaugelet(&[
        "run",
        "--cgroup-parent",
        &format!("{}/nowhere", other.path),
        "echo",
    ]))
    .expect(125, "no such cgroup");
}

#[test]
fn if_one_hierarchy_refuses_there_is_no_cgroup_and_no_command() {
    if !needs::root() {
        return;
    }
    let (caller, parent) = (Cgroup::new(), Cgroup::new());
    if !needs::optional(file_of(&parent.path, "cgroup.max.depth").exists(), "a v2 hierarchy") {
        return;
    }
    parent.write("cgroup.max.depth", "0");
    let said =
        ran(&mut caller.gaugelet(&["run", "--cgroup-parent", &parent.path, "echo", "started"]))
            .expect(125, "cannot make a cgroup in");
    assert_eq!(said.stdout, "");
    assert_eq!(parent.made_by_gaugelet(), [""; 0]);
}

#[test]
fn a_job_never_escapes_the_callers_memory_limit() {
    if !needs::root() {
        return;
    }
    let top = Cgroup::new();
    top.forbid_swap();
    let shell = top.child("shell");
    shell.write(by_version(("memory.limit_in_bytes", "memory.max")), "200M");
    let _login = shell.occupy();
    let hog = |flags: &[&str]| {
        ran(&mut shell.gaugelet(&[&["run"], flags, &["--", "sh", "-c", HOG]].concat()))
    };
    hog(&[]).expect(137, "gaugelet: summary");
    // On v2 the shell's cgroup can give a child no controller, and the only other place is outside the limit.
    let (status, cause) = by_version(((137, "OOM-killed"), (125, "would escape its memory.max")));
    hog(&["--memory", "1G"]).expect(status, cause);
    assert_eq!(top.made_by_gaugelet(), [""; 0]);
}

#[test]
fn on_v2_a_job_goes_beside_a_shell_and_takes_its_process_limit_along() {
    if !needs::root() || !needs::optional(is_pure_v2(), "cgroup v2, as in the guest") {
        return;
    }
    let top = Cgroup::new();
    let shell = top.child("shell");
    shell.write("pids.max", "100");
    let _login = shell.occupy();
    let _job = Running(
        shell
            .gaugelet(&["run", "--quiet", "--name", "beside", "--cpus", "1", "sleep", "600"])
            .spawn()
            .unwrap(),
    );
    let job = top.job("beside");
    assert_eq!(job.rsplit_once('/').unwrap().0, top.path);
    // The shell and the wrapper take one each.
    assert_eq!(read(&job, "pids.max"), "98");
}

#[test]
fn a_run_inside_a_run_is_counted_by_both() {
    if !needs::root() {
        return;
    }
    let (top, outer, inner) = (Cgroup::new(), Reports::new(), Reports::new());
    let script = format!(
        "exec {BINARY} run --cpus 2 --summary {} -- dd if=/dev/zero of=/dev/null bs=50M count=1",
        inner.summary
    );
    ran(&mut top.gaugelet(&outer.run(&["--cpus", "1"], &script))).expect(0, "");
    let [outer_path, inner_path] = [&outer, &inner]
        .map(|reports| reports.only_summary()["cgroup"].as_str().unwrap().to_owned());
    assert!(inner_path.starts_with(&format!("{outer_path}/")), "{inner_path}");
    assert!(
        inner.figure("memory_peak_bytes") >= 50e6
            && outer.figure("memory_peak_bytes") > inner.figure("memory_peak_bytes")
    );
    assert_eq!(top.made_by_gaugelet(), [""; 0]);
}

#[test]
fn the_next_start_removes_only_the_empty_orphans_of_a_killed_wrapper() {
    if !needs::root() {
        return;
    }
    let top = Cgroup::new();
    let shell = top.child("shell");
    let _login = shell.occupy();
    // Each command ends when its stdin is closed.
    let [mut emptied, mut busy, mut live] = ["emptied", "busy", "live"].map(|name| {
        let mut command =
            shell.gaugelet(&["run", "--quiet", "--name", name, "--", "sh", "-c", "echo; exec cat"]);
        let mut wrapper =
            Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        wrapper.read_line();
        (wrapper.0.stdin.take(), wrapper, top.job(name))
    });
    for (_, wrapper, _) in [&mut emptied, &mut busy] {
        wrapper.signal(Signal::KILL);
        wrapper.0.wait().unwrap();
    }
    // Its cgroup is about to be as empty as that of a run which is starting.
    live.1.signal(Signal::STOP);
    for (stdin, _, path) in [&mut emptied, &mut live] {
        drop(stdin.take());
        let members =
            file_of(path, by_version(("pids.max", "cgroup.procs"))).with_file_name("cgroup.procs");
        eventually("its command has ended", || {
            fs::read(&members).unwrap().is_empty().then_some(())
        });
    }

    stdout_of(&mut shell.gaugelet(&["run", "true"]));
    let left = ["-emptied", "-busy", "-live"]
        .map(|name| top.made_by_gaugelet().iter().filter(|cgroup| cgroup.ends_with(name)).count());
    assert_eq!(left, [0, top.directories().len(), top.directories().len()]);
    live.1.signal(Signal::CONT);
    assert_eq!(live.1.0.wait().unwrap().code(), Some(0));
}
