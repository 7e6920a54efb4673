//! One live workload, as the host follows it from collection to collection.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Instant;

use super::bounds::Size;
use super::discovery::Found;
use super::environment::Environment;
use super::layouts::{Kind, Recognised};
use super::members::{Members, pids_in};
use super::subtree::Subtree;
use crate::runtimes::{ContainerInfo, is_inherited};
use gaugelet_cgroupfs::walk::Directory;
use gaugelet_model::snapshot::{Workload, WorkloadId};

pub struct Tracked {
    pub id: WorkloadId,
    pub path: String,
    pub parent: Option<WorkloadId>,
    /// Its own cgroup in each hierarchy.
    pub directories: Vec<Option<Directory>>,
    pub created_unix_seconds: Option<i64>,
    pub recognised: Recognised,
    pub container_id: Option<String>,
    /// Its pod's sandbox, which has the pod's name and labels.
    pub sandbox: Option<Arc<ContainerInfo>>,
    /// Whose Slurm job it is part of.
    pub user: Option<String>,
    /// By a filter or the cap.
    pub is_hidden: bool,
    /// Plugins have been told of its end, because it was hidden.
    pub has_ended_once: bool,
    /// `None` until it has been tried.
    pub oom_watch: Option<Option<i32>>,
    /// What the runtime last said. It outlives the runtime's own record.
    pub container: Option<Arc<ContainerInfo>>,
    pub members: Members,
    pub(super) environment: Environment,
    /// The size of the environment that it had when it was hidden, which it would have again.
    dropped_environment_bytes: usize,
    /// How many its network namespace had at the last read.
    pub interfaces: usize,
    pub network: NetworkRole,
    /// Empty unless it is the one watched workload.
    pub watch_attributes: Vec<(String, String)>,
    /// `None` after a change to anything that the attributes are made from.
    pub published: Option<Arc<Workload>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct NetworkRole {
    /// The workload that the namespace's counters are reported under.
    pub owner: Option<WorkloadId>,
    pub is_hosts: bool,
}

impl Tracked {
    pub fn new(
        id: WorkloadId,
        path: String,
        parent: Option<WorkloadId>,
        found: Found,
        now: Instant,
    ) -> Tracked {
        Tracked {
            id,
            recognised: Recognised::of(&path),
            path,
            sandbox: None,
            user: None,
            is_hidden: false,
            has_ended_once: false,
            oom_watch: None,
            parent,
            created_unix_seconds: oldest_change(&found.directories),
            directories: found.directories,
            container_id: found.container_id,
            container: None,
            members: Members::new(now),
            environment: Environment::default(),
            dropped_environment_bytes: 0,
            interfaces: 0,
            network: NetworkRole::default(),
            watch_attributes: Vec::new(),
            published: None,
        }
    }

    /// Whether `found` is this workload still, and not a new one at the same path.
    pub fn continues_as(&self, found: &Found) -> bool {
        let pairs = self.directories.iter().zip(&found.directories);
        let mut in_both = pairs.filter_map(|(old, new)| old.as_ref().zip(new.as_ref())).peekable();
        in_both.peek().is_some() && in_both.all(|(old, new)| old.inode == new.inode)
    }

    pub fn is_root(&self) -> bool {
        self.path == "/"
    }

    /// Whether it is a running container whose runtime will tell when that changes.
    pub fn is_followed(&self) -> bool {
        self.container
            .as_ref()
            .is_some_and(|container| container.state.as_deref() == Some("running"))
    }

    /// A second cgroup with a container's id is not that container.
    pub fn kind(&self) -> Kind {
        match self.recognised.kind {
            _ if self.container_id.is_some() => Kind::Container,
            Kind::Container => Kind::Cgroup,
            other => other,
        }
    }

    /// For one that turns out to be a container, or not to be the one that it seemed.
    pub(super) fn set_container_id(&mut self, id: Option<String>) {
        self.container_id = id;
        self.container = None;
        self.sandbox = None;
        self.members.refresh();
        self.published = None;
    }

    /// Lets go of what only a workload that is read needs.
    pub(super) fn put_aside(&mut self) {
        self.members.close();
        if !self.environment.attributes().is_empty() {
            self.dropped_environment_bytes = std::mem::take(&mut self.environment).bytes();
            self.members.refresh();
            self.published = None;
        }
    }

    /// How much of the cap it takes: one, unless its names or attributes are long.
    pub fn places(&self) -> usize {
        let mut size = Size::of_path(&self.path);
        let own = self.container.iter().flat_map(|container| &container.attributes);
        // A container that a runtime describes has its pod's names already.
        let of_pod = self
            .inherited()
            .filter(|(name, _)| self.container.is_none() || !name.starts_with("pod."));
        own.chain(of_pod).for_each(|(name, value)| size.add(name, value));
        self.recognised.attributes.iter().for_each(|(name, value)| size.add(name, value));
        size.attribute_bytes += self.environment.bytes().max(self.dropped_environment_bytes);
        size.places()
    }

