//! The live workloads: which there are, what they are called, and where to read them.

mod bounds;
mod discovery;
mod environment;
mod join;
mod layouts;
mod members;
mod oom_events;
mod selection;
mod tracked;
mod users;
mod watched;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::bounds::bound_attributes;
use self::discovery::{Found, discover};
pub use self::join::{Join, has_hosts_pids};
use self::layouts::Kind;
pub use self::layouts::container_id;
pub use self::members::{cgroups_in, pids_in};
pub use self::selection::Selection;
use self::tracked::NetworkRole;
pub use self::tracked::Tracked;
use super::apart::Apart;
use super::cgroup::mounts::{self, Hierarchy};
use super::cgroup::trees::Trees;
use super::health::Health;
use super::ooms::{Ledger, Watcher};
use super::runtimes::Runtimes;
use super::watch::Subject;
use crate::heap::MOST_ROOM;
use crate::snapshot::{Demand, HierarchyName, TableName, Workload, WorkloadId};

/// The v1 hierarchies that account for resources. Others are listed only once a plugin reads them.
const ALWAYS_WALKED: &str = "cpu,cpuacct,memory,blkio,pids";

/// The time that one collection gives to looking again at workloads with no known change. Those
/// found together fall due together, and the rest wait their turn.
const ROUTINE_LOOKS: Duration = Duration::from_millis(50);

pub struct Inventory {
    root: PathBuf,
    pub hierarchies: Vec<Hierarchy>,
    walked: Vec<bool>,
    pub trees: Trees,
    /// Sorted by id.
    pub workloads: Vec<Tracked>,
    /// Those that the selection leaves out.
    hidden: Vec<Tracked>,
    pub selection: Selection,
    /// Whether the pids in `cgroup.procs`, which are of our own namespace, are those of `proc/` too.
    pub knows_pids: bool,
    oom_watcher: Watcher,
    recently_gone: HashMap<String, (Instant, Arc<Workload>)>,
    last_id: WorkloadId,
    environments: Apart<WorkloadId, Vec<(String, String)>>,
    attribute_patterns: Arc<BTreeSet<String>>,
    health: Health,
}

impl Inventory {
    pub fn new(root: &Path, selection: Selection, ooms: Ledger, health: Health) -> Inventory {
        let own = std::fs::read_link(root.join("proc/self"));
        Inventory {
            root: root.to_owned(),
            hierarchies: Vec::new(),
            walked: Vec::new(),
            trees: Trees::default(),
            workloads: Vec::new(),
            hidden: Vec::new(),
            selection,
            knows_pids: own.map_or(true, |pid| pid == Path::new(&std::process::id().to_string())),
            oom_watcher: Watcher::new(ooms, health.clone()),
            recently_gone: HashMap::new(),
            last_id: 0,
            environments: Apart::default(),
            attribute_patterns: Arc::default(),
            health,
        }
    }

    pub fn hierarchy(&self, name: &HierarchyName) -> Option<(usize, &Hierarchy)> {
        self.hierarchies.iter().enumerate().find(|(_, hierarchy)| hierarchy.names.contains(name))
    }

    pub fn workload(&self, id: WorkloadId) -> Option<&Tracked> {
        self.workloads
            .binary_search_by_key(&id, |tracked| tracked.id)
            .ok()
            .map(|index| &self.workloads[index])
    }

    /// Brings the workloads up to date, and returns those that ended.
    pub fn update(&mut self, demand: &Demand, runtimes: &Runtimes) -> Vec<Arc<Workload>> {
        let (now, last_known) = (Instant::now(), self.last_id);
        self.choose_hierarchies(demand);
        if last_known == 0 && self.hierarchies.iter().any(Hierarchy::is_partial) {
            tracing::warn!(
                "only Gaugelet's own cgroups are visible; in a container, mount the host's / at /host and pass --root /host"
            );
        }
        if !self.hidden.is_empty() {
            self.workloads.append(&mut self.hidden);
            self.workloads.sort_by_key(|tracked| tracked.id);
        }
        let mut gone = Vec::new();
        if self.trees.refresh(&self.hierarchies, &self.walked) {
            let found = discover(
                &self.hierarchies,
                &self.walked,
                &self.trees,
                &self.workloads,
                &self.health,
            );
            self.health.set_up(!found.is_empty());
            gone = self.follow_cgroups(found, now);
        }
        self.name_containers(runtimes);
        gone.iter_mut()
            .filter_map(|tracked| tracked.oom_watch.take()?)
            .for_each(|watch| self.oom_watcher.forget(watch));
        let mut ended: Vec<_> =
            gone.iter_mut().filter(|tracked| !tracked.is_hidden).map(Tracked::publish).collect();
        ended.extend(self.select(last_known));
        self.look_at_members(demand, now);
        self.name_users();
        self.assign_namespaces();
        if last_known == 0 {
            self.count_earlier_ooms(&runtimes.ooms);
        }
        self.watch_for_ooms();
        ended.extend(self.oom_events(gone, &runtimes.ooms));
        ended.sort_by_key(|workload| workload.id);
        self.workloads.iter_mut().for_each(|tracked| drop(tracked.publish()));
        ended
    }

