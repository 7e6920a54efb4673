//! Many short workloads each get a report with the kernel's count. Each runs under a parent cgroup
//! of its own, which keeps that count after the workload has gone.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;

use crate::support::binary::{Daemon, collecting};
use crate::support::cgroups::{Cgroup, by_version, cpu_seconds, file_of, read};
use crate::support::docker::{Image, docker, engine_url};
use crate::support::systemd::{boot, can_boot};
use crate::support::tree::Tree;
use crate::support::{
    assert_near, eventually, in_namespaces, needs, repository, stdout_of, unique_name,
};

const AT_ONCE: usize = 20;

/// The default interval and limits, with a state directory for the reports.
fn serve(state: &Tree, arguments: &[&str]) -> Command {
    let own = ["--plugin", "report", "--state-dir", state.root()];
    collecting(&["serve", "--listen", "127.0.0.1:0"], &[&own, arguments].concat())
}

/// `GAUGELET_TEST_ENDINGS` sets another count, for measuring.
fn count_or(default: usize) -> usize {
    std::env::var("GAUGELET_TEST_ENDINGS").map_or(default, |count| count.parse().unwrap())
}

/// The ways to start the daemon that are measured, each with the script that comes before it.
fn set_ups() -> impl Iterator<Item = (&'static str, &'static str)> {
    let all = [
        ("as mounted", "true"),
        ("no priority", "set -- setpriv --bounding-set -sys_nice \"$@\""),
        ("v1 alone", "umount /sys/fs/cgroup/unified || true"),
    ];
    all.into_iter().take(by_version((3, 2)))
}

fn burn(rounds: usize) -> String {
    format!("i=0; while [ $i -lt {rounds} ]; do i=$((i + 1)); done")
}

#[track_caller]
fn report_of(daemon: &Daemon, name: &str) -> Value {
    let reports = eventually(name, || {
        let reports =
            daemon.json(&format!("/api/v1/reports?name={name}"))["reports"].as_array()?.clone();
        (!reports.is_empty()).then_some(reports)
    });
    assert_eq!(reports.len(), 1, "{reports:?}");
    reports[0].clone()
}

/// Checks that each final report has its `parent`'s count, prints how many are final, and returns that number.
fn check_reports(what: &str, reports: &[(Value, String)]) -> usize {
    let (mut finals, mut exact, mut worst) = (0, 0, 0.0_f64);
    for (report, parent) in reports {
        let (reported, counted) =
            (report["cpu_seconds"].as_f64().unwrap_or(0.0), cpu_seconds(parent));
        let is_exact = (reported - counted).abs() <= counted / 100.0;
        assert!(is_exact || report["final"] == false, "the kernel counted {counted} s: {report}");
        finals += usize::from(report["final"] == true);
        exact += usize::from(is_exact);
        if report["final"] == true {
            worst = worst.max((reported / counted - 1.0).abs() * 100.0);
        }
    }
    let count = reports.len();
    println!(
        "{what}: of {count}, {exact} have their CPU time, and {finals} are final to {worst:.3} %"
    );
    finals
}

/// Runs containers that live 0.2 to 3 s. Returns the name and the parent cgroup of each.
fn run_containers(top: &Cgroup, team: &str, count: usize) -> Vec<(String, Cgroup)> {
    let image = Image::new();
    let containers: Vec<_> =
        (0..count).map(|number| (unique_name(), top.child(&number.to_string()))).collect();
    let run = |number: usize| {
        let (name, parent) = &containers[number];
        let script = format!(
            "dd if=/dev/zero of=/dev/null bs={}M count=1; {}; sleep {:.1}",
            4 + number % 5 * 4,
            burn(2000 + number % 7 * 1000),
            0.2 + (number * 11 % 28) as f64 / 10.0
        );
        let options = [
            "--network",
            "none",
            "--label",
            &format!("team={team}"),
            "--cgroup-parent",
            &parent.path,
        ];
        docker(
            &[&["run", "--rm", "--name", name], &options[..], &[&image.0, "sh", "-c", &script]]
                .concat(),
        );
    };
    thread::scope(|scope| {
        for first in 0..AT_ONCE {
            scope.spawn(move || (first..count).step_by(AT_ONCE).for_each(run));
        }
    });
    containers
}

fn reports_of(daemon: &Daemon, workloads: &[(String, Cgroup)]) -> Vec<(Value, String)> {
    workloads.iter().map(|(name, parent)| (report_of(daemon, name), parent.path.clone())).collect()
}

