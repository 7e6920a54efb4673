//! `gaugelet run` as root under a real systemd, which boots in namespaces of its own in the v2 guest.

use std::fs;
use std::process::{Command, Stdio};

use crate::support::binary::{BINARY, Running, cache_directory};
use crate::support::cgroups::Cgroup;
use crate::support::jobs::Reports;
use crate::support::tree::Tree;
use crate::support::{eventually, needs};

const BUS_CONFIG: &str = r#"<busconfig>
  <type>system</type>
  <listen>systemd:</listen>
  <policy context="default">
    <allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
  </policy>
</busconfig>"#;

/// Starts a system manager that has only a bus and `build.service`, which runs `script` in `ci.slice`.
fn boot(top: &Cgroup, files: &Tree, script: &str) -> Running {
    let bus_config = files.write("bus.conf", BUS_CONFIG);
    let wait_for_bus =
        "until busctl status org.freedesktop.systemd1 >/dev/null 2>&1; do sleep 0.2; done";
    let script = files.write("script", format!("{wait_for_bus}\n{script}"));
    let log = files.path("log").display().to_string();
    let cache = cache_directory();
    for (unit, text) in [
        ("dbus.socket", "[Socket]\nListenStream=/run/dbus/system_bus_socket".to_owned()),
        (
            "dbus.service",
            format!(
                "Requires=dbus.socket\nAfter=dbus.socket\n[Service]\n\
                 ExecStart=/usr/bin/dbus-daemon --config-file={bus_config} --nofork --nopidfile"
            ),
        ),
        (
            "build.service",
            format!(
                "Requires=dbus.service\nAfter=dbus.service\n[Service]\nSlice=ci.slice\n\
                 Environment=CACHE_DIRECTORY={cache}\nStandardOutput=append:{log}\nExecStart=/bin/sh {script}"
            ),
        ),
    ] {
        files.write(&format!("units/{unit}"), format!("[Unit]\nDefaultDependencies=no\n{text}\n"));
    }
    // The outer `unshare` waits outside systemd's tree, whose top must hold no process.
    let enter = format!(
        "cd /sys/fs/cgroup{}; mkdir systemd; echo 0 >systemd/cgroup.procs; cd /; exec \"$@\"",
        top.path
    );
    let start = "umount -l /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup
        for name in systemd dbus; do mkdir -p /run/$name; mount -t tmpfs none /run/$name; done
        exec /lib/systemd/systemd --unit=build.service --log-target=null --default-standard-output=null";
    top.write("cgroup.subtree_control", "+cpu +io +memory +pids");
    let mut command = Command::new("unshare");
    command.args(["--kill-child", "--pid", "--mount-proc", "--uts", "--net", "--ipc"]);
    command.args(["sh", "-ec", &enter, "sh", "unshare", "--cgroup", "sh", "-ec", start]);
    // A reload reads each scope back from the second directory.
    let unit_path = format!("{}/units:/run/systemd/transient", files.root());
    command.env("container", "test").env("SYSTEMD_UNIT_PATH", unit_path);
    command.env("SYSTEMD_GENERATOR_PATH", files.path("none"));
    Running(command.stdin(Stdio::null()).spawn().unwrap())
}

#[test]
fn root_gets_a_scope_whose_quota_outlasts_a_reload_and_which_stops_with_its_service() {
    if !needs::optional(needs::is_in_guest(), "the guest")
        || !needs::programs(&["/lib/systemd/systemd", "/usr/bin/dbus-daemon"])
    {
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
