//! Choosing where a job's cgroups go.
//!
//! v1 lets a cgroup hold both processes and children, so there the job goes beneath the caller. v2
//! gives controllers only to the children of a cgroup with no processes, which takes more thought.
//! <https://docs.kernel.org/admin-guide/cgroup-v2.html#no-internal-process-constraint>

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;

use super::owned::Owned;
use super::request::Request;
use super::systemd::{self, Unit};
use super::{errno_of, names, write};
use gaugelet_cgroupfs::layout::{Cgroup, Layout, Node};

const V1_CONTROLLERS: [&str; 5] = ["cpu", "cpuacct", "memory", "blkio", "pids"];
/// Memory is first, because its refusal shows that the cgroup has processes. `cpu` would be taken even so, and spoil it.
const V2_CONTROLLERS: [&str; 4] = ["memory", "cpu", "io", "pids"];

#[derive(Default)]
pub struct Placement {
    pub parents: Vec<Node>,
    /// What remains of a limit on processes that the job is no longer beneath.
    pub pids_left: Option<u64>,
    pub is_in_systemd_scope: bool,
    _aside: Option<Aside>,
}

/// Beneath a cgroup that the user named.
pub fn beneath(layout: &Layout, parent: &Path, request: &Request) -> Result<Placement> {
    let (parent, caller) = (layout.existing(parent)?, layout.of_process("self")?);
    for controller in ["cpu", "cpuacct", "memory"] {
        let is_on_v1 =
            |cgroup: &Cgroup| cgroup.0.iter().any(|node| node.hierarchy.holds(controller));
        ensure!(
            is_on_v1(&parent) || !is_on_v1(&caller),
            "no such cgroup in the {controller} hierarchy"
        );
    }
    if let Some(node) = parent.v2() {
        let needed: Vec<_> = request
            .controllers()
            .filter(|name| !caller.0.iter().any(|node| node.hierarchy.holds(name)))
            .collect();
        if let Err(error) = hand_down(node, &needed) {
            ensure!(needed.is_empty(), error);
        }
    }
    let is_wanted = |node: &Node| node.hierarchy.is_v2() || accounts(node);
    Ok(Placement {
        parents: parent.0.into_iter().filter(is_wanted).collect(),
        ..Placement::default()
    })
}

/// As close beneath the caller as the kernel and our rights allow.
pub fn near_caller(layout: &Layout, request: &Request) -> Result<Placement> {
    let caller = layout.of_process("self").context("cannot read /proc/self/cgroup")?;
    let mut needed = Vec::new();
    for controller in request.controllers() {
        match caller.0.iter().find(|node| node.hierarchy.holds(controller)) {
            Some(node) => ensure_writable(node)?,
            None => needed.push(controller),
        }
    }
    let mut placement = match caller.v2() {
        Some(own) => in_v2(layout, own, &needed)?,
        None if needed.is_empty() => Placement::default(),
        None => bail!("no hierarchy with the {} controller is mounted", needed[0]),
    };
    placement.parents.extend(
        caller.0.into_iter().filter(|node| accounts(node) && ensure_writable(node).is_ok()),
    );
    ensure!(!placement.parents.is_empty(), "no cgroup is delegated to this user");
    Ok(placement)
}

fn accounts(node: &Node) -> bool {
    V1_CONTROLLERS.iter().any(|controller| node.hierarchy.holds(controller))
}

fn in_v2(layout: &Layout, own: &Node, needed: &[&str]) -> Result<Placement> {
    let has_memory = own.and_ancestors().last().is_some_and(|top| top.has("memory"));
    let wanted: Vec<&str> = needed.iter().copied().chain(has_memory.then_some("memory")).collect();
    with_controllers(layout, own, &wanted, !needed.is_empty()).or_else(|cause| {
        ensure!(needed.is_empty(), cause);
        tracing::debug!("no controllers: {cause:#}");
        // Even with no controller, a cgroup counts CPU time and holds on to every process.
        let own =
            layout.of_process("self")?.v2().filter(|own| ensure_writable(own).is_ok()).cloned();
        Ok(Placement { parents: own.into_iter().collect(), ..Placement::default() })
    })
}

