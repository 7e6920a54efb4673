//! Asking systemd for a cgroup of our own: the system's manager for root, and the user's for anyone else.
//! <https://systemd.io/CGROUP_DELEGATION/>

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gaugelet_cgroupfs::layout::{Layout, Node};

use super::names;
use super::nesting::check_escape;

/// This is D-Bus's default. It is long because systemd answers nothing while it reloads.
const TIMEOUT: Duration = Duration::from_secs(25);
/// This directory exists if systemd booted the machine; see `sd_booted(3)`.
const BOOT_MARK: &str = "/run/systemd/system";
const START_UNIT: [&str; 6] = [
    "call",
    "org.freedesktop.systemd1",
    "/org/freedesktop/systemd1",
    "org.freedesktop.systemd1.Manager",
    "StartTransientUnit",
    "ssa(sv)a(sa(sv))",
];

/// The innermost service or scope around the caller.
pub struct Unit {
    pub node: Node,
    /// Whether systemd leaves the cgroups beneath the unit alone.
    pub is_delegated: bool,
}

/// A scope that this process has moved into.
pub struct Scope {
    pub node: Node,
    /// What remains of any limit on processes that the move escaped.
    pub pids_left: Option<u64>,
}

/// Which manager to ask for a scope, and with what properties.
struct ScopeRequest {
    /// busctl's flag for the manager's bus.
    bus: &'static str,
    /// Each is a name, a D-Bus type and a value, as busctl takes them.
    properties: Vec<String>,
    pids_left: Option<u64>,
}

impl Unit {
    pub fn around(caller: &Node) -> Option<Unit> {
        if !Path::new(BOOT_MARK).is_dir() {
            return None;
        }
        let is_unit =
            |node: &Node| [".service", ".scope"].iter().any(|end| node.name().ends_with(end));
        let node = caller.and_ancestors().find(is_unit)?;
        let is_marked = |name| rustix::fs::getxattr(&node.directory, name, &mut [0_u8; 8]).is_ok();
        // Older versions leave no mark, but only a delegated unit has cgroups beneath it.
        let is_delegated =
            node.path != caller.path || is_marked("user.delegate") || is_marked("trusted.delegate");
        Some(Unit { node, is_delegated })
    }
}

/// Asks systemd for a delegated scope, and waits until this process is in it.
pub fn enter_scope(
    layout: &Layout,
    caller: &Node,
    unit: Option<&Unit>,
    controllers: &[&str],
) -> Result<Scope> {
    let mut request = match rustix::process::geteuid().as_raw() {
        0 => request_for_root(caller, unit.context("systemd does not manage this cgroup")?)?,
        user => request_for_user(caller, user, controllers)?,
    };
    request.properties.extend([
        format!("PIDs au 1 {}", std::process::id()),
        "Delegate b true".to_owned(),
        "CollectMode s inactive-or-failed".to_owned(),
    ]);
    let name = format!("{}.scope", names::for_wrapper());
    let output = Command::new("busctl")
        .args([request.bus, &format!("--timeout={}", TIMEOUT.as_secs()), "--"])
        .args(START_UNIT)
        .args([&name, "fail", &request.properties.len().to_string()])
        // Splitting is safe, because no unit's name has a space in it.
        .args(request.properties.iter().flat_map(|property| property.split(' ')))
        .arg("0")
        .stdin(Stdio::null())
        .output()
        .context("cannot run busctl")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());

    // The call only queues the move.
    let asked = Instant::now();
    loop {
        if let Some(node) = layout.of_process("self")?.v2().filter(|now| now.name() == name) {
            return Ok(Scope { node: node.clone(), pids_left: request.pids_left });
        }
        ensure!(asked.elapsed() < TIMEOUT, "systemd did not move us to {name}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The scope goes in the caller's own slice, so that the slice's limits still bind.
fn request_for_root(caller: &Node, unit: &Unit) -> Result<ScopeRequest> {
    // After `sudo` in a desktop's terminal, the unit is one that only the user's manager knows.
    let user_manager = caller.and_ancestors().find(|node| node.name().starts_with("user@"));
    let system_unit = user_manager.as_ref().unwrap_or(&unit.node);
    let slice = system_unit.and_ancestors().nth(1).context("its unit is in no slice")?;
    let slice_name = if slice.name().ends_with(".slice") { slice.name() } else { "-.slice" };
    let mut properties = vec![format!("Slice s {slice_name}")];
    // Stopping a service must still stop what it started.
    if user_manager.is_none() && system_unit.name().ends_with(".service") {
        properties.push(format!("PartOf as 1 {}", system_unit.name()));
    }
    Ok(ScopeRequest { bus: "--system", properties, pids_left: check_escape(caller, &slice)? })
}

fn request_for_user(caller: &Node, user: u32, controllers: &[&str]) -> Result<ScopeRequest> {
    // From anywhere else, such as a Slurm step or a service, a scope would escape whatever keeps track of us.
    let slice = caller
        .and_ancestors()
        .find(|node| node.name() == format!("user-{user}.slice"))
        .context("this is no login session")?;
    let manager = slice.child(&format!("user@{user}.service"));
    ensure!(
        controllers.iter().all(|controller| manager.has(controller)),
        "{} lacks a controller",
        manager.path
    );
    let ancestor = if caller.directory.starts_with(&manager.directory) { &manager } else { &slice };
    Ok(ScopeRequest {
        bus: "--user",
        properties: Vec::new(),
        pids_left: check_escape(caller, ancestor)?,
    })
}
