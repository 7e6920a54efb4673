//! Many short workloads each get a report with the kernel's count. Each runs under a parent cgroup
//! of its own, which keeps that count after the workload has gone.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;

use crate::support::binary::{Daemon, collecting};
use crate::support::cgroups::{Cgroup, by_version, cpu_seconds, is_pure_v2, read};
use crate::support::docker::{Image, docker, engine_url};
use crate::support::guests::TEAM_COST;
use crate::support::systemd::{boot, can_boot};
use crate::support::tree::Tree;
use crate::support::{assert_near, eventually, in_namespaces, needs, stdout_of, unique_name};

const AT_ONCE: usize = 10;
const WITHOUT_V2: &str = "umount /sys/fs/cgroup/unified || true";

/// The default interval and limits, with a state directory for the reports.
fn serve(state: &Tree, arguments: &[&str]) -> Command {
    let own = ["--plugin", "report", "--state-dir", state.root()];
    collecting(&["serve", "--listen", "127.0.0.1:0"], &[&own, arguments].concat())
}

/// `GAUGELET_TEST_ENDINGS` sets another count, for measuring.
fn count_or(default: usize) -> usize {
    std::env::var("GAUGELET_TEST_ENDINGS").map_or(default, |count| count.parse().unwrap())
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
    let (mut finals, mut exact) = (0, 0);
    for (report, parent) in reports {
        let (reported, counted) =
            (report["cpu_seconds"].as_f64().unwrap_or(0.0), cpu_seconds(parent));
        let is_exact = (reported - counted).abs() <= counted / 100.0;
        assert!(is_exact || report["final"] == false, "the kernel counted {counted} s: {report}");
        finals += usize::from(report["final"] == true);
        exact += usize::from(is_exact);
    }
    println!("{what}: of {}, {finals} are final and {exact} have their CPU time", reports.len());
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
            "{}; sleep {:.1}",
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

#[test]
fn two_hundred_short_containers_have_final_reports_and_are_charged_in_full() {
    if !needs::docker() {
        return;
    }
    let (top, state, team) = (Cgroup::new(), Tree::empty(), unique_name());
    let prices = "team-cost.prices={ cpu_hour = 3600, gib_hour = 0, gpu_hour = 0 }";
    let daemon = Daemon::spawn(serve(
        &state,
        &["--docker", &engine_url(), "--plugin", &TEAM_COST, "--set", prices],
    ));
    let containers = run_containers(&top, &team, count_or(200));

    let reports = reports_of(&daemon, &containers);
    assert_eq!(check_reports("containers", &reports), containers.len());
    for (report, parent) in &reports {
        let peak = read(parent, by_version(("memory.max_usage_in_bytes", "memory.peak")));
        // The parent is also charged for the kernel's record of the container's cgroup.
        let beyond_own =
            peak.parse::<f64>().unwrap() - report["memory_peak_bytes"].as_f64().unwrap();
        assert!((0.0..1e6).contains(&beyond_own), "the parent's peak is {peak}: {report}");
        assert_eq!(report["exit_reason"], "completed", "{report}");
    }
    let cost = || daemon.json("/team-cost.json")[&team]["cpu"].as_f64();
    let used = cpu_seconds(&top.path);
    let charged =
        eventually("all are charged", || cost().filter(|charged| *charged > used * 0.999));
    assert_near(charged, used, 0.001);
}

#[test]
fn systemds_scopes_and_services_have_reports_and_the_final_ones_are_exact() {
    if !can_boot() {
        return;
    }
    let (top, state, files) = (Cgroup::new(), Tree::empty(), Tree::empty());
    let daemon = Daemon::spawn(serve(&state, &[]));
    let (count, job) = (count_or(5), files.write("job", format!("{}; sleep 0.2", burn(2000))));
    let script = format!(
        "for n in $(seq {count}); do
            systemd-run -q --scope --slice scope$n.slice --unit job$n sh {job}
            systemd-run -q --wait -p DefaultDependencies=no --slice service$n.slice --unit job$n sh {job}
            echo done $n
        done 2>&1"
    );
    let _systemd = boot(&top, &files, &script);
    for number in 1..=count {
        let is_done = |log: &String| log.contains(&format!("done {number}\n"));
        eventually("the jobs have run", || {
            fs::read_to_string(files.path("log")).ok().filter(is_done)
        });
    }
    for kind in ["scope", "service"] {
        let of_job = |number| {
            (
                report_of(&daemon, &format!("job{number}.{kind}")),
                format!("{}/systemd/{kind}{number}.slice", top.path),
            )
        };
        let reports: Vec<_> = (1..=count).map(of_job).collect();
        assert!(check_reports(kind, &reports) > 0);
    }
}

#[test]
#[ignore = "it measures how often the race is won"]
fn shares_of_containers_on_v1_alone() {
    if !needs::docker() || !needs::optional(!is_pure_v2(), "cgroup v1") {
        return;
    }
    let (top, state) = (Cgroup::new(), Tree::empty());
    let daemon = Daemon::spawn(in_namespaces(
        &["--mount"],
        WITHOUT_V2,
        &serve(&state, &["--docker", &engine_url()]),
    ));
    let containers = run_containers(&top, "none", count_or(100));
    assert!(check_reports("containers on v1 alone", &reports_of(&daemon, &containers)) > 0);
}

#[test]
#[ignore = "it measures how often the race is won"]
fn shares_of_jobs_whose_parent_removes_the_cgroup_at_once() {
    if !needs::root() {
        return;
    }
    let states = [(); 3].map(|()| Tree::empty());
    let no_priority = "set -- setpriv --bounding-set -sys_nice \"$@\"";
    let set_ups = [("as mounted", "true"), ("no priority", no_priority), ("v1 alone", WITHOUT_V2)];
    for ((what, script), state) in set_ups.into_iter().zip(&states).take(by_version((3, 2))) {
        let daemon = Daemon::spawn(in_namespaces(&["--mount"], script, &serve(state, &[])));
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
