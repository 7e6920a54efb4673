//! `gaugelet limit` on real jobs and cgroups. These run in the v2 guest too.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use crate::support::binary::{Running, gaugelet};
use crate::support::cgroups::{Cgroup, by_version, file_of, keeps_soft_limits, read};
use crate::support::jobs::{Nobody, Ran, ran};
use crate::support::{eventually, needs, unique_name};

fn limit(target: &str, flags: &str) -> Ran {
    ran(gaugelet(&["limit", "--docker", "none", target]).args(flags.split_whitespace()))
}

/// The soft and the hard limit in the kernel, in MiB.
fn memory_of(path: &str) -> [Option<u64>; 2] {
    let files = by_version((
        ["memory.soft_limit_in_bytes", "memory.limit_in_bytes"],
        ["memory.low", "memory.max"],
    ));
    files.map(|file| {
        read(path, file)
            .parse::<u64>()
            .ok()
            .filter(|bytes| *bytes < 1 << 62)
            .map(|bytes| bytes >> 20)
    })
}

fn quota_of(path: &str) -> String {
    read(path, by_version(("cpu.cfs_quota_us", "cpu.max"))).split(' ').next().unwrap().to_owned()
}

#[test]
fn the_soft_limit_always_follows_and_the_hard_one_falls_only_by_force() {
    if !needs::root() {
        return;
    }
    let (cgroup, has_soft) = (Cgroup::new(), keeps_soft_limits());
    for (flags, status, [soft, hard], said) in [
        ("--memory 100M", 1, [Some(100), None], "hard memory limit is none, not 100.0 MiB"),
        (
            "--memory 100M --force",
            0,
            [Some(100), Some(100)],
            "hard memory limit  none -> 104857600 (100.0 MiB)",
        ),
        (
            "--memory 200M",
            0,
            [Some(200), Some(200)],
            "hard memory limit  104857600 (100.0 MiB) -> 209715200 (200.0 MiB)",
        ),
        (
            "--memory 50M",
            1,
            [Some(50), Some(200)],
            "soft memory limit  209715200 (200.0 MiB) -> 52428800 (50.0 MiB)",
        ),
        ("--cpus 2", 0, [Some(50), Some(200)], "none -> 200000/100000 us (2 CPUs)"),
        ("--cpus 2 --no-cpu-quota", 0, [Some(50), Some(200)], "(2 CPUs) -> none"),
        ("", 0, [Some(50), Some(200)], "hard memory limit  209715200 (200.0 MiB)\n"),
        // The kernel rounds it down to whole pages.
        ("--memory 300000001", 0, [Some(286), Some(286)], "(286.1 MiB)"),
        ("--memory 1M --force", 0, [Some(32), Some(32)], "-> 33554432"),
    ] {
        let remedy = if status == 0 { "" } else { "--force lowers it" };
        let Ran { stdout, stderr, .. } = limit(&cgroup.path, flags).expect(status, remedy);
        let said = if said.starts_with("soft") && !has_soft { "keeps no soft limit" } else { said };
        assert!(stdout.contains(said) || stderr.contains(said), "{flags}: {stdout}{stderr}");
        assert_eq!(memory_of(&cgroup.path), [soft.filter(|_| has_soft), hard], "{flags}");
    }
}

#[test]
fn v1_names_the_nested_quota_that_is_in_the_way_and_v2_has_none() {
    if !needs::root() {
        return;
    }
    let outer = Cgroup::new();
    let middle = outer.child("middle");
    let inner = middle.child("inner");
    limit(&outer.path, "--cpus 1").expect(0, "");
    limit(&inner.path, "--cpus 800m").expect(0, "");
    for (target, flags, cause) in [
        (&inner, "--cpus 2", format!("{} around it has a quota of 1 CPUs", outer.path)),
        (&outer, "--cpus 0.5", format!("{} beneath it has a quota of 0.8 CPUs", inner.path)),
    ] {
        let before = limit(&target.path, "").stdout;
        let (status, cause) = by_version(((1, cause.as_str()), (0, "")));
        limit(&target.path, flags).expect(status, cause);
        assert_eq!(limit(&target.path, "").stdout == before, status == 1, "{flags}");
    }
}

