//! Whose a process on a card is: found at the sample, and joined to a workload at the collection.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::protocol::{Card, PROCESSES, Process, UTILIZATION};
use super::slurm::is_job;
use crate::inventory::{Inventory, Join, Tracked, has_hosts_pids};
use crate::watch::Watch;
use gaugelet_cgroupfs::files::{is_within, read_text};
use gaugelet_cgroupfs::mounts::cgroups_in;
use gaugelet_model::snapshot::WorkloadId;

/// The kernel gives the first pid namespace this fixed inode.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

#[derive(Clone, Default)]
pub struct Origin {
    /// Its `/proc/PID/cgroup`.
    memberships: Option<Arc<str>>,
    /// Whether it is among the processes of the one watched workload.
    is_watched: bool,
}

impl Origin {
    fn is_known(&self) -> bool {
        self.memberships.is_some() || self.is_watched
    }
}

pub struct Locator {
    proc: PathBuf,
    watch: Option<Watch>,
    /// Of the last sample's processes, which may have ended by the next.
    earlier: HashMap<u32, Origin>,
}

impl Locator {
    pub fn new(proc: PathBuf, watch: Option<Watch>) -> Locator {
        Locator { proc, watch, earlier: HashMap::new() }
    }

    /// Gives each process its origin, and takes away the zeros that would be guesses. Returns whether
    /// we are in the first pid namespace: from any other, the driver leaves processes out of its lists.
    pub fn locate(&mut self, cards: &mut [Card]) -> bool {
        let own = fs::read_link(self.proc.join("self/ns/pid")).ok();
        let sees_all = own.is_none_or(|own| own == Path::new(FIRST_PID_NAMESPACE));
        let has_processes = cards.iter().any(|card| !card.processes.is_empty());
        let watched = if has_processes { self.watched_pids() } else { Vec::new() };
        let earlier = std::mem::take(&mut self.earlier);
        for card in cards {
            for process in &mut card.processes {
                let last = earlier.get(&process.pid).filter(|_| process.has_ended);
                process.origin = last.cloned().unwrap_or_else(|| Origin {
                    memberships: self.memberships(process, sees_all),
                    is_watched: watched.contains(&process.pid),
                });
                self.earlier.insert(process.pid, process.origin.clone());
            }
            withhold_guesses(card, sees_all);
        }
        sees_all
    }

    fn watched_pids(&self) -> Vec<u32> {
        let Some(subject) = self.watch.as_ref().and_then(Watch::subject) else { return Vec::new() };
        subject.tree.as_ref().map_or_else(|| subject.pids(), |tree| tree.pids())
    }

    fn memberships(&self, process: &Process, sees_all: bool) -> Option<Arc<str>> {
        let pid = process.pid.to_string();
        // Drivers before 535.113 give the host's pids in any namespace. One that is not ours is such.
        let is_hosts = sees_all
            || (!process.has_ended
                && has_hosts_pids(&self.proc)
                && !Path::new("/proc").join(&pid).exists());
        is_hosts.then(|| read_text(self.proc.join(pid).join("cgroup")).ok())?.map(Arc::from)
    }
}

fn withhold_guesses(card: &mut Card, sees_all: bool) {
    if !sees_all {
        card.fields.remove(PROCESSES);
    }
    let strangers = card.processes.iter().filter(|process| !process.origin.is_known());
    card.has_unknown_use |= !sees_all || strangers.clone().next().is_some();
    // A process that came and went may have been started by any that seems idle.
    if strangers.filter(|process| process.has_ended).any(|process| process.percent() > Some(0.0)) {
        for process in card.processes.iter_mut().filter(|process| process.percent() == Some(0.0)) {
            process.fields.remove(UTILIZATION);
        }
    }
}

pub struct Owners<'a> {
    inventory: &'a Inventory,
    join: Join<'a>,
    /// Each answers for every cgroup beneath it.
    jobs: Vec<&'a Tracked>,
}

impl<'a> Owners<'a> {
    pub fn new(inventory: &'a Inventory) -> Owners<'a> {
        let is_watched =
            |tracked: &Tracked| !tracked.watch_attributes.is_empty() && !tracked.path.is_empty();
        let jobs =
            inventory.workloads.iter().filter(|tracked| is_job(tracked) || is_watched(tracked));
        Owners { inventory, join: Join::new(inventory), jobs: jobs.collect() }
    }

    /// The job around a process, else the innermost container, else its own cgroup, else the machine.
    /// `None` if its workload is hidden.
    pub fn of(&self, origin: &Origin) -> Option<WorkloadId> {
        if let Some(watched) = self.inventory.workloads.first().filter(|_| origin.is_watched) {
            return Some(watched.id);
        }
        let memberships = origin.memberships.as_deref().unwrap_or_default();
        self.job_around(memberships).or_else(|| self.join.owner_of(memberships))
    }

    fn job_around(&self, memberships: &str) -> Option<WorkloadId> {
        if self.jobs.is_empty() {
            return None;
        }
        let paths = cgroups_in(memberships, &self.inventory.hierarchies, |_| {});
        let is_around = |job: &&&Tracked| paths.iter().any(|(_, path)| is_within(path, &job.path));
        self.jobs.iter().find(is_around).map(|job| job.id)
    }
}