    /// Between collections: lets go of the network namespaces of those that may have ended, and says which they are.
    pub fn release_ended(&mut self) -> Vec<WorkloadId> {
        let moved = self.trees.peek_at_moved();
        let ended = self.workloads.iter_mut().filter(|tracked| {
            moved.as_ref().is_none_or(|moved| moved.contains(tracked.path.as_str()))
        });
        let release = |tracked: &mut Tracked| {
            tracked.members.close();
            tracked.id
        };
        ended.map(release).collect()
    }

    /// Sets the hidden ones apart, and returns those of them that were shown until now.
    fn select(&mut self, last_known: WorkloadId) -> Vec<Arc<Workload>> {
        let was_shown: Vec<_> = self
            .workloads
            .iter()
            .map(|tracked| !tracked.is_hidden && tracked.id <= last_known)
            .collect();
        self.selection.apply(&mut self.workloads);
        let (mut ended, mut renumbered) = (Vec::new(), HashMap::new());
        for (tracked, was_shown) in self.workloads.iter_mut().zip(was_shown) {
            if was_shown && tracked.is_hidden {
                let mut last =
                    Workload { id: tracked.id, attributes: tracked.publish().attributes.clone() };
                last.attributes.push(("left_out".to_owned(), "true".to_owned()));
                ended.push(Arc::new(last));
                tracked.has_ended_once = true;
            } else if !tracked.is_hidden && std::mem::take(&mut tracked.has_ended_once) {
                // A number that has ended never comes back.
                self.last_id += 1;
                renumbered.insert(std::mem::replace(&mut tracked.id, self.last_id), self.last_id);
                tracked.published = None;
            }
        }
        if !renumbered.is_empty() {
            for tracked in &mut self.workloads {
                if let Some(parent) = tracked.parent.and_then(|old| renumbered.get(&old)) {
                    (tracked.parent, tracked.published) = (Some(*parent), None);
                }
            }
            self.workloads.sort_by_key(|tracked| tracked.id);
        }
        self.hidden = self.workloads.extract_if(.., |tracked| tracked.is_hidden).collect();
        self.hidden.iter_mut().for_each(|tracked| tracked.members.close());
        ended
    }

    /// As [`update`](Inventory::update), where the only workload is `subject`, if there is one.
    pub fn update_watched(
        &mut self,
        subject: Option<&Subject>,
        demand: &Demand,
        runtimes: &Runtimes,
    ) -> Vec<Arc<Workload>> {
        let Some(subject) = subject else {
            return self.workloads.drain(..).map(|mut tracked| tracked.publish()).collect();
        };
        let now = Instant::now();
        if self.workloads.is_empty() {
            self.choose_hierarchies(demand);
            self.follow_cgroups(watched::discover(subject, &self.hierarchies), now);
        }
        let namespace = self.workloads[0].members.namespace.as_ref().map(|namespace| namespace.id);
        self.name_containers(runtimes);
        self.look_at_members(demand, now);
        watched::describe(&mut self.workloads[0], subject, namespace, &self.root.join("proc"));
        Vec::new()
    }

    fn choose_hierarchies(&mut self, demand: &Demand) {
        if self.hierarchies.is_empty() {
            self.hierarchies = mounts::find(&self.root, &self.health);
            self.walked = vec![false; self.hierarchies.len()];
        }
        if self.hierarchies.is_empty() {
            let expected = self.root.join("sys/fs/cgroup");
            self.health.error(format_args!(
                "no hierarchy is mounted, at {} or elsewhere",
                expected.display()
            ));
        }
        let read = demand.tables.keys().filter_map(|table| match table {
            TableName::Cgroup { hierarchy, .. } => Some(hierarchy.clone()),
            _ => None,
        });
        for name in read.chain(mounts::v1_names(ALWAYS_WALKED)).chain([HierarchyName::V2]) {
            if let Some((index, _)) = self.hierarchy(&name) {
                self.walked[index] = true;
            }
        }
    }

    fn follow_cgroups(&mut self, mut found: BTreeMap<String, Found>, now: Instant) -> Vec<Tracked> {
        let gone = self.workloads.extract_if(.., |tracked| {
            if found.get(&tracked.path).is_some_and(|current| tracked.continues_as(current))
                && let Some(current) = found.remove(&tracked.path)
            {
                tracked.directories = current.directories;
                return false;
            }
            true
        });
        let gone = gone.collect();
        self.workloads.shrink_to(MOST_ROOM * (self.workloads.len() + found.len()));
        if !found.is_empty() {
            let mut ids: HashMap<PathBuf, WorkloadId> = self
                .workloads
                .iter()
                .map(|tracked| (PathBuf::from(&tracked.path), tracked.id))
                .collect();
            for (path, new) in found {
                self.last_id += 1;
                let parent =
                    Path::new(&path).ancestors().find_map(|ancestor| ids.get(ancestor).copied());
                ids.insert(PathBuf::from(&path), self.last_id);
                self.workloads.push(Tracked::new(self.last_id, path, parent, new, now));
            }
        }
        gone
    }

