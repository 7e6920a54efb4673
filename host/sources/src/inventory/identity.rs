//! Deciding which cgroup is which container. Anybody who may make a cgroup can name it after one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::discovery::Found;
use super::layouts::{Kind, Recognised, container_id, ends_in_id, hash_in};
use super::tracked::Tracked;
use crate::runtimes::ContainerInfo;
use crate::runtimes::Runtimes;
use gaugelet_cgroupfs::files::read_text;
use gaugelet_cgroupfs::mounts::Hierarchy;
use gaugelet_cgroupfs::mounts::cgroups_in;

/// What the runtimes and `/proc` say of each container that some cgroup is named after.
pub struct Evidence {
    proc: PathBuf,
    by_id: HashMap<String, Testimony>,
}

struct Testimony {
    container: Arc<ContainerInfo>,
    /// The cgroups with its id that hold the runtime's pid. Empty if that cannot be seen.
    confirmed: Vec<String>,
}

/// A cgroup's claim to a container's id. The least wins, so the fields are in order of weight.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    is_unconfirmed: bool,
    nesting: usize,
    is_off_runtimes_path: bool,
    is_challenger: bool,
    is_in_unit: bool,
    has_unknown_layout: bool,
    is_outside_pod: bool,
    path: String,
    id: String,
}

impl Evidence {
    pub fn new(proc: PathBuf) -> Evidence {
        Evidence { proc, by_id: HashMap::new() }
    }

    /// Whether a runtime has said anything since [`identify`](Evidence::identify) that may change its result.
    pub fn is_outdated(&self, workloads: &[Tracked], runtimes: &Runtimes) -> bool {
        workloads.iter().filter_map(|tracked| hash_in(&tracked.path)).any(|id| {
            runtimes.container(id).is_some_and(|latest| {
                self.by_id.get(id).is_none_or(|known| !known.holds_for(&latest))
            })
        })
    }

    /// Gives each container id to one path. Another path with that id is folded into it if that is
    /// the container's cgroup in other hierarchies, and otherwise stays a plain cgroup.
    pub fn identify(
        &mut self,
        found: &mut BTreeMap<String, Found>,
        known: &[Tracked],
        hierarchies: &[Hierarchy],
        runtimes: &Runtimes,
    ) {
        self.gather(found, hierarchies, runtimes);
        let holders: HashSet<&str> = known
            .iter()
            .filter(|tracked| tracked.container_id.is_some())
            .map(|tracked| tracked.path.as_str())
            .collect();
        let names: HashSet<&str> = self.by_id.values().filter_map(Testimony::name).collect();
        let mut candidates: Vec<_> = found
            .keys()
            .filter_map(|path| self.candidate(path, holders.contains(path.as_str())))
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
                fold(found, &candidate.path, &winner.path);
            }
        }
    }

    fn gather(
        &mut self,
        found: &BTreeMap<String, Found>,
        hierarchies: &[Hierarchy],
        runtimes: &Runtimes,
    ) {
        let mut earlier = std::mem::take(&mut self.by_id);
        for id in found.keys().filter_map(|path| hash_in(path)) {
            if self.by_id.contains_key(id) {
                continue;
            }
            let testimony = match (runtimes.container(id), earlier.remove(id)) {
                (Some(container), Some(known))
                    if known.holds_for(&container) && !known.confirmed.is_empty() =>
                {
                    Testimony { container, ..known }
                }
                (Some(container), _) => {
                    let confirm = |pid| confirmed_by(&self.proc, pid, id, hierarchies);
                    let confirmed = container.pid.map(confirm).unwrap_or_default();
                    Testimony { container, confirmed }
                }
                // A cgroup can outlive the runtime's record.
                (None, Some(known)) => known,
                (None, None) => continue,
            };
            self.by_id.insert(id.to_owned(), testimony);
        }
    }

    /// `is_holder` says that the path is a container's already.
    fn candidate(&self, path: &str, is_holder: bool) -> Option<Candidate> {
        let listed = hash_in(path).and_then(|id| self.by_id.get_key_value(id));
        let testimony = listed.map(|(_, testimony)| testimony);
        let is_confirmed =
            testimony.is_some_and(|known| known.confirmed.iter().any(|own| own == path));
        let by_layout = container_id(path);
        let id = listed
            .map(|(id, _)| id.as_str())
            .filter(|id| is_confirmed || is_holder || ends_in_id(path, id))
            .or(by_layout)?;
        let recognised = Recognised::of(path);
        let is_elsewhere = testimony.is_some_and(|known| {
            !known.confirmed.is_empty() || (has_stopped(&known.container) && !is_holder)
        });
        if !is_confirmed && is_elsewhere && recognised.enclosure.may_be_a_tenants() {
            return None;
        }
        Some(Candidate {
            is_unconfirmed: !is_confirmed,
            nesting: recognised.enclosure.nesting,
            is_off_runtimes_path: testimony.and_then(|known| known.container.is_at(path))
                != Some(true),
            is_challenger: !is_holder,
            is_in_unit: recognised.enclosure.is_in_unit,
            has_unknown_layout: by_layout.is_none(),
            is_outside_pod: recognised.get("pod.uid").is_none(),
            path: path.to_owned(),
            id: id.to_owned(),
        })
    }
}