#[test]
fn a_job_is_found_by_name_or_pid_and_two_of_one_name_are_refused() {
    if !needs::root() {
        return;
    }
    let (tops, name) = ([Cgroup::new(), Cgroup::new()], unique_name());
    let start = |top: &Cgroup| {
        (
            Running(
                top.gaugelet(&["run", "--quiet", "--name", &name, "sleep", "600"]).spawn().unwrap(),
            ),
            top.job(&name),
        )
    };
    let (wrapper, job) = start(&tops[0]);
    for (target, cpus, quota) in [
        (name.clone(), "0.1", "10000"),
        (format!("job:{name}"), "0.2", "20000"),
        (wrapper.0.id().to_string(), "0.3", "30000"),
        (job.clone(), "0.4", "40000"),
    ] {
        limit(&target, &format!("--cpus {cpus}")).expect(0, "");
        assert_eq!(quota_of(&job), quota);
    }
    let _twin = start(&tops[1]);
    limit(&name, "--cpus 1").expect(1, "2 jobs are called");
    limit(&unique_name(), "--cpus 1").expect(1, "no running job or container is called");
    limit(&format!("{job}/nowhere"), "--cpus 1").expect(1, "no such cgroup");
    ran(&mut Nobody::new().gaugelet(&Cgroup::new(), &["limit", &job, "--cpus", "1"]))
        .expect(1, "Permission denied");
    assert_eq!(quota_of(&job), "40000");
}

#[test]
fn a_forced_limit_below_use_kills_on_v2_and_changes_nothing_on_v1() {
    if !needs::root() {
        return;
    }
    let cgroup = Cgroup::new();
    cgroup.forbid_swap();
    let mut hog = Running(
        cgroup
            .command(&["dd", "if=/dev/zero", "bs=80M", "count=1"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    std::io::Read::read_exact(hog.0.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    let before = (quota_of(&cgroup.path), memory_of(&cgroup.path));
    let said = limit(&cgroup.path, "--cpus 1 --memory 40M --force");
    if by_version((true, false)) {
        said.expect(1, "it uses more memory than that");
        assert_eq!((quota_of(&cgroup.path), memory_of(&cgroup.path)), before);
    } else {
        said.expect(0, "");
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&hog.0.wait().unwrap()), Some(9));
    }
}

fn has_open(pid: u32, file: &Path) -> bool {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target == file))
}

#[test]
fn concurrent_calls_take_turns() {
    if !needs::root() {
        return;
    }
    let cgroup = Cgroup::new();
    let lock_file = file_of(&cgroup.path, "memory.stat")
        .with_file_name(by_version(("tasks", "cgroup.controllers")));
    let lock_file = lock_file.canonicalize().unwrap();
    let turn = fs::File::open(&lock_file).unwrap();
    turn.lock().unwrap();
    let unset = quota_of(&cgroup.path);
    let start = |step: u32| {
        let mut command = gaugelet(&["limit", "--docker", "none", &cgroup.path, "--force"]);
        command.args(["--cpus", &step.to_string(), "--memory", &format!("{step}G")]);
        Running(command.stdout(Stdio::piped()).spawn().unwrap())
    };
    let mut calls: Vec<Running> = (1..=8).map(start).collect();
    eventually("all the calls wait for the lock", || {
        for call in &mut calls {
            assert_eq!(call.0.try_wait().unwrap(), None, "a call did not wait for its turn");
        }
        calls.iter().all(|call| has_open(call.0.id(), &lock_file)).then_some(())
    });
    assert_eq!(quota_of(&cgroup.path), unset);
    drop(turn);
    let mut outputs = Vec::new();
    for call in &mut calls {
        outputs.push(std::io::read_to_string(call.0.stdout.take().unwrap()).unwrap());
        assert!(call.0.wait().unwrap().success());
    }
    // Each call's old values are those that one other call left, so together they make one chain.
    let mut state = ["none".to_owned(), "none".to_owned()];
    for _ in 0..8 {
        let change = |output: &str, title: &str| {
            let (old, new) = output
                .lines()
                .find_map(|line| line.trim().strip_prefix(title))
                .unwrap()
                .trim()
                .split_once(" -> ")
                .unwrap();
            (old.to_owned(), new.to_owned())
        };
        let changes = outputs
            .iter()
            .map(|output| ["CPU quota", "hard memory limit"].map(|title| change(output, title)));
        let next =
            changes.into_iter().find(|[cpu, memory]| [&cpu.0, &memory.0] == [&state[0], &state[1]]);
        state = next
            .unwrap_or_else(|| panic!("nothing follows {state:?} in {outputs:#?}"))
            .map(|(_, new)| new);
    }
    assert!(state[0].starts_with(&format!("{}/", quota_of(&cgroup.path))));
}