    fn name_containers(&mut self, runtimes: &Runtimes) {
        let has_pods =
            self.workloads.iter().any(|tracked| tracked.recognised.get("pod.uid").is_some());
        let sandboxes = if has_pods { runtimes.sandboxes() } else { HashMap::new() };
        let is_news = |known: &Option<Arc<_>>, latest: &Arc<_>| {
            !known.as_ref().is_some_and(|known| Arc::ptr_eq(known, latest))
        };
        for tracked in &mut self.workloads {
            let described = tracked.container_id.as_ref().and_then(|id| runtimes.container(id));
            if tracked.container_id.is_some()
                && tracked.members.is_urgent()
                && described.as_ref().is_none_or(|known| known.state.as_deref() != Some("running"))
            {
                runtimes.look_again();
            }
            if let Some(latest) = described.filter(|latest| is_news(&tracked.container, latest)) {
                tracked.container = Some(latest);
                tracked.members.look_again();
                tracked.published = None;
            }
            let pod = tracked
                .recognised
                .get("pod.uid")
                .filter(|_| matches!(tracked.kind(), Kind::Pod | Kind::Container));
            if let Some(latest) = pod
                .and_then(|uid| sandboxes.get(uid))
                .filter(|latest| is_news(&tracked.sandbox, latest))
            {
                (tracked.sandbox, tracked.published) = (Some(latest.clone()), None);
            }
        }
    }

    /// A job's steps and tasks take its user. A parent comes before its children.
    fn name_users(&mut self) {
        let mut names = None;
        for index in 0..self.workloads.len() {
            let tracked = &self.workloads[index];
            if tracked.user.is_some() || tracked.recognised.get("job.id").is_none() {
                continue;
            }
            let parents = tracked
                .parent
                .and_then(|id| self.workload(id))
                .filter(|parent| parent.recognised.get("job.id").is_some());
            let user = parents.map_or_else(
                || {
                    let uid = users::uid_of(tracked, &self.root.join("proc")).filter(|_| {
                        self.knows_pids || tracked.recognised.get("job.uid").is_some()
                    })?;
                    Some(
                        names
                            .get_or_insert_with(|| users::names(&self.root))
                            .get(&uid)
                            .cloned()
                            .unwrap_or(uid),
                    )
                },
                |parent| parent.user.clone(),
            );
            if user.is_some() {
                (self.workloads[index].user, self.workloads[index].published) = (user, None);
            }
        }
    }

    fn look_at_members(&mut self, demand: &Demand, now: Instant) {
        let proc = self.root.join("proc");
        let new_keys = !demand.attributes.is_subset(&self.attribute_patterns);
        self.attribute_patterns = Arc::new(demand.attributes.clone());
        let wants_environment = demand.attributes.iter().any(|pattern| pattern.starts_with("env."));
        let mut undescribed = Vec::new();
        if new_keys {
            self.workloads.iter_mut().for_each(|tracked| tracked.members.look_again());
        }
        let started = Instant::now();
        let is_next = |tracked: &&mut Tracked| {
            tracked.members.is_urgent()
                || (tracked.members.is_due(now) && started.elapsed() < ROUTINE_LOOKS)
        };
        for tracked in self.workloads.iter_mut().filter(is_next) {
            tracked.members = members::look(
                tracked,
                &proc,
                &self.hierarchies,
                self.knows_pids,
                &self.health,
                now,
            );
            if wants_environment && tracked.container.is_none() && !tracked.members.pids.is_empty()
            {
                let (proc, pids, patterns) =
                    (proc.clone(), tracked.members.pids.clone(), self.attribute_patterns.clone());
                undescribed
                    .push((tracked.id, move || environment::granted_keys(&proc, &pids, &patterns)));
            }
        }
        for (id, environment) in self.environments.run(undescribed, &self.health) {
            if let Ok(index) = self.workloads.binary_search_by_key(&id, |tracked| tracked.id) {
                self.workloads[index].learn_environment(environment);
            }
        }
    }

    /// Picks the one workload that each network namespace is reported under.
    fn assign_namespaces(&mut self) {
        let mut owners = HashMap::new();
        for tracked in &self.workloads {
            let Some(namespace) = &tracked.members.namespace else { continue };
            let joined =
                tracked.container.as_ref().is_some_and(|container| container.joins_a_network);
            let is_plain = tracked.container_id.is_none();
            let claim =
                (!tracked.is_root(), is_plain, joined, tracked.created_unix_seconds, tracked.id);
            let best = owners.entry(namespace.id).or_insert(claim);
            *best = claim.min(*best);
        }
        for tracked in &mut self.workloads {
            let owner = tracked.members.namespace.as_ref().map(|namespace| owners[&namespace.id]);
            let role = owner.map_or_else(NetworkRole::default, |(not_root, .., id)| NetworkRole {
                owner: Some(id),
                is_hosts: !not_root,
            });
            if tracked.network != role {
                tracked.network = role;
                tracked.published = None;
            }
        }
    }
}
