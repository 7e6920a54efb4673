//! Asking the user's systemd for a cgroup of our own.
//! <https://systemd.io/CGROUP_DELEGATION/>

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::names;
use super::placement::check_leaving;
use crate::sources::cgroup::layout::{Layout, Node};

const PATIENCE: Duration = Duration::from_secs(5);

/// Moves this process into a new scope. Returns that, and what remains of any limit on processes that it left.
pub fn enter_scope(
    layout: &Layout,
    own: &Node,
    controllers: &[&str],
) -> Result<(Node, Option<u64>)> {
    let user = rustix::process::geteuid().as_raw();
    ensure!(user != 0 && !controllers.is_empty(), "none is needed");
    // From anywhere else, such as a Slurm step or a service, a scope would escape whatever keeps track of us.
    let slice = own
        .and_ancestors()
        .find(|node| node.name() == format!("user-{user}.slice"))
        .context("this is no login session")?;
    let manager = slice.child(&format!("user@{user}.service"));
    ensure!(
        controllers.iter().all(|controller| manager.has(controller)),
        "{} lacks a controller",
        manager.path
    );
    let pids_left = check_leaving(
        own,
        if own.directory.starts_with(&manager.directory) { &manager } else { &slice },
    )?;

    let unit = format!("{}.scope", names::for_wrapper());
    let call = format!(
        "--user --timeout={} call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager StartTransientUnit \
         ssa(sv)a(sa(sv)) {unit} fail 3 PIDs au 1 {} Delegate b true CollectMode s inactive-or-failed 0",
        PATIENCE.as_secs(),
        std::process::id()
    );
    let output = Command::new("busctl")
        .args(call.split(' '))
        .stdin(Stdio::null())
        .output()
        .context("cannot run busctl")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());

    // The call only queues the move.
    let asked = Instant::now();
    loop {
        if let Some(scope) = layout.of_process("self")?.v2().filter(|now| now.name() == unit) {
            return Ok((scope.clone(), pids_left));
        }
        ensure!(asked.elapsed() < PATIENCE, "systemd did not move us to {unit}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
