//! Matching the cgroups that were found with the known workloads.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gaugelet_cgroupfs::directory::Directory;
use gaugelet_cgroupfs::mounts::Hierarchy;
use gaugelet_model::snapshot::WorkloadId;
use gaugelet_util::heap::MAX_CAPACITY_FACTOR;

use super::description::Description;
use super::identity::Found;
use super::state::Inventory;
use super::tracked::Tracked;
use super::uid::rank_of;
use super::watcher::Life;

/// Takes out of `found` the workloads that still exist, and marks those that do not.
pub fn match_known(inventory: &mut Inventory, found: &mut BTreeMap<String, Found>) {
    let Inventory { workloads, hierarchies, uids, .. } = inventory;
    for tracked in workloads.iter_mut().filter(|tracked| !tracked.is_gone()) {
        if found
            .get(tracked.path())
            .is_some_and(|current| is_same_cgroup(tracked, current, hierarchies))
            && let Some(current) = found.remove(tracked.path())
        {
            if tracked.description().uid.is_outranked(&current.directories, hierarchies) {
                let uid = uids.of(tracked.path(), &current.directories, hierarchies);
                tracked.edit().uid = uid;
            }
            tracked.directories = current.directories;
            tracked.set_lives(current.lives);
            if tracked.container_id() != current.container_id.as_deref() {
                tracked.set_container_id(current.container_id);
            }
        } else {
            uids.retire(tracked.path(), hierarchies);
            tracked.mark_gone();
        }
    }
    workloads.shrink_to(MAX_CAPACITY_FACTOR * (workloads.len() + found.len()));
}

/// A cgroup that is made again at the same path has a new inode, and is a new workload.
fn is_same_cgroup(tracked: &Tracked, found: &Found, hierarchies: &[Hierarchy]) -> bool {
    let all = hierarchies.iter().zip(tracked.directories.iter().zip(&found.directories));
    let in_both = all.filter_map(|(hierarchy, (old, new))| {
        Some((rank_of(hierarchy), old.as_ref()?.inode == new.as_ref()?.inode))
    });
    !found.is_gone && in_both.min().is_some_and(|(_, is_same)| is_same)
}

/// Adds a workload for each cgroup that is left in `found`. At each path, those that have gone get the lower ids.
pub fn add_new(inventory: &mut Inventory, found: BTreeMap<String, Found>) {
    if found.is_empty() {
        return;
    }
    let mut parents = Parents::default();
    inventory.workloads.iter().for_each(|tracked| parents.add(tracked));
    for (path, Found { directories, container_id, lives, unseen, is_gone }) in found {
        let unseen = unseen.into_iter().map(|lives| (lives[0].directories(), lives, true));
        for (directories, lives, is_gone) in
            unseen.chain((!is_gone).then_some((directories, lives, false)))
        {
            let mut tracked = new_workload(inventory, &path, directories, lives);
            if is_gone {
                tracked.mark_gone();
            }
            tracked.edit().container_id.clone_from(&container_id);
            tracked.edit().parent = parents.of(&tracked);
            parents.add(&tracked);
            inventory.workloads.push(tracked);
        }
    }
}

fn new_workload(
    inventory: &mut Inventory,
    path: &str,
    directories: Vec<Option<Directory>>,
    lives: Vec<Arc<Life>>,
) -> Tracked {
    let mut description = Description::new(inventory.next_id(), path.to_owned());
    description.uid = inventory.uids.of(path, &directories, &inventory.hierarchies);
    description.started_at =
        lives.iter().filter(|life| life.is_new).map(|life| life.first_seen).min();
    let mut tracked = Tracked::new(description, directories);
    tracked.set_lives(lives);
    tracked
}

/// The workloads at each path, oldest first, each with the time until which it was there.
#[derive(Default)]
struct Parents(HashMap<PathBuf, Vec<(WorkloadId, u64)>>);

impl Parents {
    fn add(&mut self, tracked: &Tracked) {
        self.0.entry(tracked.path().into()).or_default().push((tracked.id(), there_until(tracked)));
    }

    fn of(&self, child: &Tracked) -> Option<WorkloadId> {
        let above =
            Path::new(child.path()).ancestors().skip(1).find_map(|path| self.0.get(path))?;
        let child_until = there_until(child);
        above.iter().find(|(_, until)| *until >= child_until).or(above.last()).map(|(id, _)| *id)
    }
}

/// In monotonic nanoseconds.
fn there_until(tracked: &Tracked) -> u64 {
    match tracked.lives.first() {
        _ if !tracked.is_gone() => u64::MAX,
        Some(life) => life.end().removed_at.unwrap_or(0),
        None => 0,
    }
}