/// systemd takes back the controllers of any cgroup that it has not delegated, so one of those comes last.
fn with_controllers(
    layout: &Layout,
    own: &Node,
    wanted: &[&str],
    has_limits: bool,
) -> Result<Placement> {
    if wanted.is_empty() {
        return inside(own, wanted);
    }
    let unit = Unit::around(own);
    if unit.as_ref().is_none_or(|unit| unit.is_delegated) {
        let nearby = inside(own, wanted).or_else(|cause| match &unit {
            Some(unit) => beside(own, wanted, Some(&unit.node)),
            None => Err(cause),
        });
        match nearby {
            Ok(placement) => return Ok(placement),
            Err(cause) => tracing::debug!("no place near the caller: {cause:#}"),
        }
    }
    let no_scope = match systemd::enter_scope(layout, own, unit.as_ref(), wanted) {
        Ok(scope) => {
            let placement = inside(&scope.node, wanted)?;
            return Ok(Placement {
                pids_left: scope.pids_left,
                is_in_systemd_scope: true,
                ..placement
            });
        }
        Err(cause) => cause,
    };
    tracing::debug!("no systemd scope: {no_scope:#}");
    let placement = inside(own, wanted).or_else(|first_cause| {
        beside(own, wanted, None).map_err(|cause| anyhow!("{first_cause:#}, and {cause:#}"))
    })?;
    if unit.is_some() && has_limits {
        tracing::warn!(
            "systemd may drop the job's limits when it reloads, for the job has no scope of its own: {no_scope:#}"
        );
    }
    Ok(placement)
}

fn inside(own: &Node, wanted: &[&str]) -> Result<Placement> {
    ensure_writable(own)?;
    let is_alone = own.read("cgroup.procs") == Some(std::process::id().to_string());
    let is_of_use = !wanted.is_empty() && wanted.iter().all(|controller| own.has(controller));
    let aside =
        (is_alone && is_of_use && !is_real_root(own)).then(|| Aside::step(own)).transpose()?;
    hand_down(own, wanted)?;
    Ok(Placement { parents: vec![own.clone()], _aside: aside, ..Placement::default() })
}

/// Beneath the nearest ancestor that will do, and no higher than `top`.
fn beside(own: &Node, wanted: &[&str], top: Option<&Node>) -> Result<Placement> {
    let mut cause = anyhow!("no cgroup lies around it");
    let is_allowed = |node: &Node| top.is_none_or(|top| node.directory.starts_with(&top.directory));
    for parent in own.and_ancestors().skip(1).take_while(is_allowed) {
        let pids_left = check_leaving(own, &parent)?;
        ensure_writable(&parent)?;
        match hand_down(&parent, wanted) {
            Ok(()) => {
                return Ok(Placement { parents: vec![parent], pids_left, ..Placement::default() });
            }
            Err(error) => cause = error,
        }
    }
    Err(cause)
}

/// Fails if a job beneath `ancestor` would escape a limit of `own`'s. systemd gives nearly every unit a
/// limit on processes, so what remains of that one is returned for the job to take along.
pub fn check_leaving(own: &Node, ancestor: &Node) -> Result<Option<u64>> {
    let mut pids_left = None;
    for node in own.and_ancestors().take_while(|node| node.path != ancestor.path) {
        ensure!(!names::is_job(node.name()), "a cgroup beside {} would escape that job", node.path);
        let files = fs::read_dir(&node.directory)?
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        if let Some(file) = files.filter(|file| is_limit_set(&node, file)).min() {
            bail!("a cgroup beside {} would escape its {file}", node.path);
        }
        let number = |file| node.read(file)?.parse::<u64>().ok();
        let left = number("pids.max")
            .map(|most| most.saturating_sub(number("pids.current").unwrap_or(0)).max(1));
        pids_left = pids_left.into_iter().chain(left).min();
    }
    Ok(pids_left)
}

