//! Choosing where a job's cgroups go. `docs/run.md` lists the places in order.
//!
//! On v1 a cgroup can hold both processes and children, so the job goes beneath the caller. On v2
//! that often fails (see [`super::nesting`]), and other places are tried.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gaugelet_cgroupfs::layout::{Cgroup, Layout, Node};

use super::files::ensure_writable;
use super::nesting::{WrapperLeaf, check_escape, enable_controllers, is_real_root};
use super::request::Request;
use super::systemd::{self, Unit};

/// The v1 hierarchies in which a job gets a cgroup.
const V1_CONTROLLERS: [&str; 5] = ["cpu", "cpuacct", "memory", "blkio", "pids"];

#[derive(Default)]
pub struct Placement {
    /// The job's parent in each hierarchy.
    pub parents: Vec<Node>,
    /// What remains of a limit on processes that the job is no longer beneath.
    pub pids_left: Option<u64>,
    pub is_in_systemd_scope: bool,
    _wrapper_leaf: Option<WrapperLeaf>,
}

/// Places the job beneath a cgroup that the user named.
pub fn beneath(layout: &Layout, parent: &Path, request: &Request) -> Result<Placement> {
    let parent = layout.existing(parent)?;
    let caller = layout.of_process("self")?;
    for controller in ["cpu", "cpuacct", "memory"] {
        ensure!(
            v1_node(&parent, controller).is_some() || v1_node(&caller, controller).is_none(),
            "no such cgroup in the {controller} hierarchy"
        );
    }
    if let Some(node) = parent.v2() {
        let mut needed = request.controllers();
        needed.retain(|controller| v1_node(&caller, controller).is_none());
        if let Err(error) = enable_controllers(node, &needed)
            && !needed.is_empty()
        {
            return Err(error);
        }
    }
    let mut parents = parent.nodes;
    parents.retain(|node| node.hierarchy.is_v2() || has_v1_controller(node));
    Ok(Placement { parents, ..Placement::default() })
}

/// Places the job as close to the caller as the kernel and our rights allow.
pub fn near_caller(layout: &Layout, request: &Request) -> Result<Placement> {
    let caller = layout.of_process("self").context("cannot read /proc/self/cgroup")?;
    let mut needed_on_v2 = Vec::new();
    for controller in request.controllers() {
        match v1_node(&caller, controller) {
            Some(node) => ensure_writable(node)?,
            None => needed_on_v2.push(controller),
        }
    }
    let mut placement = match caller.v2() {
        Some(node) => place_on_v2(layout, node, &needed_on_v2)?,
        None if needed_on_v2.is_empty() => Placement::default(),
        None => bail!("no hierarchy with the {} controller is mounted", needed_on_v2[0]),
    };
    for node in caller.nodes {
        if has_v1_controller(&node) && ensure_writable(&node).is_ok() {
            placement.parents.push(node);
        }
    }
    ensure!(!placement.parents.is_empty(), "no cgroup is delegated to this user");
    Ok(placement)
}

fn v1_node<'a>(cgroup: &'a Cgroup, controller: &str) -> Option<&'a Node> {
    cgroup.nodes.iter().find(|node| node.hierarchy.holds(controller))
}

fn has_v1_controller(node: &Node) -> bool {
    V1_CONTROLLERS.iter().any(|controller| node.hierarchy.holds(controller))
}

/// `needed` has the controllers of the job's limits. `memory` is wanted even with no limit, to measure.
fn place_on_v2(layout: &Layout, caller: &Node, needed: &[&str]) -> Result<Placement> {
    let has_limits = !needed.is_empty();
    let mut wanted = needed.to_vec();
    if caller.and_ancestors().last().is_some_and(|root| root.has("memory")) {
        wanted.push("memory");
    }
    match place_with_controllers(layout, caller, &wanted, has_limits) {
        Err(cause) if !has_limits => tracing::debug!("no controllers: {cause:#}"),
        other => return other,
    }
    // Even with no controller, a cgroup counts CPU time and keeps track of every process.
    // Our cgroup is read again, because the attempt may have moved us into a scope.
    let mut placement = Placement::default();
    if let Some(node) = layout.of_process("self")?.v2()
        && ensure_writable(node).is_ok()
    {
        placement.parents.push(node.clone());
    }
    Ok(placement)
}

/// systemd takes back the controllers of any cgroup that it has not delegated, so those are tried last.
fn place_with_controllers(
    layout: &Layout,
    caller: &Node,
    wanted: &[&str],
    has_limits: bool,
) -> Result<Placement> {
    if wanted.is_empty() {
        return place_inside(caller, wanted);
    }
    let unit = Unit::around(caller);
    if unit.as_ref().is_none_or(|unit| unit.is_delegated) {
        let nearby = place_inside(caller, wanted).or_else(|cause| match &unit {
            Some(unit) => place_beside(caller, wanted, Some(&unit.node)),
            None => Err(cause),
        });
        match nearby {
            Ok(placement) => return Ok(placement),
            Err(cause) => tracing::debug!("no place near the caller: {cause:#}"),
        }
    }
    let scope_error = match systemd::enter_scope(layout, caller, unit.as_ref(), wanted) {
        Ok(scope) => {
            let mut placement = place_inside(&scope.node, wanted)?;
            placement.pids_left = scope.pids_left;
            placement.is_in_systemd_scope = true;
            return Ok(placement);
        }
        Err(error) => error,
    };
    tracing::debug!("no systemd scope: {scope_error:#}");
    let placement = place_inside(caller, wanted).or_else(|first_cause| {
        place_beside(caller, wanted, None)
            .map_err(|cause| anyhow!("{first_cause:#}, and {cause:#}"))
    })?;
    if unit.is_some() && has_limits {
        tracing::warn!(
            "systemd may drop the job's limits when it reloads, for the job has no scope of its own: {scope_error:#}"
        );
    }
    Ok(placement)
}

/// Places the job beneath the caller's cgroup. If we are alone there, we first move out of the way.
fn place_inside(caller: &Node, wanted: &[&str]) -> Result<Placement> {
    ensure_writable(caller)?;
    let is_alone = caller.read("cgroup.procs") == Some(std::process::id().to_string());
    let has_wanted = !wanted.is_empty() && wanted.iter().all(|controller| caller.has(controller));
    let mut placement = Placement { parents: vec![caller.clone()], ..Placement::default() };
    if is_alone && has_wanted && !is_real_root(caller) {
        placement._wrapper_leaf = Some(WrapperLeaf::enter(caller)?);
    }
    enable_controllers(caller, wanted)?;
    Ok(placement)
}

/// Places the job beneath the caller's nearest ancestor that can enable `wanted`, no higher than `top`.
fn place_beside(caller: &Node, wanted: &[&str], top: Option<&Node>) -> Result<Placement> {
    let mut cause = anyhow!("no cgroup lies around it");
    let is_allowed = |node: &Node| top.is_none_or(|top| node.directory.starts_with(&top.directory));
    for parent in caller.and_ancestors().skip(1).take_while(is_allowed) {
        let pids_left = check_escape(caller, &parent)?;
        ensure_writable(&parent)?;
        match enable_controllers(&parent, wanted) {
            Ok(()) => {
                return Ok(Placement { parents: vec![parent], pids_left, ..Placement::default() });
            }
            Err(error) => cause = error,
        }
    }
    Err(cause)
}
