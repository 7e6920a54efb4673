//! Deciding which cgroup is which container. Anybody who may make a cgroup can name it after one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use gaugelet_cgroupfs::directory::Directory;
use gaugelet_cgroupfs::files::read_text;
use gaugelet_cgroupfs::mounts::cgroups_in;

use super::layouts::{Group, Kind, Recognised, container_id, ends_in_id, hash_in};
use super::state::Inventory;
use super::tracked::Tracked;
use super::watcher::Life;
use crate::runtimes::{ContainerInfo, Runtimes};

/// The cgroups that a listing found at one path.
#[derive(Default)]
pub struct Found {
    /// By hierarchy.
    pub directories: Vec<Option<Directory>>,
    pub container_id: Option<String>,
    pub lives: Vec<Arc<Life>>,
    /// The workloads that came and went at this path since the last update, oldest first, each with its lives.
    pub unseen: Vec<Vec<Arc<Life>>>,
    /// Only those were at this path, and `directories` are the first one's.
    pub is_gone: bool,
}

/// What the runtimes and `/proc` say of each container that some cgroup is named after.
#[derive(Default)]
pub struct Evidence {
    by_id: HashMap<String, KnownContainer>,
}

struct KnownContainer {
    container: Arc<ContainerInfo>,
    /// The cgroups with the container's id that hold the runtime's pid. Empty if that cannot be seen.
    confirmed: Vec<String>,
}

/// A cgroup's claim to a container's id. The least value wins, so the fields are in order of importance.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    is_unconfirmed: bool,
    nesting: usize,
    is_off_runtimes_path: bool,
    /// The path was not this container's at the last update.
    is_new_claim: bool,
    is_in_unit: bool,
    has_unknown_layout: bool,
    is_outside_pod: bool,
    path: String,
    id: String,
}

impl Evidence {
    /// Whether a runtime has said anything since [`identify`](Evidence::identify) that may change its result.
    pub fn is_outdated(&self, workloads: &[Tracked], runtimes: &Runtimes) -> bool {
        workloads.iter().filter_map(|tracked| hash_in(tracked.path())).any(|id| {
            runtimes.container(id).is_some_and(|latest| {
                self.by_id.get(id).is_none_or(|known| !known.is_valid_for(&latest))
            })
        })
    }

    /// Gives each container id to one path. Another path with that id is merged into it if that is
    /// the container's cgroup in other hierarchies, and otherwise stays a plain cgroup.
    pub fn identify(
        &mut self,
        found: &mut BTreeMap<String, Found>,
        inventory: &Inventory,
        runtimes: &Runtimes,
    ) {
        self.gather(found, inventory, runtimes);
        let containers = inventory.workloads.iter().filter(|known| known.container_id().is_some());
        let container_paths: HashSet<&str> = containers.map(Tracked::path).collect();
        let names: HashSet<&str> = self.by_id.values().filter_map(KnownContainer::name).collect();
        let mut candidates: Vec<_> = found
            .iter()
            .filter_map(|(path, own)| {
                let was_container = container_paths.contains(path.as_str())
                    || (own.is_gone && self.is_runtimes_path(path));
                self.candidate(path, was_container)
            })
            // LXC's ids are names, which a tenant could borrow from a neighbour.
            .filter(|candidate| {
                (candidate.nesting == 0 && !candidate.is_in_unit)
                    || !names.contains(candidate.id.as_str())
            })
            .collect();
        candidates.sort_unstable();

        let mut winners = HashMap::<&str, &Candidate>::new();
        for candidate in &candidates {
            let winner = *winners.entry(&candidate.id).or_insert(candidate);
            if winner.path == candidate.path {
                let entry = found.entry(candidate.path.clone());
                entry.and_modify(|own| own.container_id = Some(candidate.id.clone()));
            } else if winner.is_unconfirmed == candidate.is_unconfirmed
                && (!candidate.is_unconfirmed || winner.nesting == candidate.nesting)
            {
                merge(found, &candidate.path, &winner.path);
            }
        }
    }

    /// Updates `by_id` for the ids in the paths of `found`.
    fn gather(
        &mut self,
        found: &BTreeMap<String, Found>,
        inventory: &Inventory,
        runtimes: &Runtimes,
    ) {
        let mut earlier = std::mem::take(&mut self.by_id);
        for id in found.keys().filter_map(|path| hash_in(path)) {
            if self.by_id.contains_key(id) {
                continue;
            }
            let known_container = match (runtimes.container(id), earlier.remove(id)) {
                (Some(container), Some(known))
                    if known.is_valid_for(&container) && !known.confirmed.is_empty() =>
                {
                    KnownContainer { container, ..known }
                }
                (Some(container), _) => {
                    let confirm = |pid| confirmed_by(pid, id, inventory);
                    let confirmed = container.pid.map(confirm).unwrap_or_default();
                    KnownContainer { container, confirmed }
                }
                // A cgroup can outlive the runtime's record.
                (None, Some(known)) => known,
                (None, None) => continue,
            };
            self.by_id.insert(id.to_owned(), known_container);
        }
    }

