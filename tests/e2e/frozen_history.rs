//! The history of format 1 can be read and continued. Its figures are those of `make.sh` beside it.

use std::fs;
use std::process::Command;

use rusqlite::Connection;
use serde_json::Value;

use crate::support::binary::gaugelet;
use crate::support::history::{Kept, let_timer_tick, stop};
use crate::support::scrape::Scrape;
use crate::support::tree::Tree;
use crate::support::{repository, stdout_of};

fn installed() -> Kept {
    let frozen = repository().join("tests/frozen/history-1");
    let check = ["--check", "--strict", "SHA256SUMS"];
    stdout_of(Command::new("sha256sum").args(check).current_dir(&frozen));
    let kept = Kept::new();
    kept.tree.write("state/history.sqlite", fs::read(frozen.join("history.sqlite")).unwrap());
    kept
}

fn path(container: &str) -> String {
    format!("/docker/{}", container.repeat(64))
}

fn ended() -> [(String, f64, f64); 2] {
    [(path("b"), 6.5, 67108864.0), (path("c"), 9.0, 12288.0)]
}

/// The cgroup, CPU seconds and peak of each report, in the order of the cgroups.
fn figures(lines: &str) -> Vec<(String, f64, f64)> {
    let reports = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut figures: Vec<_> = reports
        .map(|report| {
            let number = |key: &str| report[key].as_f64().unwrap();
            let cgroup = report["cgroup"].as_str().unwrap().to_owned();
            (cgroup, number("cpu_seconds"), number("memory_peak_bytes"))
        })
        .collect();
    figures.sort_by(|one, other| one.0.cmp(&other.0));
    figures
}

#[test]
fn its_frames_and_endings_are_replayed() {
    let kept = installed();
    let replay = |flags: &[&str]| stdout_of(&mut kept.once(flags));
    let cpu = |scrape: &Scrape| {
        let selector = |name| format!("container_cpu_usage_seconds_total{{id=\"{}\"}}", path(name));
        ["a", "b", "c"].map(|name| scrape.get(&selector(name)))
    };
    let first = Scrape::parse(&replay(&["--plugin", "containers", "--count", "1"]));
    assert_eq!(cpu(&first), [Some(1.0), Some(5.0), Some(9.0)]);
    let last = Scrape::parse(&replay(&["--plugin", "containers"]));
    assert_eq!(cpu(&last), [Some(3.0), None, None]);
    last.expect(
        &format!("id=\"{}\"", path("a")),
        &[
            ("container_memory_usage_bytes", Some(20480.0)),
            ("container_pressure_cpu_waiting_seconds_total", Some(0.25)),
        ],
    );
    assert_eq!(figures(&replay(&["--plugin", "report", "--lines"])), ended());
}

#[test]
fn its_reports_are_printed_and_queried() {
    let kept = installed();
    let report = ["report", "--format", "json", "--state-dir", &kept.state_dir];
    assert_eq!(figures(&stdout_of(&mut gaugelet(&report))), ended());
    let file = Connection::open(kept.tree.path("state/history.sqlite")).unwrap();
    let sql = "SELECT cpu_seconds, final FROM reports WHERE container_id LIKE 'b%'";
    assert_eq!(file.query_row(sql, [], |row| row.try_into()), Ok((6.5, false)));
}

#[test]
fn a_daemon_goes_on_from_it() {
    let kept = installed();
    let machine = Tree::v2(&[]);
    // The sample's monotonic clock may be of this very boot, and so count as old.
    let daemon = kept.serve("history = { max_age = '3000d' }", &["--root", machine.root()]);
    let_timer_tick(&daemon);
    stop(daemon);
    let reports = figures(&stdout_of(&mut kept.once(&["--plugin", "report", "--lines"])));
    assert_eq!((reports.len(), &reports[0]), (3, &(path("a"), 3.0, 20480.0)));
}
