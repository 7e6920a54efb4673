//! One live workload, as the host follows it from collection to collection.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use gaugelet_cgroupfs::directory::{Directory, pids_in};
use gaugelet_model::snapshot::{Workload, WorkloadId, unix_nanos};

use super::description::{Description, NetworkRole};
use super::layouts::Kind;
use super::members::Members;
use super::net_namespace::Namespace;
use super::subtree::{Subtree, SubtreeBudget};
use super::watcher::{End, Life};
use super::weight::weight_of;
use crate::runtimes::ContainerInfo;

#[derive(Clone)]
pub struct Tracked {
    /// Changes only through [`edit`](Tracked::edit), so that `workload` is never out of date.
    description: Description,
    workload: OnceLock<Arc<Workload>>,
    /// The size of the environment that was dropped when the workload was hidden. It still counts as weight.
    dropped_environment_bytes: usize,
    /// The workload's own cgroup in each hierarchy.
    pub(super) directories: Vec<Option<Directory>>,
    pub(super) members: Members,
    pub(super) visibility: Visibility,
    /// What the watcher knows of its cgroups. A container has several if their paths differ by hierarchy.
    pub(super) lives: Vec<Arc<Life>>,
    /// In Unix nanoseconds.
    pub(super) first_seen: u64,
    /// When its cgroups were found gone. It stays in the inventory while its ending is held.
    pub(super) gone_at: Option<u64>,
    /// It is a new container that a runtime is about to describe.
    pub(super) awaits_name: bool,
    /// Set when its ending is complete.
    pub(super) last_end: End,
    /// Its role in the last network namespace that it was seen in.
    pub(super) last_network: NetworkRole,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    /// The selection has not seen the workload yet.
    New,
    Shown,
    /// A filter or the cap has always left the workload out.
    Hidden,
    /// The workload was shown and is now left out, so plugins were told that it ended.
    Withdrawn,
}

/// The cgroup that a workload is read from in one hierarchy.
pub struct ReadFrom<'a> {
    pub directory: &'a Directory,
    /// The cgroup holds other workloads too.
    pub shared: bool,
}

impl Tracked {
    pub(super) fn new(
        mut description: Description,
        directories: Vec<Option<Directory>>,
    ) -> Tracked {
        let started = description.started_at.map(|nanos| (nanos / 1_000_000_000) as i64);
        description.created_unix_seconds = oldest_change(&directories).or(started);
        Tracked {
            description,
            workload: OnceLock::new(),
            dropped_environment_bytes: 0,
            directories,
            members: Members::default(),
            visibility: Visibility::New,
            lives: Vec::new(),
            first_seen: unix_nanos(),
            gone_at: None,
            awaits_name: false,
            last_end: End::default(),
            last_network: NetworkRole::default(),
        }
    }

    /// The workload as plugins see it. The `Arc` stays the same until an attribute may have changed.
    pub fn workload(&self) -> &Arc<Workload> {
        self.workload.get_or_init(|| {
            Arc::new(Workload { id: self.id(), attributes: self.description.attributes() })
        })
    }

    pub fn id(&self) -> WorkloadId {
        self.description.id
    }

    pub fn path(&self) -> &str {
        &self.description.path
    }

    pub fn is_root(&self) -> bool {
        self.description.is_root()
    }

    /// Whether its cgroups have gone, and its ending is held.
    pub fn is_gone(&self) -> bool {
        self.gone_at.is_some()
    }

    pub fn is_run_target(&self) -> bool {
        self.description.run.is_some()
    }

    pub fn created_unix_seconds(&self) -> Option<i64> {
        self.description.created_unix_seconds
    }

    pub fn container_id(&self) -> Option<&str> {
        self.description.container_id.as_deref()
    }

    pub fn container(&self) -> Option<&ContainerInfo> {
        self.description.container.as_deref()
    }

    /// An attribute that the cgroup's path gives, such as `job.id` or `pod.uid`.
    pub fn path_attribute(&self, name: &str) -> Option<&str> {
        self.description.recognised.get(name)
    }

    /// An `env.` attribute that was read from the workload's processes.
    pub fn environment_value(&self, name: &str) -> Option<&str> {
        self.description.environment.get(name)
    }

    pub fn network(&self) -> NetworkRole {
        self.description.network
    }

