//! What `gaugelet run` measures and bounds, against the kernel. These run in the v2 guest too.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use serde_json::{Value, json};

use crate::support::binary::Running;
use crate::support::cgroups::{Cgroup, by_version, is_pure_v2, keeps_soft_limits, read, trace_cpu};
use crate::support::jobs::{
    BURN, KernelAccount, Reports, accounted_burner_and_sleeper, cpu_seconds_in, ran,
};
use crate::support::{assert_near, eventually, has_ended, needs, stdout_of, unique_name};

const MIB: f64 = 1_048_576.0;
const CURRENT: [&str; 2] = ["--set", "crunchstat.dialect=current"];

#[test]
fn a_burner_gets_its_share_and_limit_moves_it() {
    if !needs::root() {
        return;
    }
    let (top, reports, name) = (Cgroup::new(), Reports::new(), unique_name());
    top.favour();
    let flags = [&CURRENT[..], &["--cpus", "0.5", "--name", &name, "--quiet"]].concat();
    let mut job = Running(top.gaugelet(&reports.run(&flags, BURN)).spawn().unwrap());
    let path = top.job(&name);
    let assert_is_held_to = |quota: f64| {
        let kernel = trace_cpu(&path);
        let cpus = reports.next_cpu_rate();
        kernel.assert_had_rate(cpus);
        assert!(cpus > 0.0 && cpus < quota * 1.1, "{cpus} CPUs under a quota of {quota}");
    };
    assert_is_held_to(0.5);

    let said = stdout_of(&mut crate::support::binary::gaugelet(&[
        "limit", &name, "--cpus", "0.25", "--docker", "none",
    ]));
    assert!(said.contains("50000/100000 us (0.5 CPUs) -> 25000/100000 us (0.25 CPUs)"), "{said}");
    assert_is_held_to(0.25);

    let stat = read(&path, "cpu.stat");
    job.signal(rustix::process::Signal::TERM);
    assert_eq!(job.0.wait().unwrap().signal(), Some(15));
    assert_eq!(reports.figure("cpu_limit_cpus"), 0.25);
    let (throttled_time, per_second) =
        by_version((("throttled_time", 1e9), ("throttled_usec", 1e6)));
    for (figure, key, divisor) in [
        ("cpu_periods", "nr_periods", 1.0),
        ("cpu_throttled_periods", "nr_throttled", 1.0),
        ("cpu_throttled_seconds", throttled_time, per_second),
    ] {
        let counted = stat.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        let counted = counted.trim().parse::<f64>().unwrap() / divisor;
        assert!(counted > 0.0, "{stat}");
        // The burner ran on until the signal reached it.
        assert_near(reports.figure(figure), counted, 0.2);
    }
}

#[test]
fn the_summary_and_the_classic_lines_give_a_burners_share() {
    if !needs::root() {
        return;
    }
    let (top, reports, name) = (Cgroup::new(), Reports::new(), unique_name());
    top.favour();
    let print = |file: &str| format!("read -r line </proc/{file}; echo $line");
    let script = format!(
        "{uptime}; (ulimit -t 2; {BURN}); {stat}; {uptime}; kill -KILL $$",
        uptime = print("uptime"),
        stat = print("$$/stat"),
    );
    let mut command = top.gaugelet(&reports.run(&["--cpus", "0.5", "--name", &name], &script));
    let job = std::thread::spawn(move || ran(&mut command));
    let kernel = trace_cpu(&top.job(&name));
    let said = job.join().unwrap().expect(137, "gaugelet: summary");
    assert!(!said.stderr.contains("OOM-killed"), "{}", said.stderr);

    let [began, stat, ended] = said.stdout.lines().collect::<Vec<_>>()[..] else {
        panic!("{}", said.stdout)
    };
    let uptime = |line: &str| line.split(' ').next().unwrap().parse::<f64>().unwrap();
    assert_near(reports.figure("cpu_seconds"), cpu_seconds_in(stat), 0.1);
    assert_near(reports.figure("wall_seconds"), uptime(ended) - uptime(began), 0.2);
    assert!(reports.figure("cpu_seconds") / reports.figure("wall_seconds") < 0.55);

    // Each line has a truncated percentage of all the CPUs, so the pair may be up to 2 too low.
    let cpus = reports.numbers("cpuset.cpus")[0][0];
    let [user, system] = ["user", "sys"].map(|mode| {
        reports.numbers(&format!("cpuacct.stat {mode}"))[..3].concat().iter().sum::<f64>() / 3.0
    });
    let percent = user + system;
    kernel.assert_had_rate_between(percent / 100.0 * cpus, (percent + 2.0) / 100.0 * cpus);
}