    /// Whether it is the root, or a container or a pod that a runtime has described.
    pub(super) fn is_vouched(&self) -> bool {
        self.is_root()
            || self.container.is_some()
            || (self.kind() == Kind::Pod && self.sandbox.is_some())
    }

    /// Whether its environment has to come from its processes.
    pub(super) fn is_undescribed(&self) -> bool {
        self.container.as_ref().is_none_or(|container| container.is_brief)
    }

    /// What its OOM kills are counted under, which outlasts a restart.
    pub fn lasting_key(&self) -> &str {
        self.container_id.as_deref().unwrap_or(&self.path)
    }

    pub fn current_pids(&self) -> Vec<u32> {
        let locations = self.directories.iter().flatten().map(|own| &own.location);
        let mut lists = locations.map(|location| match pids_in(location, false) {
            pids if pids.is_empty() && self.container_id.is_some() => {
                Subtree::of(self, location).pids()
            }
            pids => pids,
        });
        lists.find(|pids| !pids.is_empty()).unwrap_or_default()
    }

    /// The cgroup that it is read from, and whether that holds others too.
    pub fn place(&self, hierarchy: usize) -> Option<(&Directory, bool)> {
        match self.members.elsewhere.iter().find(|other| other.hierarchy == hierarchy) {
            Some(other) => Some((&other.directory, other.shared)),
            None => Some((self.directories[hierarchy].as_ref()?, false)),
        }
    }

    pub fn environment_value(&self, attribute: &str) -> Option<&str> {
        let mut all = self.environment.attributes().iter();
        all.find(|(name, _)| name == attribute).map(|(_, value)| value.as_str())
    }

    /// Its attributes as they are now.
    pub fn current(&self) -> Arc<Workload> {
        let describe = || Arc::new(Workload { id: self.id, attributes: self.attributes() });
        self.published.clone().unwrap_or_else(describe)
    }

    /// As [`current`](Tracked::current), and keeps the result until something changes.
    pub fn publish(&mut self) -> Arc<Workload> {
        let workload = self.current();
        self.published.insert(workload).clone()
    }

    fn attributes(&self) -> Vec<(String, String)> {
        let kind = match self.kind() {
            Kind::Container => "container",
            _ if self.is_root() => "root",
            _ if self
                .watch_attributes
                .iter()
                .any(|(name, value)| name == "watch" && value == "started") =>
            {
                "job"
            }
            Kind::Job => "job",
            Kind::Pod => "pod",
            Kind::Step => "step",
            Kind::Unit => "unit",
            Kind::Cgroup => "cgroup",
        };
        let own = [
            ("path", Some(self.path.clone())),
            ("kind", Some(kind.to_owned())),
            ("parent", self.parent.map(|id| id.to_string())),
            ("created", self.created_unix_seconds.map(|seconds| seconds.to_string())),
            ("container.id", self.container_id.clone()),
            ("job.user", self.user.clone()),
            ("network.owner", self.network.owner.map(|id| id.to_string())),
            (
                "network.host",
                (self.network.owner.is_some() || self.network.is_hosts)
                    .then(|| self.network.is_hosts.to_string()),
            ),
        ];
        let mut attributes: Vec<_> =
            own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
        attributes.extend_from_slice(&self.watch_attributes);
        if let Some(container) = &self.container {
            attributes.extend_from_slice(&container.attributes);
        }
        if self.is_undescribed() {
            attributes.extend_from_slice(self.environment.attributes());
        }
        // A runtime's word comes first, and a container's own before its pod's.
        let of_pod = self.inherited().map(|(name, value)| (name.as_str(), value));
        let of_path = self.recognised.attributes.iter().map(|(name, value)| (*name, value));
        let of_path =
            of_path.filter(|(name, _)| *name != "container.name" || self.container_id.is_some());
        for (name, value) in of_pod.chain(of_path) {
            if attributes.iter().all(|(own, _)| own != name) {
                attributes.push((name.to_owned(), value.clone()));
            }
        }
        attributes
    }

    fn inherited(&self) -> impl Iterator<Item = &(String, String)> {
        let of_sandbox = self.sandbox.iter().flat_map(|sandbox| &sandbox.attributes);
        of_sandbox.filter(|(name, _)| is_inherited(name))
    }
}

/// The kernel keeps no creation time for a cgroup. The oldest modification time is the nearest.
fn oldest_change(directories: &[Option<Directory>]) -> Option<i64> {
    let locations = directories.iter().flatten().map(|directory| &directory.location);
    let paths = locations.flat_map(|location| [location.clone(), location.join("cgroup.procs")]);
    paths.filter_map(|path| Some(fs::metadata(path).ok()?.mtime())).min()
}
