//! A command's own cgroups, from their creation to their removal.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use gaugelet_cgroupfs::layout::{Cgroup, Layout, Node};
use gaugelet_sources::run::NestedKills;

use super::files::write;
use super::owned::OwnedCgroup;
use super::placement::{self, Placement};
use super::request::Request;
use super::{limits, names, oom_alarm};

/// Dropping a job removes its cgroups.
pub struct Job {
    pub cgroup: Cgroup,
    _owned: Vec<OwnedCgroup>,
    /// This is dropped last, because we can return to our original cgroup only once the job's are gone.
    placement: Placement,
}

impl Job {
    /// Makes a cgroup in each hierarchy and sets the limits. After a failure, none is left.
    pub fn create(
        layout: &Layout,
        parent: Option<&Path>,
        name: Option<&str>,
        request: &Request,
    ) -> Result<Job> {
        let placement = match parent {
            Some(parent) => placement::beneath(layout, parent, request)
                .with_context(|| format!("--cgroup-parent {}", parent.display()))?,
            None => placement::near_caller(layout, request)?,
        };
        let name = names::for_job(name);
        let mut owned = Vec::new();
        for parent in &placement.parents {
            owned.push(OwnedCgroup::create(parent, &name)?);
        }
        let cgroup = Cgroup { nodes: owned.iter().map(|owned| owned.node.clone()).collect() };
        limits::apply(&cgroup, request, true)?;
        if let Some(pids_left) = placement.pids_left {
            let node = cgroup
                .with("pids")
                .context("the caller's limit on processes cannot be carried over")?;
            write(node, "pids.max", &pids_left.to_string())?;
        }
        Ok(Job { cgroup, _owned: owned, placement })
    }

    pub fn is_in_systemd_scope(&self) -> bool {
        self.placement.is_in_systemd_scope
    }

    /// Moves the calling process into the job's cgroups. The process must have one thread.
    pub fn enter(&self) -> Result<()> {
        for node in &self.cgroup.nodes {
            // v1's `tasks` moves one thread, which avoids the wait for every CPU that `cgroup.procs` has.
            let file = if node.hierarchy.is_v2() { "cgroup.procs" } else { "tasks" };
            write(node, file, "0")?;
        }
        Ok(())
    }

    /// Keeps `kills` up to date between samples on v1, where the kernel does not count for a subtree.
    pub fn follow_oom_kills(&self, kills: Arc<NestedKills>) {
        if let Some(node) = self.cgroup.with("memory")
            && !node.hierarchy.is_v2()
            && let Err(error) = oom_alarm::start(node.clone(), kills)
        {
            tracing::debug!("nested OOM kills are looked for only at each sample: {error}");
        }
    }

    /// Has the kernel kill every member, or at least stop them from forking, where it can.
    pub fn begin_killing(&self) {
        try_write(self.cgroup.v2(), "cgroup.kill", "1");
        try_write(self.cgroup.with("pids"), "pids.max", "0");
    }
}

fn try_write(node: Option<&Node>, file: &str, value: &str) {
    if let Some(node) = node
        && let Err(error) = write(node, file, value)
    {
        tracing::debug!("{error:#}");
    }
}