#[test]
fn limits_reach_the_kernels_files_as_mesos_works_them_out() {
    if !needs::root() {
        return;
    }
    let files = by_version((
        &[
            "cpu.shares",
            "cpu.cfs_quota_us",
            "cpu.cfs_period_us",
            "memory.soft_limit_in_bytes",
            "memory.limit_in_bytes",
        ][..],
        &["cpu.weight", "cpu.max", "memory.low", "memory.max"][..],
    ));
    for (flags, v1, v2) in [
        (
            "--cpus 1.337 --memory 1.5g",
            "1369 133700 100000 1610612736 1610612736",
            "133 133700 100000 1610612736 1610612736",
        ),
        (
            "--cpus 500m --memory 512Mi",
            "512 50000 100000 536870912 536870912",
            "50 50000 100000 536870912 536870912",
        ),
        (
            "--cpus 0.001 --memory 1M",
            "2 1000 100000 33554432 33554432",
            "1 1000 100000 33554432 33554432",
        ),
        (
            "--cpus 3 --no-cpu-quota --memory 64M",
            "3072 -1 100000 67108864 67108864",
            "300 max 100000 67108864 67108864",
        ),
    ] {
        let top = Cgroup::new();
        let words = format!("run --quiet --name limited {flags} -- sleep 600");
        let _job = Running(top.gaugelet(&words.split(' ').collect::<Vec<_>>()).spawn().unwrap());
        let job = top.job("limited");
        let values: Vec<_> = files.iter().map(|file| read(&job, file)).collect();
        let mut expected: Vec<_> = by_version((v1, v2)).split(' ').collect();
        if !keeps_soft_limits() {
            expected[3] = &values[3];
        }
        assert_eq!(values.join(" "), expected.join(" "), "{flags}");
    }
}

#[test]
fn a_hog_over_its_memory_is_reported_as_oom_killed() {
    if !needs::root() {
        return;
    }
    let (top, reports) = (Cgroup::new(), Reports::new());
    top.forbid_swap();
    let script = "exec dd if=/dev/zero of=/dev/null bs=200M count=1";
    ran(&mut top.gaugelet(&reports.run(&["--memory", "64M"], script)))
        .expect(137, "137, OOM-killed");
    assert_eq!([reports.figure("oom_kills"), reports.figure("signal")], [1.0, 9.0]);
    assert_eq!(reports.figure("memory_limit_bytes"), 64.0 * MIB);
    assert_near(reports.figure("memory_peak_bytes"), 64.0 * MIB, 0.02);
}

#[test]
fn each_memory_threshold_is_warned_of_once() {
    if !needs::root() {
        return;
    }
    let (top, reports) = (Cgroup::new(), Reports::new());
    // The buffer is held for as long as nobody reads the pipe.
    let script = format!(
        "dd if=/dev/zero bs=60M count=1 | until [ $(grep -c 'rss [0-9]\\{{8\\}}' {}) -ge 12 ]; do sleep 0.2; done",
        reports.lines
    );
    let flags =
        ["--memory", "100M", "--interval", "100ms", "--set", "crunchstat.thresholds=25,50,90"];
    let said = ran(&mut top.gaugelet(&reports.run(&flags, &script))).expect(0, "/104857600 bytes)");
    let warned = ["25", "50", "90"].map(|percent| {
        said.stderr.matches(&format!("Container using over {percent}% of memory")).count()
    });
    assert_eq!(warned, [1, 1, 0], "{}", said.stderr);
}

#[test]
fn a_detached_grandchild_is_counted_and_what_is_left_is_killed() {
    if !needs::root() {
        return;
    }
    let (top, reports) = (Cgroup::new(), Reports::new());
    top.favour();
    let script = accounted_burner_and_sleeper();
    let said = ran(&mut top.gaugelet(&reports.run(&[], &script))).expect(0, "1 killed");
    let account = KernelAccount::parse(&said.stdout);
    assert_near(reports.figure("cpu_seconds"), account.cpu_seconds, 0.12);
    assert!(has_ended(account.sleeper));
    assert_eq!(top.made_by_gaugelet(), [""; 0]);
}

#[test]
fn peak_memory_is_given_with_and_without_the_page_cache() {
    if !needs::root() {
        return;
    }
    let (top, reports) = (Cgroup::new(), Reports::new());
    let script = format!(
        "dd if=/dev/zero of={}/file bs=1M count=60; dd if=/dev/zero of=/dev/null bs=40M count=1",
        reports.tree.root()
    );
    ran(&mut top.gaugelet(&reports.run(&[], &script))).expect(0, "without page cache");
    assert_near(reports.figure("memory_peak_bytes"), 104.0 * MIB, 0.08);
    assert_near(reports.figure("memory_peak_without_cache_bytes"), 42.0 * MIB, 0.1);
}

