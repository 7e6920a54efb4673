//! `gaugelet run` where memory is short: swap, nested OOM kills and `ulimit -v`. These run in the v2 guest too.

use std::process::{Command, Stdio};

use crate::support::binary::{BINARY, Running, gaugelet};
use crate::support::cgroups::{Cgroup, by_version, file_of, is_pure_v2, read};
use crate::support::jobs::{Anywhere, Reports, ran};
use crate::support::tree::Tree;
use crate::support::{needs, stdout_of};

const HOG: &str = "dd if=/dev/zero of=/dev/null bs=200M count=1";

#[test]
fn a_first_memory_limit_leaves_no_swap_and_a_chosen_allowance_stays() {
    if !needs::root() {
        return;
    }
    let file = by_version(("memory.memsw.limit_in_bytes", "memory.swap.max"));
    let top = Cgroup::new();
    if !needs::optional(file_of(&top.path, file).exists(), "swap accounting") {
        return;
    }
    // v1's file bounds memory and swap together.
    let with_swap = |memory: u64, swap: u64| (by_version((memory + swap, swap)) << 20).to_string();
    let limit = |path: &str, size: &str| {
        stdout_of(&mut gaugelet(&["limit", "--docker", "none", path, "--memory", size, "--force"]))
    };
    let arguments = ["run", "--quiet", "--name", "held", "--memory", "64M", "sleep", "600"];
    let _job = Running(top.gaugelet(&arguments).spawn().unwrap());
    let job = top.job("held");
    assert_eq!(read(&job, file), with_swap(64, 0));
    limit(&job, "128M");
    assert_eq!(read(&job, file), with_swap(128, 0));

    let other = Cgroup::new();
    assert!(limit(&other.path, "100M").contains("swap limit         none -> 0"));
    assert_eq!(read(&other.path, file), with_swap(100, 0));
    other.write(file, &with_swap(100, 20));
    limit(&other.path, "50M");
    assert_eq!(read(&other.path, file), with_swap(50, 20));
}

#[test]
#[ignore = "it turns swap on for the whole machine, so it runs alone in the guest"]
fn with_swap_on_a_hog_is_still_killed_at_its_limit() {
    if !needs::optional(needs::is_in_guest(), "the guest") {
        return;
    }
    let tree = Tree::empty();
    let script = "fallocate -l 400M swap; chmod 600 swap; mkswap swap; swapon swap";
    stdout_of(Command::new("sh").args(["-ec", script]).current_dir(tree.root()));

    // The hard limit alone only slows it down.
    let bare = Cgroup::new();
    bare.write("memory.max", "160M");
    let bare_status = bare.command(&["sh", "-c", HOG]).stderr(Stdio::null()).status().unwrap();
    let top = Cgroup::new();
    let reports = Reports::new();
    let said = ran(&mut top.gaugelet(&reports.run(&["--memory", "160M"], &format!("exec {HOG}"))));
    stdout_of(Command::new("swapoff").arg(tree.path("swap")));
    assert!(bare_status.success());
    said.expect(137, "OOM-killed");
}

#[test]
fn each_oom_kill_in_a_nested_run_is_counted() {
    if !needs::root() {
        return;
    }
    let top = Cgroup::new();
    let reports = Reports::new();
    let inner = format!("{BINARY} run --quiet -- {HOG}");
    let script = format!("{inner}; exec {inner}");
    ran(&mut top.gaugelet(&reports.run(&["--memory", "160M"], &script)))
        .expect(137, "137, OOM-killed");
    assert_eq!(reports.figure("oom_kills"), 2.0);
    assert_eq!(top.made_by_gaugelet(), [""; 0]);
}

#[test]
fn on_v1_a_kill_in_a_cgroup_that_the_job_made_outlasts_that_cgroup() {
    if !needs::root() || !needs::optional(!is_pure_v2(), "cgroup v1") {
        return;
    }
    let top = Cgroup::new();
    top.forbid_swap();
    let reports = Reports::new();
    let script = format!(
        "cd /sys/fs/cgroup/memory$(sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup)
        hog() {{ mkdir -p $1; echo 32M >$1/memory.limit_in_bytes; sh -c \"echo 0 >$1/tasks; exec {HOG}\"; }}
        samples() {{ grep -c rss {lines}; }}
        hog removed
        seen=$(samples); until [ $(samples) -gt $((seen + 2)) ]; do sleep 0.05; done
        rmdir removed
        hog left/deeper; true",
        lines = reports.lines
    );
    ran(&mut top.gaugelet(&reports.run(&["--interval", "50ms"], &script))).expect(0, "");
    assert_eq!(reports.figure("oom_kills"), 2.0);
    assert_eq!(top.made_by_gaugelet(), [""; 0]);
}

#[test]
fn a_job_is_measured_under_a_limit_on_address_space() {
    if !needs::optional(!needs::is_in_guest(), "a real CPU, to compile the plugins again") {
        return;
    }
    let place = Anywhere::new();
    for kibibytes in ["4000000", "500000"] {
        let reports = Reports::new();
        let script = format!("ulimit -v {kibibytes}; exec \"$@\"");
        let words = [&["sh", "-c", &script, "sh", BINARY][..], &reports.run(&[], "ulimit -v")];
        let said = ran(&mut place.command(&words.concat())).expect(0, "Total CPU usage");
        assert_eq!(said.stdout.trim(), kibibytes);
        assert!(reports.only_summary()["cpu_seconds"].is_number());
    }
}
