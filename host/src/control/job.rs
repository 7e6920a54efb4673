//! A command's own cgroups, from their making to their removal.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::owned::Owned;
use super::placement::{self, Placement};
use super::request::Request;
use super::{limits, names, oom_alarm, write};
use gaugelet_cgroupfs::layout::{Cgroup, Layout};
use gaugelet_sources::watch::NestedKills;

/// Dropping it removes them.
pub struct Job {
    pub cgroup: Cgroup,
    _owned: Vec<Owned>,
    /// Dropped last, since it may have to undo what made room for them.
    placement: Placement,
}

impl Job {
    /// Makes them all, with their limits, or none.
    pub fn make(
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
        let owned: Vec<Owned> = placement
            .parents
            .iter()
            .map(|parent| Owned::make(parent, &name))
            .collect::<Result<_>>()?;
        let cgroup = Cgroup(owned.iter().map(|owned| owned.node.clone()).collect());
        let job = Job { cgroup, _owned: owned, placement };
        limits::apply(&job.cgroup, request, true)?;
        if let Some(pids_left) = job.placement.pids_left {
            write(
                job.cgroup
                    .with("pids")
                    .context("the caller's limit on processes cannot be carried over")?,
                "pids.max",
                &pids_left.to_string(),
            )?;
        }
        Ok(job)
    }

    pub fn is_in_systemd_scope(&self) -> bool {
        self.placement.is_in_systemd_scope
    }

    /// Moves the calling process in. It must have one thread.
    pub fn enter(&self) -> Result<()> {
        // Moving a lone thread through v1's `tasks` spares a wait for every CPU.
        self.cgroup.0.iter().try_for_each(|node| {
            write(node, if node.hierarchy.is_v2() { "cgroup.procs" } else { "tasks" }, "0")
        })
    }

    /// Keeps `kills` up to date between samples, where the kernel does not count for a whole subtree.
    pub fn follow_oom_kills(&self, kills: Arc<NestedKills>) {
        let node = self.cgroup.with("memory").filter(|node| !node.hierarchy.is_v2());
        if let Some(Err(error)) = node.map(|node| oom_alarm::start(node.clone(), kills)) {
            tracing::debug!("nested OOM kills are looked for only at each sample: {error}");
        }
    }

    /// Has the kernel kill every member, or at least stop them from forking, where it can.
    pub fn begin_killing(&self) {
        let ways =
            [(self.cgroup.v2(), "cgroup.kill", "1"), (self.cgroup.with("pids"), "pids.max", "0")];
        for (node, file, value) in ways {
            if let Some(Err(error)) = node.map(|node| write(node, file, value)) {
                tracing::debug!("{error:#}");
            }
        }
    }
}