fn is_limit_set(node: &Node, file: &str) -> bool {
    let is_number = |word: &str| word.parse::<f64>().is_ok_and(|number| number < 2f64.powi(62));
    let text = || node.read(file).unwrap_or_default();
    match file {
        "pids.max" => false,
        "cpuset.cpus" | "cpuset.mems" => !text().is_empty(),
        "cpu.max" => text().split(' ').take(1).any(is_number),
        _ => {
            (file.ends_with(".max") || file.ends_with(".high"))
                && text().split([' ', '\n', '=']).any(is_number)
        }
    }
}

fn ensure_writable(node: &Node) -> Result<()> {
    let may_write = |path: &Path| {
        accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS).map_err(std::io::Error::from)
    };
    // On v2, moving a process needs the right to write this file in the cgroup around both ends.
    let members = if node.hierarchy.is_v2() {
        may_write(&node.directory.join("cgroup.procs"))
    } else {
        Ok(())
    };
    may_write(&node.directory)
        .and(members)
        .with_context(|| format!("cannot write to {}", node.directory.display()))
}

/// The top of a cgroup namespace has this file, and the real root, which may hold processes, has not.
fn is_real_root(node: &Node) -> bool {
    !node.directory.join("cgroup.type").exists()
}

/// Gives a cgroup's children every controller that it can, and fails unless they then have the `needed` ones.
fn hand_down(parent: &Node, needed: &[&str]) -> Result<()> {
    if let Some(missing) = needed.iter().find(|controller| !parent.has(controller)) {
        bail!("{} has no {missing} controller", parent.directory.display());
    }
    let enabled = parent.read("cgroup.subtree_control").unwrap_or_default();
    let is_occupied = || {
        !is_real_root(parent) && parent.read("cgroup.procs").is_some_and(|pids| !pids.is_empty())
    };
    for controller in V2_CONTROLLERS
        .into_iter()
        .filter(|name| parent.has(name) && !enabled.split(' ').any(|other| other == *name))
    {
        let outcome = match is_occupied() {
            true => Err(anyhow!(
                "{} holds other processes, so its children can have no controllers",
                parent.directory.display()
            )),
            false => write(parent, "cgroup.subtree_control", &format!("+{controller}")),
        };
        if needed.contains(&controller) {
            outcome?;
        }
    }
    Ok(())
}

/// We were alone in our cgroup, and have moved to a child of it. Dropping this moves us back.
struct Aside {
    home: Node,
    leaf: Owned,
}

impl Aside {
    fn step(home: &Node) -> Result<Aside> {
        let leaf = Owned::make(home, &names::for_wrapper())?;
        write(&leaf.node, "cgroup.procs", "0")?;
        Ok(Aside { home: home.clone(), leaf })
    }

    fn step_back(&self) -> Result<()> {
        let is_in_use = |directory: &std::path::PathBuf| {
            *directory != self.leaf.node.directory
                && directory.file_name().and_then(|name| name.to_str()).is_some_and(names::is_job)
        };
        ensure!(!self.home.subtree().iter().any(is_in_use), "another job needs its controllers");
        for controller in
            self.home.read("cgroup.subtree_control").unwrap_or_default().split_whitespace().rev()
        {
            write(&self.home, "cgroup.subtree_control", &format!("-{controller}"))?;
        }
        for pid in self.leaf.node.pids() {
            match write(&self.home, "cgroup.procs", &pid.to_string()) {
                // One of our helpers has ended meanwhile.
                Err(error) if errno_of(&error) == Some(Errno::SRCH) => {}
                other => other?,
            }
        }
        Ok(())
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        if let Err(error) = self.step_back() {
            tracing::warn!("cannot move back to {}: {error:#}", self.home.directory.display());
        }
    }
}
