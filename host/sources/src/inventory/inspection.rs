//! Inspecting workloads' processes, for their network namespace, their environment, and where they
//! really are in each hierarchy.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_cgroupfs::directory::{Directory, children_of, pids_in};
use gaugelet_cgroupfs::files::{is_within, read_text};
use gaugelet_cgroupfs::mounts::{Membership, cgroups_in};
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Demand, WorkloadId};

use super::environment::EnvironmentReader;
use super::members::{Elsewhere, Members};
use super::net_namespace::{Namespace, NamespaceSearch};
use super::state::Inventory;
use super::tracked::Tracked;
use crate::background_reads::BackgroundReads;
use crate::runtimes::Attribute;

const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(100);
const MAX_REFRESH_INTERVAL: Duration = Duration::from_secs(60);
/// For a running container, whose runtime reports changes.
const CONTAINER_REFRESH_INTERVAL: Duration = Duration::from_secs(600);
/// The time that one collection spends on workloads with no known change. Workloads that were found
/// together fall due together, so the rest wait for the next collection.
const MAX_ROUTINE_TIME: Duration = Duration::from_millis(50);
/// The first process may be a launcher without the job's environment, so a few are kept.
const MAX_KEPT_PIDS: usize = 8;

pub struct Inspector {
    /// The attributes that plugins subscribed to at the last update.
    patterns: Arc<BTreeSet<String>>,
    environments: BackgroundReads<WorkloadId, Vec<Attribute>>,
    health: Health,
}

impl Inspector {
    pub fn new(health: Health) -> Inspector {
        Inspector { patterns: Arc::default(), environments: BackgroundReads::default(), health }
    }

    /// Inspects the workloads that are new, have changed or are due.
    pub fn inspect_processes(&mut self, inventory: &mut Inventory, demand: &Demand) {
        if *self.patterns != demand.attributes {
            if !demand.attributes.is_subset(&self.patterns) {
                inventory.workloads.iter().for_each(Tracked::request_refresh);
            }
            self.patterns = Arc::new(demand.attributes.clone());
        }
        let now = Instant::now();
        let mut inspected = Vec::new();
        for index in 0..inventory.workloads.len() {
            let tracked = &inventory.workloads[index];
            if tracked.is_gone() {
                continue;
            }
            if tracked.members.is_outdated()
                || (now >= tracked.members.next_refresh && now.elapsed() < MAX_ROUTINE_TIME)
            {
                inventory.workloads[index].members = self.inspect(tracked, inventory, now);
                inspected.push(index);
            }
        }
        self.read_environments(inventory, &inspected);
    }

    /// Starts reading the environment of the workloads at `indexes`, and takes the results that are ready.
    fn read_environments(&self, inventory: &mut Inventory, indexes: &[usize]) {
        let is_wanted = self.patterns.iter().any(|pattern| pattern.starts_with("env."));
        let reader =
            Arc::new(EnvironmentReader::new(&inventory.proc, &self.patterns, &self.health));
        let mut reads = Vec::new();
        for tracked in indexes.iter().map(|index| &inventory.workloads[*index]) {
            if is_wanted
                && tracked.description().needs_environment()
                && tracked.first_pid().is_some()
            {
                let reader = reader.clone();
                let pids = tracked.members.pids.clone();
                let known = tracked.description().environment.clone();
                reads.push((tracked.id(), move || reader.new_keys(&pids, &known)));
            }
        }
        for (id, attributes) in self.environments.run(reads, &self.health) {
            let Ok(index) = inventory.workloads.binary_search_by_key(&id, Tracked::id) else {
                continue;
            };
            let tracked = &mut inventory.workloads[index];
            if let Some(merged) = tracked.description().environment.merged(attributes, &self.health)
            {
                tracked.edit().environment = merged;
            }
        }
    }

    fn inspect(&self, tracked: &Tracked, inventory: &Inventory, now: Instant) -> Members {
        let proc = &inventory.proc;
        let first_seen = tracked.members.first_seen;
        // A young workload is still being set up, so the interval starts short and doubles.
        let interval = (now - first_seen).clamp(MIN_REFRESH_INTERVAL, MAX_REFRESH_INTERVAL);
        let mut members = Members::up_to_date(first_seen, now + interval);
        if tracked.is_root() {
            members.namespace = Namespace::of_host(proc);
            return members;
        }

        let mut pids = if inventory.knows_pids() { tracked.current_pids() } else { Vec::new() };
        let main_pid = tracked.container().and_then(|container| container.pid);
        pids.sort_by_key(|pid| Some(*pid) != main_pid);
        if let Some(id) = tracked.container_id() {
            for pid in main_pid.into_iter().chain(pids.first().copied()) {
                let cgroups = self.cgroups_of(pid, inventory);
                // Seen from another pid namespace, the runtime's pid names nothing or another process.
                if cgroups.iter().any(|cgroup| cgroup.path.contains(id)) {
                    if !pids.contains(&pid) {
                        pids.insert(0, pid);
                    }
                    members.elsewhere = cgroups_elsewhere(id, &cgroups, &pids, inventory);
                    break;
                }
            }
        }
        let search = NamespaceSearch {
            proc,
            hosts: Namespace::of_host(proc).map(|hosts| hosts.id),
            pids: &pids,
            runtime_pid: main_pid.filter(|pid| pids.contains(pid)),
            is_container: tracked.container_id().is_some(),
        };
        members.pinned = tracked.members.pinned;
        members.namespace = search.run(&mut members.pinned);
        if tracked.description().is_running()
            && members.namespace.is_some()
            && main_pid == pids.first().copied()
        {
            members.next_refresh = now + CONTAINER_REFRESH_INTERVAL;
        }
        members.pids = pids.into_iter().take(MAX_KEPT_PIDS).collect();
        members.pids.shrink_to_fit();
        members
    }

    fn cgroups_of(&self, pid: u32, inventory: &Inventory) -> Vec<Membership> {
        let file = inventory.proc.join(format!("{pid}/cgroup"));
        let text = read_text(&file).unwrap_or_default();
        cgroups_in(&text, &inventory.hierarchies, |line| self.health.malformed(&file, line))
    }
}

/// The `cgroups` of a container's process that are not named after the container.
fn cgroups_elsewhere(
    container_id: &str,
    cgroups: &[Membership],
    pids: &[u32],
    inventory: &Inventory,
) -> Vec<Elsewhere> {
    let is_own = |cgroup: &&Membership| cgroup.path.contains(container_id);
    // An exiting process lands in the root for a moment.
    let others = cgroups.iter().filter(|cgroup| !is_own(cgroup) && cgroup.path != "/");
    let elsewhere = others.filter_map(|Membership { hierarchy, path }| {
        let directory = Directory::at(&inventory.hierarchies[*hierarchy].locate(path)?)?;
        let is_ancestor = cgroups.iter().filter(is_own).any(|own| is_within(&own.path, path));
        let shared = is_ancestor || !holds_only(&directory.location, pids);
        Some(Elsewhere { hierarchy: *hierarchy, directory, shared })
    });
    elsewhere.collect()
}

/// Whether a cgroup is seen to hold nothing but some of these processes.
fn holds_only(location: &Path, pids: &[u32]) -> bool {
    let held = pids_in(location);
    !held.is_empty()
        && held.iter().all(|pid| pids.contains(pid))
        && children_of(location).next().is_none()
}