    /// Once a container has gone, its runtime's word on its path is the only evidence left.
    fn is_runtimes_path(&self, path: &str) -> bool {
        let known = hash_in(path).and_then(|id| self.by_id.get(id));
        known.is_some_and(|known| known.container.is_at(path) == Some(true))
    }

    /// `was_container` says that the path was a container's at the last update.
    fn candidate(&self, path: &str, was_container: bool) -> Option<Candidate> {
        let hash = hash_in(path);
        let known_container = hash.and_then(|id| self.by_id.get(id));
        let is_confirmed =
            known_container.is_some_and(|known| known.confirmed.iter().any(|own| own == path));
        let by_layout = container_id(path);
        let id = if known_container.is_some()
            && let Some(id) = hash
            && (is_confirmed || was_container || ends_in_id(path, id))
        {
            id
        } else {
            by_layout?
        };
        let recognised = Recognised::of(path);
        let is_elsewhere = known_container.is_some_and(|known| {
            !known.confirmed.is_empty() || (has_stopped(&known.container) && !was_container)
        });
        if !is_confirmed && is_elsewhere && recognised.enclosure.may_be_a_tenants() {
            return None;
        }
        Some(Candidate {
            is_unconfirmed: !is_confirmed,
            nesting: recognised.enclosure.nesting,
            is_off_runtimes_path: known_container.and_then(|known| known.container.is_at(path))
                != Some(true),
            is_new_claim: !was_container,
            is_in_unit: recognised.enclosure.is_in_unit,
            has_unknown_layout: by_layout.is_none(),
            is_outside_pod: recognised.get("pod.uid").is_none(),
            path: path.to_owned(),
            id: id.to_owned(),
        })
    }
}

impl KnownContainer {
    fn is_valid_for(&self, latest: &ContainerInfo) -> bool {
        self.container.pid == latest.pid && has_stopped(&self.container) == has_stopped(latest)
    }

    fn name(&self) -> Option<&str> {
        let attribute = self.container.attributes.iter().find(|(name, _)| name == "container.name");
        attribute.map(|(_, value)| value.as_str())
    }
}

fn has_stopped(container: &ContainerInfo) -> bool {
    matches!(container.state.as_deref(), Some("exited" | "stopped" | "dead"))
}

/// In each hierarchy, the outermost cgroup around the process that has the id in its name. Seen
/// from another pid namespace, the pid names nothing or another process, and confirms no cgroup.
fn confirmed_by(pid: u32, id: &str, inventory: &Inventory) -> Vec<String> {
    let memberships = read_text(inventory.proc.join(format!("{pid}/cgroup"))).unwrap_or_default();
    let cgroups = cgroups_in(&memberships, &inventory.hierarchies, |_| {});
    let comparable = cgroups.iter().filter(|cgroup| !cgroup.path.starts_with("/.."));
    let outermost = comparable.filter_map(|cgroup| {
        let ancestors = Path::new(&cgroup.path).ancestors().filter_map(Path::to_str);
        ancestors.filter(|path| hash_in(path) == Some(id)).last().map(str::to_owned)
    });
    let mut paths: Vec<_> = outermost.collect();
    paths.dedup();
    paths
}

/// Moves the directories of `path` to `owner`, unless the two share a hierarchy.
fn merge(found: &mut BTreeMap<String, Found>, path: &str, owner: &str) {
    let mut pairs = found[owner].directories.iter().zip(&found[path].directories);
    if pairs.all(|(own, other)| own.is_none() || other.is_none())
        && let Some(other) = found.remove(path)
        && let Some(owner) = found.get_mut(owner)
    {
        owner.lives.extend(other.lives);
        for (own, other) in owner.unseen.iter_mut().zip(other.unseen) {
            own.extend(other);
        }
        owner.is_gone &= other.is_gone;
        for (own, other) in owner.directories.iter_mut().zip(other.directories) {
            *own = own.take().or(other);
        }
    }
}

/// Strips the pod's or job's identity from cgroups that copy a real one's name inside a tenant's subtree.
pub fn unmask_copies(workloads: &mut [Tracked]) {
    for group in [Group::Pod, Group::Job] {
        let mut outermost = HashMap::new();
        for tracked in workloads.iter().filter(|one| matches!(one.kind(), Kind::Pod | Kind::Job)) {
            if let Some((id, enclosure)) = tracked.description().recognised.membership(group) {
                let known = outermost.entry(id.to_owned()).or_insert(enclosure);
                *known = enclosure.min(*known);
            }
        }
        for tracked in workloads.iter_mut() {
            if let Some((id, enclosure)) = tracked.description().recognised.membership(group)
                && outermost.get(id).is_some_and(|real| enclosure > *real)
            {
                let description = tracked.edit();
                description.recognised.leave(group);
                description.sandbox = None;
                description.user = None;
            }
        }
    }
}
