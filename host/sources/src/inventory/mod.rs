//! The live workloads: which there are, what they are called, and where to read them.

mod bounds;
mod discovery;
mod environment;
mod fair;
mod identity;
mod join;
mod layouts;
mod members;
mod namespaces;
mod naming;
mod oom_events;
mod selection;
mod subtree;
mod tracked;
mod users;
mod watched;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::discovery::{Found, discover};
use self::environment::Batch;
pub use self::fair::{Claim, fit, limit_tenants};
use self::identity::{Evidence, unmask_copies};
pub use self::join::{Join, has_hosts_pids};
pub use self::layouts::container_id;
pub use self::members::{MAX_EXAMINED_PIDS, pids_in};
pub use self::selection::Selection;
pub use self::tracked::Tracked;
use super::blocking_reads::BlockingReads;
use super::ooms::{Ledger, Watcher, Witness};
use super::runtimes::Runtimes;
use super::watch::RunTarget;
use gaugelet_cgroupfs::mounts::{self, Hierarchy};
use gaugelet_cgroupfs::trees::Trees;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Demand, HierarchyName, TableName, Workload, WorkloadId};
use gaugelet_util::heap::MAX_CAPACITY_FACTOR;

/// The v1 hierarchies that account for resources. Others are listed only once a plugin reads them.
const ALWAYS_WALKED: &str = "cpu,cpuacct,memory,blkio,pids";

/// The time that one collection gives to looking again at workloads with no known change. Those
/// found together fall due together, and the rest wait their turn.
const ROUTINE_LOOKS: Duration = Duration::from_millis(50);

/// What a hierarchy's listing may take for each place under the cap. It holds those left out too.
const LISTING_BYTES_PER_PLACE: usize = 1024;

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
    evidence: Evidence,
    ooms: Ledger,
    oom_watcher: Watcher,
    recently_gone: HashMap<String, (Instant, Arc<Workload>)>,
    last_id: WorkloadId,
    environments: BlockingReads<WorkloadId, Vec<(String, String)>>,
    attribute_patterns: Arc<BTreeSet<String>>,
    health: Health,
}

impl Inventory {
    pub fn new(root: &Path, selection: Selection, health: Health) -> Inventory {
        let ooms = Ledger::default();
        let own = std::fs::read_link(root.join("proc/self"));
        Inventory {
            root: root.to_owned(),
            hierarchies: Vec::new(),
            walked: Vec::new(),
            trees: Trees::new(selection.places().saturating_mul(LISTING_BYTES_PER_PLACE)),
            workloads: Vec::new(),
            hidden: Vec::new(),
            selection,
            knows_pids: own.map_or(true, |pid| pid == Path::new(&std::process::id().to_string())),
            evidence: Evidence::new(root.join("proc")),
            ooms: ooms.clone(),
            oom_watcher: Watcher::new(ooms, health.clone()),
            recently_gone: HashMap::new(),
            last_id: 0,
            environments: BlockingReads::default(),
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
        if self.trees.refresh(&self.hierarchies, &self.walked)
            || self.evidence.is_outdated(&self.workloads, runtimes)
        {
            let found = self.discover(runtimes);
            gone = self.follow_cgroups(found, now);
            unmask_copies(&mut self.workloads);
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
        namespaces::assign(&mut self.workloads);
        let ooms = self.ooms.clone();
        for kill in runtimes.take_oom_kills() {
            ooms.add(&kill.container_id, Witness::Runtime, kill.count, kill.attributes());
        }
        if last_known == 0 {
            self.count_earlier_ooms(&ooms);
        }
        self.watch_for_ooms();
        ended.extend(self.oom_events(gone, &ooms));
        ended.sort_by_key(|workload| workload.id);
        self.workloads.iter_mut().for_each(|tracked| drop(tracked.publish()));
        ended
    }

    fn discover(&mut self, runtimes: &Runtimes) -> BTreeMap<String, Found> {
        let Inventory { hierarchies, walked, trees, workloads, health, .. } = &*self;
        let mut discovery = discover(hierarchies, walked, trees, workloads, health);
        health.set_up(!discovery.found.is_empty());
        self.selection.count_undiscovered(discovery.unvisited, discovery.out_of_bounds);
        self.evidence.identify(&mut discovery.found, &self.workloads, &self.hierarchies, runtimes);
        discovery.found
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
        self.selection.apply(&mut self.workloads, &was_shown);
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
        self.hidden.iter_mut().for_each(Tracked::put_aside);
        ended
    }

    /// As [`update`](Inventory::update), where the only workload is `subject`, if there is one.
    pub fn update_watched(
        &mut self,
        subject: Option<&RunTarget>,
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
                if tracked.container_id != current.container_id {
                    tracked.set_container_id(current.container_id);
                    // Its kills are counted under another key from now on.
                    if let Some(watch) = tracked.oom_watch.take().flatten() {
                        self.oom_watcher.forget(watch);
                    }
                }
                return false;
            }
            true
        });
        let gone = gone.collect();
        self.workloads.shrink_to(MAX_CAPACITY_FACTOR * (self.workloads.len() + found.len()));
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

    fn look_at_members(&mut self, demand: &Demand, now: Instant) {
        let proc = self.root.join("proc");
        let new_keys = !demand.attributes.is_subset(&self.attribute_patterns);
        self.attribute_patterns = Arc::new(demand.attributes.clone());
        let wants_environment = demand.attributes.iter().any(|pattern| pattern.starts_with("env."));
        let patterns = self.attribute_patterns.clone();
        let batch = Arc::new(Batch::new(proc.clone(), patterns, self.health.clone()));
        let mut undescribed = Vec::new();
        if new_keys {
            self.workloads.iter_mut().for_each(|tracked| tracked.members.refresh());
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
            if wants_environment && tracked.is_undescribed() && !tracked.members.pids.is_empty() {
                let batch = batch.clone();
                let pids = tracked.members.pids.clone();
                let known = tracked.environment.clone();
                undescribed.push((tracked.id, move || batch.new_keys(&pids, &known)));
            }
        }
        for (id, attributes) in self.environments.run(undescribed, &self.health) {
            if let Ok(index) = self.workloads.binary_search_by_key(&id, |tracked| tracked.id)
                && self.workloads[index].environment.learn(attributes, &self.health)
            {
                self.workloads[index].published = None;
            }
        }
    }
}