impl Testimony {
    fn holds_for(&self, latest: &ContainerInfo) -> bool {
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
/// from another pid namespace, the pid names nothing or a stranger, which confirms none.
fn confirmed_by(proc: &Path, pid: u32, id: &str, hierarchies: &[Hierarchy]) -> Vec<String> {
    let memberships = read_text(proc.join(format!("{pid}/cgroup"))).unwrap_or_default();
    let cgroups = cgroups_in(&memberships, hierarchies, |_| {});
    let comparable = cgroups.iter().filter(|(_, path)| !path.starts_with("/.."));
    let outermost = comparable.filter_map(|(_, path)| {
        let around = Path::new(path).ancestors().filter_map(Path::to_str);
        around.filter(|path| hash_in(path) == Some(id)).last().map(str::to_owned)
    });
    let mut paths: Vec<_> = outermost.collect();
    paths.dedup();
    paths
}

/// Moves the directories of `path` to `owner`, unless the two share a hierarchy.
fn fold(found: &mut BTreeMap<String, Found>, path: &str, owner: &str) {
    let mut pairs = found[owner].directories.iter().zip(&found[path].directories);
    if pairs.all(|(own, other)| own.is_none() || other.is_none())
        && let Some(other) = found.remove(path)
        && let Some(owner) = found.get_mut(owner)
    {
        for (own, other) in owner.directories.iter_mut().zip(other.directories) {
            *own = own.take().or(other);
        }
    }
}

/// Takes a pod's or a job's identity from the cgroups that copy it inside a tenant's subtree.
pub fn unmask_copies(workloads: &mut [Tracked]) {
    let mut least = HashMap::new();
    for tracked in
        workloads.iter().filter(|tracked| matches!(tracked.kind(), Kind::Pod | Kind::Job))
    {
        for (attribute, id, enclosure) in tracked.recognised.memberships() {
            let known = least.entry((attribute, id.to_owned())).or_insert(enclosure);
            *known = enclosure.min(*known);
        }
    }
    for tracked in workloads {
        let copied: Vec<_> = tracked
            .recognised
            .memberships()
            .filter(|&(attribute, id, enclosure)| {
                least.get(&(attribute, id.to_owned())).is_some_and(|least| enclosure > *least)
            })
            .map(|(attribute, ..)| attribute)
            .collect();
        for attribute in copied {
            tracked.recognised.disown(attribute);
            tracked.sandbox = None;
            tracked.user = None;
            tracked.published = None;
        }
    }
}
