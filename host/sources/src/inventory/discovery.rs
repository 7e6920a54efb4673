//! Merging the hierarchies' cgroups into workloads, and finding which have come and gone.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use gaugelet_cgroupfs::files::is_within;
use gaugelet_cgroupfs::mounts::{self, Hierarchy};
use gaugelet_cgroupfs::trees::Trees;
use gaugelet_cgroupfs::walk::is_within_bounds;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Demand, HierarchyName, TableName, WorkloadId};
use gaugelet_util::heap::MAX_CAPACITY_FACTOR;

use super::description::Description;
use super::identity::{Evidence, Found, unmask_copies};
use super::state::Inventory;
use super::tracked::Tracked;
use crate::runtimes::Runtimes;

/// The v1 hierarchies that account for resources. Others are listed only once a plugin reads them.
const ALWAYS_LISTED: &str = "cpu,cpuacct,memory,blkio,pids";
/// A hierarchy's listing may take this much for each unit of the weight budget. It holds hidden cgroups too.
const LISTING_BYTES_PER_WEIGHT: usize = 1024;

pub struct Discovery {
    trees: Trees,
    evidence: Evidence,
    health: Health,
}

impl Discovery {
    pub fn new(weight_budget: usize, health: Health) -> Discovery {
        let trees = Trees::new(weight_budget.saturating_mul(LISTING_BYTES_PER_WEIGHT));
        Discovery { trees, evidence: Evidence::default(), health }
    }

    /// Finds the mounts if none is known, and decides which hierarchies are listed.
    pub fn choose_hierarchies(&self, inventory: &mut Inventory, demand: &Demand) {
        if inventory.hierarchies.is_empty() {
            inventory.hierarchies = mounts::find(&inventory.root, &self.health);
        }
        if inventory.hierarchies.is_empty() {
            self.health.error(format_args!(
                "no hierarchy is mounted, at {} or elsewhere",
                inventory.root.join("sys/fs/cgroup").display()
            ));
        }
        let demanded = demand.tables.keys().filter_map(|table| match table {
            TableName::Cgroup { hierarchy, .. } => Some(hierarchy),
            _ => None,
        });
        for name in demanded.chain(&mounts::v1_names(ALWAYS_LISTED)).chain([&HierarchyName::V2]) {
            if let Some((index, _)) = inventory.hierarchy(name) {
                inventory.listed.insert(index);
            }
        }
    }

    /// Adds a workload for each new cgroup, and takes out and returns the workloads that have gone.
    pub fn follow_cgroups(
        &mut self,
        inventory: &mut Inventory,
        runtimes: &Runtimes,
    ) -> Vec<Tracked> {
        if inventory.last_id == 0 && inventory.hierarchies.iter().any(Hierarchy::is_partial) {
            tracing::warn!(
                "only Gaugelet's own cgroups are visible; in a container, mount the host's / at /host and pass --root /host"
            );
        }
        let has_changed = self.trees.refresh(&inventory.hierarchies, &inventory.listed);
        inventory.dirty = self.trees.take_dirty();
        inventory.with_inotify = inventory
            .listed
            .iter()
            .copied()
            .filter(|index| self.trees.has_inotify(*index))
            .collect();
        if !has_changed && !self.evidence.is_outdated(&inventory.workloads, runtimes) {
            return Vec::new();
        }
        let mut found = self.list(inventory);
        self.health.set_up(!found.is_empty());
        self.evidence.identify(&mut found, inventory, runtimes);
        let gone = match_known(&mut inventory.workloads, &mut found);
        add_new(inventory, found);
        unmask_copies(&mut inventory.workloads);
        gone
    }

    /// The paths that were made or removed since the last update, or `None` if any may have been.
    pub fn changed_paths(&mut self) -> Option<BTreeSet<&str>> {
        self.trees.changed_paths()
    }

    /// Every cgroup of the listed hierarchies. The key is the path, so a parent sorts before its children.
    fn list(&self, inventory: &Inventory) -> BTreeMap<String, Found> {
        let mut found = BTreeMap::new();
        let new =
            || Found { directories: vec![None; inventory.hierarchies.len()], container_id: None };
        let mut unvisited = 0;
        for &index in &inventory.listed {
            let listing = self.trees.listing(index, &inventory.hierarchies[index], &self.health);
            unvisited = listing.unvisited.max(unvisited);
            // The workloads beneath a cgroup that could not be listed are taken to be still there.
            for parent in &listing.unlisted {
                for known in
                    inventory.workloads.iter().filter(|known| is_within(known.path(), parent))
                {
                    if let Some(directory) = &known.directories[index] {
                        let entry = found.entry(known.path().to_owned()).or_insert_with(new);
                        entry.directories[index] = Some(directory.clone());
                    }
                }
            }
            for (path, directory) in listing.cgroups {
                found.entry(path).or_insert_with(new).directories[index] = Some(directory);
            }
        }
        let count = found.len();
        found.retain(|path, _| is_within_bounds(path));
        inventory.selection.count_undiscovered(unvisited, count - found.len());
        found
    }
}

/// Takes out of `found` the workloads that still exist, and takes out and returns those that do not.
fn match_known(workloads: &mut Vec<Tracked>, found: &mut BTreeMap<String, Found>) -> Vec<Tracked> {
    let has_gone = |tracked: &mut Tracked| {
        if found.get(tracked.path()).is_some_and(|current| is_same_cgroup(tracked, current))
            && let Some(current) = found.remove(tracked.path())
        {
            tracked.directories = current.directories;
            if tracked.container_id() != current.container_id.as_deref() {
                tracked.set_container_id(current.container_id);
            }
            return false;
        }
        true
    };
    let gone = workloads.extract_if(.., has_gone).collect();
    workloads.shrink_to(MAX_CAPACITY_FACTOR * (workloads.len() + found.len()));
    gone
}

/// A cgroup that is made again at the same path has a new inode, and is a new workload.
fn is_same_cgroup(tracked: &Tracked, found: &Found) -> bool {
    let pairs = tracked.directories.iter().zip(&found.directories);
    let mut in_both = pairs.filter_map(|(old, new)| old.as_ref().zip(new.as_ref())).peekable();
    in_both.peek().is_some() && in_both.all(|(old, new)| old.inode == new.inode)
}

fn add_new(inventory: &mut Inventory, found: BTreeMap<String, Found>) {
    if found.is_empty() {
        return;
    }
    let mut ids: HashMap<PathBuf, WorkloadId> =
        inventory.workloads.iter().map(|tracked| (tracked.path().into(), tracked.id())).collect();
    for (path, Found { directories, container_id }) in found {
        let id = inventory.next_id();
        let parent = Path::new(&path).ancestors().find_map(|ancestor| ids.get(ancestor).copied());
        ids.insert(PathBuf::from(&path), id);
        let description = Description { parent, container_id, ..Description::new(id, path) };
        inventory.workloads.push(Tracked::new(description, directories));
    }
}
