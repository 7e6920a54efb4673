//! A real systemd, which boots in namespaces of its own in the v2 guest.

use std::process::{Command, Stdio};

use super::binary::{Running, cache_directory};
use super::cgroups::Cgroup;
use super::needs;
use super::tree::Tree;

const BUS_CONFIG: &str = r#"<busconfig>
  <type>system</type>
  <listen>systemd:</listen>
  <policy context="default">
    <allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
  </policy>
</busconfig>"#;

/// Starts a system manager that has only a bus and `build.service`, which runs `script` in `ci.slice`.
pub fn boot(top: &Cgroup, files: &Tree, script: &str) -> Running {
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

pub fn can_boot() -> bool {
    needs::optional(needs::is_in_guest(), "the guest")
        && needs::programs(&["/lib/systemd/systemd", "/usr/bin/dbus-daemon"])
}
