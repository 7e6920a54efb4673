//! The live workloads: which there are, what they are called, and where to read them.

mod discovery;
mod environment;
mod join;
mod layouts;
mod members;
mod tracked;
mod watched;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::discovery::{Found, discover};
pub use self::layouts::container_id;
pub use self::members::{cgroups_in, pids_in};

pub use self::join::{Join, has_hosts_pids};
use self::tracked::NetworkRole;
pub use self::tracked::Tracked;
use super::apart::Apart;
use super::cgroup::mounts::{self, Hierarchy};
use super::docker::Engines;
use super::health::Health;
use super::watch::Subject;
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
    /// Sorted by id.
    pub workloads: Vec<Tracked>,
    last_id: WorkloadId,
    environments: Apart<WorkloadId, Vec<(String, String)>>,
    attribute_patterns: Arc<BTreeSet<String>>,
    health: Health,
}

impl Inventory {
    pub fn new(root: &Path, health: Health) -> Inventory {
        Inventory {
            root: root.to_owned(),
            hierarchies: Vec::new(),
            walked: Vec::new(),
            workloads: Vec::new(),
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
    pub fn update(&mut self, demand: &Demand, engines: &Engines) -> Vec<Arc<Workload>> {
        let now = Instant::now();
        self.choose_hierarchies(demand);
        let found = discover(&self.hierarchies, &self.walked, &self.workloads, &self.health);
        self.health.set_up(!found.is_empty());
        let ended = self.follow_cgroups(found, now);
        self.name_containers(engines);
        self.look_at_members(demand, now);
        self.assign_namespaces();
        ended
    }

    /// As [`update`](Inventory::update), where the only workload is `subject`, if there is one.
    pub fn update_watched(
        &mut self,
        subject: Option<&Subject>,
        demand: &Demand,
        engines: &Engines,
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
        self.name_containers(engines);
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

    fn follow_cgroups(
        &mut self,
        mut found: BTreeMap<String, Found>,
        now: Instant,
    ) -> Vec<Arc<Workload>> {
        let mut ended = Vec::new();
        self.workloads.retain_mut(|tracked| {
            if found.get(&tracked.path).is_some_and(|current| tracked.continues_as(current))
                && let Some(current) = found.remove(&tracked.path)
            {
                tracked.directories = current.directories;
                return true;
            }
            ended.push(tracked.publish());
            false
        });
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
        ended
    }

    fn name_containers(&mut self, engines: &Engines) {
        for tracked in &mut self.workloads {
            if let Some(latest) = tracked.container_id.as_ref().and_then(|id| engines.container(id))
                && !tracked.container.as_ref().is_some_and(|known| Arc::ptr_eq(known, &latest))
            {
                tracked.container = Some(latest);
                tracked.members.look_again();
                tracked.published = None;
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
            tracked.members = members::look(tracked, &proc, &self.hierarchies, &self.health, now);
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
