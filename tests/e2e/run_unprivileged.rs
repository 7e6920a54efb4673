//! `gaugelet run` without root. The tests need it, to become another user. These run in the v2 guest too.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use crate::support::binary::Running;
use crate::support::cgroups::{Cgroup, is_pure_v2};
use crate::support::jobs::{
    KernelAccount, NOBODY, Nobody, Reports, accounted_burner_and_sleeper, cpu_seconds_in, ran,
};
use crate::support::{assert_near, eventually, has_ended, needs};

const HOG: &str = "exec dd if=/dev/zero of=/dev/null bs=200M count=1";

/// Runs a burner and a sleeper with a large buffer at once, and checks that neither is charged for the other.
fn assert_each_reports_its_own(user: &Nobody, shell: &Cgroup, method: &str) {
    let (burner, sleeper) = (Reports::new(), Reports::new());
    let script = format!(
        "dd if=/dev/zero bs=50M count=1 2>/dev/null; read -r line </proc/$$/stat; echo $line >{}/stat",
        sleeper.tree.root()
    );
    let mut command = user.gaugelet(shell, &sleeper.run(&["--quiet"], &script));
    let mut sleeping = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut pipe = sleeping.0.stdout.take().unwrap();
    std::io::Read::read_exact(&mut pipe, &mut [0]).unwrap();

    let script = accounted_burner_and_sleeper();
    let said = ran(&mut user.gaugelet(shell, &burner.run(&[], &script))).expect(0, method);
    drop(pipe);
    sleeping.0.wait().unwrap();

    let account = KernelAccount::parse(&said.stdout);
    assert!(has_ended(account.sleeper));
    assert_eq!([&burner.only_summary()["method"], &sleeper.only_summary()["method"]], [method; 2]);
    assert_near(burner.figure("cpu_seconds"), account.cpu_seconds, 0.12);
    // Filling its buffer can take a second under emulation.
    let own = cpu_seconds_in(&fs::read_to_string(sleeper.tree.path("stat")).unwrap());
    assert!((sleeper.figure("cpu_seconds") - own).abs() < 0.4, "{}", sleeper.only_summary());
    assert_near(sleeper.figure("memory_peak_without_cache_bytes"), 53e6, 0.1);
    assert!(burner.figure("memory_peak_without_cache_bytes") < 20e6, "{}", burner.only_summary());
}

#[test]
fn with_no_cgroup_to_be_had_two_runs_each_report_their_own_process_tree() {
    if !needs::root() {
        return;
    }
    let (shell, user) = (Cgroup::new(), Nobody::new());
    shell.favour();
    assert_each_reports_its_own(&user, &shell, "process-tree");
    for limit in [["--cpus", "1"], ["--memory", "64M"]] {
        let said =
            ran(&mut user.gaugelet(&shell, &[&["run"], &limit[..], &["echo", "started"]].concat()));
        assert_eq!(said.expect(125, "the command was not started").stdout, "");
    }
}

#[test]
fn a_delegated_cgroup_measures_and_limits() {
    if !needs::root() {
        return;
    }
    let (top, user, reports) = (Cgroup::new(), Nobody::new(), Reports::new());
    top.favour();
    top.forbid_swap();
    let shell = top.child("shell");
    top.delegate(NOBODY);
    let _login = shell.occupy();
    assert_each_reports_its_own(&user, &shell, "cgroup");
    ran(&mut user.gaugelet(&shell, &reports.run(&["--memory", "64M"], HOG)))
        .expect(137, "OOM-killed");
    assert_eq!(top.made_by_gaugelet(), [""; 0]);
}

#[test]
fn a_login_session_gets_a_scope_from_the_users_real_systemd() {
    if !needs::optional(needs::is_in_guest() && is_pure_v2(), "the guest")
        || !needs::programs(&["/lib/systemd/systemd", "/usr/bin/dbus-daemon"])
    {
        return;
    }
    let (top, user, reports) = (Cgroup::new(), Nobody::new(), Reports::new());
    // As logind lays it out.
    let slice = top.child(&format!("user-{NOBODY}.slice"));
    let (session, manager) =
        (slice.child("session-1.scope"), slice.child(&format!("user@{NOBODY}.service")));
    manager.delegate(NOBODY);
    // In place of the system's manager, which moves a process for a user's that may not.
    std::os::unix::fs::chown(slice.directories()[0].join("cgroup.procs"), Some(NOBODY), None)
        .unwrap();
    fs::create_dir_all("/run/systemd/system").unwrap();
    for (unit, text) in [
        ("dbus.socket", "[Socket]\nListenStream=%t/bus\n"),
        (
            "dbus.service",
            "[Unit]\nRequires=dbus.socket\n[Service]\nExecStart=/usr/bin/dbus-daemon --session --address=systemd: --nofork --nopidfile --systemd-activation\n",
        ),
        ("default.target", "[Unit]\nRequires=dbus.service\n"),
        ("basic.target", "[Unit]\n"),
    ] {
        user.0.write(&format!(".config/systemd/user/{unit}"), text);
    }
    let _systemd =
        Running(user.command(&manager, &["/lib/systemd/systemd", "--user"]).spawn().unwrap());
    eventually("systemd is on its bus", || {
        let asked = user
            .command(&session, &["busctl", "--user", "status", "org.freedesktop.systemd1"])
            .output()
            .unwrap();
        asked.status.success().then_some(())
    });

    let _login = session.occupy();
    ran(&mut user.gaugelet(&session, &reports.run(&["--memory", "64M", "--cpus", "1"], HOG)))
        .expect(137, "OOM-killed");
    let summary = reports.only_summary();
    assert_eq!(summary["method"], "systemd-scope");
    assert!(Path::new(summary["cgroup"].as_str().unwrap()).starts_with(&manager.path), "{summary}");
    eventually("the scope is gone", || top.made_by_gaugelet().is_empty().then_some(()));
}