#[test]
fn direct_io_is_reported() {
    // v1 counts a device only once somebody has throttled it.
    if !needs::root() || !needs::optional(is_pure_v2(), "cgroup v2, as in the guest") {
        return;
    }
    let (top, reports) = (Cgroup::new(), Reports::new());
    let script = format!(
        "cd {}; dd if=/dev/zero of=file bs=1M count=24 oflag=direct; dd if=file of=/dev/null bs=1M count=8 iflag=direct",
        reports.tree.root()
    );
    ran(&mut top.gaugelet(&reports.run(&CURRENT, &script))).expect(0, "Total disk I/O on");
    assert_near(reports.figure("io_written_bytes"), 24.0 * MIB, 0.02);
    let lines = reports.numbers("blkio:");
    let [written, read] = [0, 1].map(|index| lines.last().unwrap()[index]);
    assert_near(written, 24.0 * MIB, 0.02);
    assert_near(read, 8.0 * MIB, 0.05);
    // The first write's delta is not lost for want of an earlier line.
    assert_eq!(lines.iter().map(|line| line[3]).sum::<f64>(), written);
}

#[test]
fn parallel_steps_each_append_one_whole_line() {
    if !needs::root() {
        return;
    }
    let (top, reports) = (Cgroup::new(), Reports::new());
    let shell = top.child("shell");
    let _login = shell.occupy();
    fs::write(&reports.summary, "{\"name\":\"with no newline\"}").unwrap();
    let names: Vec<_> = (0..8).map(|step| format!("{step} \"{}\n", "é".repeat(3000))).collect();
    let steps: Vec<_> = names
        .iter()
        .map(|name| {
            Running(
                shell
                    .gaugelet(
                        &reports.run(&["--quiet", "--name", name], &format!("exit {}", &name[..1])),
                    )
                    .spawn()
                    .unwrap(),
            )
        })
        .collect();
    for (index, mut step) in steps.into_iter().enumerate() {
        assert_eq!(step.0.wait().unwrap().code(), Some(index as i32));
    }
    let mut found: Vec<Value> = reports.summaries()[1..]
        .iter()
        .map(|line| json!([line["exit_status"], line["name"], line["method"]]))
        .collect();
    found.sort_by_key(|line| line[0].as_u64());
    assert_eq!(
        found,
        names
            .iter()
            .enumerate()
            .map(|(index, name)| json!([index, name, "cgroup"]))
            .collect::<Vec<_>>()
    );
    assert_eq!(top.made_by_gaugelet(), [""; 0]);
}

fn cpu_seconds_of(cgroup: &Cgroup) -> f64 {
    let (file, per_second) = by_version((("cpuacct.usage", 1e9), ("cpu.stat", 1e6)));
    // `usage_usec` comes first.
    let text = read(&cgroup.path, file);
    text.split_whitespace().find_map(|word| word.parse::<f64>().ok()).unwrap() / per_second
}

#[test]
fn a_watched_cgroup_or_pid_is_reported_from_then_on_and_left_as_it_is() {
    if !needs::root() {
        return;
    }
    for flag in ["--cgroup", "--pid"] {
        let (watched, reports) = (Cgroup::new(), Reports::new());
        watched.favour();
        let burn =
            || watched.command(&["sh", "-c", &format!("ulimit -t 1; {BURN}")]).status().unwrap();
        burn();
        let member = watched.occupy();
        let value = if flag == "--pid" { member.0.id().to_string() } else { watched.path.clone() };
        let arguments = [
            &CURRENT[..],
            &["--quiet", "--summary", &reports.summary, "--output", &reports.lines, flag, &value],
        ]
        .concat();
        let mut watcher =
            Running(crate::support::binary::gaugelet(&["run"]).args(arguments).spawn().unwrap());
        eventually("the watch has begun", || reports.numbers("cpu").pop());
        let before = cpu_seconds_of(&watched);
        burn();
        drop(member);
        assert_eq!(watcher.0.wait().unwrap().code(), Some(0));
        assert_near(reports.figure("cpu_seconds"), cpu_seconds_of(&watched) - before, 0.1);
        assert_eq!(reports.only_summary()["cgroup"], watched.path);
        assert!(watched.directories().iter().all(|directory| directory.is_dir()));
    }
}
