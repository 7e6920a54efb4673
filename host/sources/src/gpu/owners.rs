//! Finding the workload of each process on a card.
//!
//! This takes two steps. A process's cgroups are read when the sample arrives, before the process can end. They are
//! matched to a workload at the next collection.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gaugelet_cgroupfs::files::{is_within, read_text};
use gaugelet_cgroupfs::mounts::cgroups_in;
use gaugelet_model::snapshot::WorkloadId;

use super::protocol::{Card, Origin, PROCESSES, Process, UTILIZATION};
use super::slurm::is_job;
use crate::inventory::{Inventory, Join, Tracked, has_hosts_pids};
use crate::run::TargetHandle;

/// The kernel gives the host's pid namespace this fixed inode.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// A process on a card, with its workload.
pub struct OwnedProcess {
    pub workload: WorkloadId,
    pub card: String,
    pub process: Process,
}

pub struct OriginFinder {
    proc: PathBuf,
    run_target: Option<TargetHandle>,
    /// The origins in the last sample, by pid, because those processes may have ended by the next.
    previous: HashMap<u32, Origin>,
}

impl OriginFinder {
    pub fn new(proc: PathBuf, run_target: Option<TargetHandle>) -> OriginFinder {
        OriginFinder { proc, run_target, previous: HashMap::new() }
    }

    /// Sets each process's origin, and removes the figures that would be guesses. Returns whether the daemon is in
    /// the host's pid namespace. In any other, the driver leaves processes out of its lists.
    pub fn set_origins(&mut self, cards: &mut [Card]) -> bool {
        let namespace = fs::read_link(self.proc.join("self/ns/pid")).ok();
        let sees_all = namespace.is_none_or(|link| link == Path::new(HOST_PID_NAMESPACE));
        let has_processes = cards.iter().any(|card| !card.processes.is_empty());
        let target_pids = if has_processes { self.run_target_pids() } else { Vec::new() };
        let previous = std::mem::take(&mut self.previous);
        for card in cards {
            for process in &mut card.processes {
                process.origin = match previous.get(&process.pid) {
                    Some(origin) if process.has_ended => origin.clone(),
                    _ => Origin {
                        cgroups: self.read_cgroups(process, sees_all),
                        is_in_run_target: target_pids.contains(&process.pid),
                    },
                };
                self.previous.insert(process.pid, process.origin.clone());
            }
            remove_guesses(card, sees_all);
        }
        sees_all
    }

    fn run_target_pids(&self) -> Vec<u32> {
        let Some(target) = self.run_target.as_ref().and_then(TargetHandle::get) else {
            return Vec::new();
        };
        target.tree.as_ref().map_or_else(|| target.pids(), |tree| tree.pids())
    }

    fn read_cgroups(&self, process: &Process, sees_all: bool) -> Option<Arc<str>> {
        let pid = process.pid.to_string();
        // Drivers before 535.113 give the host's pids in any namespace. A live pid that is not in our own `/proc`
        // must be such a pid.
        let is_host_pid = sees_all
            || (!process.has_ended
                && has_hosts_pids(&self.proc)
                && !Path::new("/proc").join(&pid).exists());
        if !is_host_pid {
            return None;
        }
        read_text(self.proc.join(pid).join("cgroup")).ok().map(Arc::from)
    }
}

fn remove_guesses(card: &mut Card, sees_all: bool) {
    if !sees_all {
        card.fields.remove(PROCESSES);
    }
    let is_unknown = |process: &&Process| !process.origin.is_known();
    let unknown: Vec<_> = card.processes.iter().filter(is_unknown).collect();
    card.has_unknown_use |= !sees_all || !unknown.is_empty();
    // Any process that seems idle may have started the unknown process that did work and ended.
    if unknown.iter().any(|process| process.has_ended && process.percent() > Some(0.0)) {
        for process in card.processes.iter_mut().filter(|process| process.percent() == Some(0.0)) {
            process.fields.remove(UTILIZATION);
        }
    }
}

/// Matches origins to the workloads of one collection.
pub struct Owners<'a> {
    inventory: &'a Inventory,
    join: Join<'a>,
    /// A job owns the processes of every cgroup beneath it.
    jobs: Vec<&'a Tracked>,
}

impl<'a> Owners<'a> {
    pub fn new(inventory: &'a Inventory) -> Owners<'a> {
        let is_run_target =
            |tracked: &Tracked| tracked.is_run_target() && !tracked.path().is_empty();
        let jobs = inventory
            .workloads()
            .iter()
            .filter(|tracked| is_job(tracked) || is_run_target(tracked));
        Owners { inventory, join: Join::new(inventory), jobs: jobs.collect() }
    }

    /// Returns the job around a process, else the innermost container, else the process's own cgroup, else the machine.
    /// Returns `None` if that workload is hidden.
    pub fn of(&self, origin: &Origin) -> Option<WorkloadId> {
        if origin.is_in_run_target
            && let Some(target) = self.inventory.workloads().first()
        {
            return Some(target.id());
        }
        let cgroups = origin.cgroups.as_deref().unwrap_or_default();
        self.job_around(cgroups).or_else(|| self.join.owner_of(cgroups))
    }

    fn job_around(&self, cgroups: &str) -> Option<WorkloadId> {
        if self.jobs.is_empty() {
            return None;
        }
        let paths = cgroups_in(cgroups, self.inventory.hierarchies(), |_| {});
        let is_around = |job: &Tracked| paths.iter().any(|own| is_within(&own.path, job.path()));
        self.jobs.iter().find(|job| is_around(job)).map(|job| job.id())
    }
}