/// Runs 200 containers beside a new daemon, and returns whether it won every race.
fn check_two_hundred_containers() -> bool {
    let (top, state, team) = (Cgroup::new(), Tree::empty(), unique_name());
    let released = format!("{}/tests/frozen/team-cost-1.0/team-cost.wasm", repository().display());
    let prices = "team-cost.prices={ cpu_hour = 3600, gib_hour = 0, gpu_hour = 0 }";
    let arguments = ["--docker", &engine_url(), "--plugin", &released, "--set", prices];
    // Other tests give their own jobs the highest CPU weight.
    let own = Cgroup::new();
    own.favour();
    let enter = format!(
        "echo 0 >{}",
        file_of(&own.path, "cpu.stat").with_file_name("cgroup.procs").display()
    );
    let daemon = Daemon::spawn(in_namespaces(&[], &enter, &serve(&state, &arguments)));
    // The plugin charges nothing that was used before its first collection.
    daemon.scrape_until("it has collected", |scrape| {
        scrape.get(r#"gaugelet_plugin_up{plugin="team-cost"}"#) == Some(1.0)
    });
    let containers = run_containers(&top, &team, 200);

    let reports = reports_of(&daemon, &containers);
    if check_reports("containers", &reports) < containers.len() {
        return false;
    }
    for (report, parent) in &reports {
        let peak = read(parent, by_version(("memory.max_usage_in_bytes", "memory.peak")));
        // The parent is also charged for the kernel's record of the container's cgroup.
        let beyond_own =
            peak.parse::<f64>().unwrap() - report["memory_peak_bytes"].as_f64().unwrap();
        assert!((0.0..2e6).contains(&beyond_own), "the parent's peak is {peak}: {report}");
        assert_eq!(report["exit_reason"], "completed", "{report}");
    }
    let cost = || daemon.json("/team-cost.json")[&team]["cpu"].as_f64();
    let used = cpu_seconds(&top.path);
    let charged =
        eventually("all are charged", || cost().filter(|charged| *charged > used * 0.998));
    assert_near(charged, used, 0.002);
    true
}

#[test]
fn two_hundred_short_containers_have_final_reports_and_are_charged_in_full() {
    // A machine that stalls for some milliseconds can lose one race, and says so. A fault loses them in each round.
    if needs::docker() {
        assert!((0..3).any(|_| check_two_hundred_containers()));
    }
}

#[test]
fn systemds_scopes_and_services_have_reports_and_the_final_ones_are_exact() {
    const MAX_ROUNDS: usize = 200;
    if !can_boot() {
        return;
    }
    let (top, state, files) = (Cgroup::new(), Tree::empty(), Tree::empty());
    let daemon = Daemon::spawn(serve(&state, &[]));
    let job = files.write("job", format!("{}; sleep 0.2", burn(5000)));
    let script = format!(
        "for n in $(seq {MAX_ROUNDS}); do
            systemd-run -q --scope --slice scope$n.slice --unit job$n sh {job}
            systemd-run -q --wait -p DefaultDependencies=no --slice service$n.slice --unit job$n sh {job}
        done 2>&1"
    );
    let _systemd = boot(&top, &files, &script);
    let mut reports = [("scope", Vec::new()), ("service", Vec::new())];
    let has_final = |all: &[(Value, String)]| all.iter().any(|(report, _)| report["final"] == true);
    // systemd may remove a cgroup first, so the jobs go on until each kind has a final report.
    for number in 1..=MAX_ROUNDS {
        for (kind, all) in &mut reports {
            let slice = format!("{}/systemd/{kind}{number}.slice", top.path);
            all.push((report_of(&daemon, &format!("job{number}.{kind}")), slice));
        }
        if number >= count_or(3) && reports.iter().all(|(_, all)| has_final(all)) {
            break;
        }
    }
    for (kind, all) in &reports {
        assert!(check_reports(kind, all) > 0);
    }
}

#[test]
#[ignore = "it measures how often the race is won"]
fn shares_of_containers() {
    if !needs::docker() {
        return;
    }
    for (what, script) in set_ups() {
        let (top, state) = (Cgroup::new(), Tree::empty());
        let command = serve(&state, &["--docker", &engine_url()]);
        let daemon = Daemon::spawn(in_namespaces(&["--mount"], script, &command));
        let containers = run_containers(&top, "none", count_or(200));
        assert!(check_reports(what, &reports_of(&daemon, &containers)) > 0);
    }
}

#[test]
#[ignore = "it measures how often the race is won"]
fn shares_of_jobs_whose_parent_removes_the_cgroup_at_once() {
    if !needs::root() {
        return;
    }
    for (what, script) in set_ups() {
        let state = Tree::empty();
        let daemon = Daemon::spawn(in_namespaces(&["--mount"], script, &serve(&state, &[])));
        for pause in [0, 1, 5].map(Duration::from_millis) {
            let top = Cgroup::new();
            let run = |number: usize| {
                let (name, parent) =
                    (format!("{}.scope", unique_name()), top.child(&number.to_string()));
                let job = parent.child(&name);
                let directories = job.directories();
                stdout_of(&mut job.command(&["sh", "-c", &format!("{}; sleep 0.04", burn(5000))]));
                thread::sleep(pause);
                directories.iter().for_each(|directory| _ = fs::remove_dir(directory));
                (name, parent)
            };
            let jobs: Vec<_> = (0..count_or(100)).map(run).collect();
            check_reports(&format!("{what}, rmdir after {pause:?}"), &reports_of(&daemon, &jobs));
        }
    }
}