    /// Its network namespace, if that is reported under this workload.
    pub fn own_namespace(&self) -> Option<&Namespace> {
        self.namespace().filter(|_| self.network().owner == Some(self.id()))
    }

    pub fn namespace(&self) -> Option<&Namespace> {
        self.members.namespace.as_ref()
    }

    /// The main process if a runtime names one, and otherwise the first, as last inspected.
    pub fn first_pid(&self) -> Option<u32> {
        self.members.pids.first().copied()
    }

    /// Asks the next update to inspect the workload's processes again.
    pub fn request_refresh(&self) {
        self.members.mark_outdated();
    }

    /// How much of the cap the workload takes: one, unless its names or attributes are long.
    pub fn weight(&self) -> usize {
        weight_of(&self.description, self.dropped_environment_bytes)
    }

    /// The workload's own cgroup in a hierarchy.
    pub fn own_directory(&self, hierarchy: usize) -> Option<&Path> {
        Some(&self.directories[hierarchy].as_ref()?.location)
    }

    /// The workload's own cgroup, unless its processes are elsewhere in this hierarchy.
    pub fn read_from(&self, hierarchy: usize) -> Option<ReadFrom<'_>> {
        match self.members.elsewhere.iter().find(|other| other.hierarchy == hierarchy) {
            Some(other) => Some(ReadFrom { directory: &other.directory, shared: other.shared }),
            None => {
                Some(ReadFrom { directory: self.directories[hierarchy].as_ref()?, shared: false })
            }
        }
    }

    /// Lists the cgroups at and beneath `location`, which is one of the workload's own directories.
    pub fn subtree(&self, location: &Path, budget: &mut SubtreeBudget) -> Subtree {
        budget.list(&self.description, location)
    }

    /// Reads the processes from the first hierarchy that has any. A container's may be in its subgroups.
    pub fn current_pids(&self) -> Vec<u32> {
        for own in self.directories.iter().flatten() {
            let mut pids = pids_in(&own.location);
            if pids.is_empty() && self.container_id().is_some() {
                pids = self.subtree(&own.location, &mut SubtreeBudget::default()).pids();
            }
            if !pids.is_empty() {
                return pids;
            }
        }
        Vec::new()
    }

    pub(super) fn description(&self) -> &Description {
        &self.description
    }

    /// Call this only for a real change, because every plugin is then sent the attributes again.
    pub(super) fn edit(&mut self) -> &mut Description {
        self.workload.take();
        &mut self.description
    }

    pub(super) fn kind(&self) -> Kind {
        self.description.kind()
    }

    pub(super) fn is_hidden(&self) -> bool {
        matches!(self.visibility, Visibility::Hidden | Visibility::Withdrawn)
    }

    pub(super) fn set_lives(&mut self, lives: Vec<Arc<Life>>) {
        for life in &lives {
            self.first_seen = self.first_seen.min(life.first_seen);
        }
        if !lives.is_empty() {
            self.lives = lives;
        }
    }

    /// Nothing more is read of it, since another cgroup may take its path.
    pub(super) fn mark_gone(&mut self) {
        self.gone_at = Some(unix_nanos());
        self.directories.fill(None);
        self.members.pids.clear();
        self.members.namespace = None;
        self.members.borrows_namespace = false;
    }

    /// For a workload that turns out to be a container, or not to be the container that it seemed.
    pub(super) fn set_container_id(&mut self, id: Option<String>) {
        let description = self.edit();
        description.container_id = id;
        description.container = None;
        description.sandbox = None;
        self.request_refresh();
    }

    /// Frees the environment of a hidden workload. It is read again if the workload is shown.
    pub(super) fn drop_environment(&mut self) {
        if !self.description.environment.attributes().is_empty() {
            self.dropped_environment_bytes = std::mem::take(&mut self.edit().environment).bytes();
            self.request_refresh();
        }
    }
}

/// The kernel keeps no creation time for a cgroup. The oldest modification time is the nearest.
fn oldest_change(directories: &[Option<Directory>]) -> Option<i64> {
    let locations = directories.iter().flatten().map(|directory| &directory.location);
    let paths = locations.flat_map(|location| [location.clone(), location.join("cgroup.procs")]);
    paths.filter_map(|path| Some(fs::metadata(path).ok()?.mtime())).min()
}
