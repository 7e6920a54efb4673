//! `gaugelet run` as root under a real systemd.

use std::fs;

use crate::support::binary::BINARY;
use crate::support::cgroups::Cgroup;
use crate::support::eventually;
use crate::support::jobs::Reports;
use crate::support::systemd::{boot, can_boot};

#[test]
fn root_gets_a_scope_whose_quota_outlasts_a_reload_and_which_stops_with_its_service() {
    if !can_boot() {
        return;
    }
    let reports = Reports::new();
    let job = reports.tree.write(
        "job",
        "systemctl daemon-reload
        echo quota $(cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpu.max)
        systemctl --no-block stop build.service
        exec sleep 600",
    );
    let script =
        format!("{BINARY} run --quiet --cpus 0.9 --summary {} sh {job}; true", reports.summary);
    let top = Cgroup::new();
    let _systemd = boot(&top, &reports.tree, &script);

    let log = || fs::read_to_string(reports.tree.path("log")).unwrap_or_default();
    eventually("the job has begun", || log().contains("quota").then_some(()));
    assert!(log().contains("quota 90000 100000\n"), "{}", log());
    eventually("the job has ended", || {
        fs::read_to_string(&reports.summary).unwrap().ends_with('\n').then_some(())
    });
    let summary = reports.only_summary();
    assert_eq!(summary["method"], "systemd-scope", "{}", log());
    assert!(summary["cgroup"].as_str().unwrap().starts_with("/ci.slice/gaugelet-wrapper-"));
    assert_eq!(summary["signal"], 15);
}
