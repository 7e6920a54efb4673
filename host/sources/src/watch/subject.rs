//! What is known of the one watched workload.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{NestedKills, ProcessTree};
use crate::inventory::{container_id, pids_in};
use crate::network::Namespace;
use gaugelet_cgroupfs::files::is_within;
use gaugelet_cgroupfs::layout::{Cgroup, Node};
use gaugelet_cgroupfs::mounts::v1_names;
use gaugelet_model::snapshot::HierarchyName;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Origin {
    /// We started its command.
    Started,
    /// It came into being while we waited for it.
    New,
    #[default]
    Existing,
}

/// Directories to try in turn, each with whether it holds other workloads too.
type Directories = Vec<(PathBuf, bool)>;

#[derive(Clone, Default)]
pub struct RunTarget {
    /// Empty if it has no cgroup of its own.
    pub path: String,
    pub origin: Origin,
    pub name: Option<String>,
    /// The process through which its network and its files are seen.
    pub pid: Option<u32>,
    pub temp_dir: Option<PathBuf>,
    pub tree: Option<Arc<ProcessTree>>,
    pub nested_kills: Arc<NestedKills>,
    hierarchies: Vec<(Vec<HierarchyName>, Directories)>,
}

impl RunTarget {
    /// The workload of a process with these cgroups.
    pub fn in_cgroups(cgroups: &Cgroup) -> RunTarget {
        // It may be in a session's cgroup in one hierarchy, and only in its user's in another.
        let is_wider =
            |node: &Node| node.path != cgroups.path() && is_within(cgroups.path(), &node.path);
        let (around, own) = cgroups.0.iter().cloned().partition(is_wider);
        RunTarget::in_own_cgroups(&Cgroup(own), &Cgroup(around))
    }

    /// A workload with the cgroups `own`, and with those of `around` in the other hierarchies.
    pub fn in_own_cgroups(own: &Cgroup, around: &Cgroup) -> RunTarget {
        let path = own.path();
        let nodes =
            own.0.iter().map(|node| (node, false)).chain(around.0.iter().map(|node| (node, true)));
        let hierarchies = nodes.map(|(node, shared)| {
            let directories = node
                .and_ancestors()
                .enumerate()
                .map(|(height, node)| (node.directory, shared || height > 0));
            (node.hierarchy.names.clone(), directories.collect())
        });
        RunTarget {
            path: path.to_owned(),
            hierarchies: hierarchies.collect(),
            ..RunTarget::default()
        }
    }

    /// A workload whose files are in directories that the user gave, for each v1 controller and for none.
    pub fn in_directories(candidates: impl Fn(Option<&str>) -> Vec<PathBuf>) -> Option<RunTarget> {
        let existing = |controller, is_v2| -> Directories {
            let is_it = |directory: &PathBuf| {
                directory.is_dir() && directory.join("cgroup.controllers").exists() == is_v2
            };
            candidates(controller)
                .into_iter()
                .filter(is_it)
                .map(|directory| (directory, false))
                .collect()
        };
        let v1 = ["cpuacct", "cpu", "cpuset", "memory", "blkio"]
            .map(|controller| (v1_names(controller), existing(Some(controller), false)));
        let hierarchies: Vec<_> =
            v1.into_iter().chain([(vec![HierarchyName::V2], existing(None, true))]).collect();
        let subject = RunTarget { hierarchies, ..RunTarget::default() };
        let path = subject.own_directories().next()?.to_string_lossy().into_owned();
        Some(RunTarget { path, ..subject })
    }

    pub fn container_id(&self) -> Option<&str> {
        container_id(&self.path)
    }

    pub fn exists(&self) -> bool {
        self.own_directories().any(Path::is_dir)
    }

    pub fn pids(&self) -> Vec<u32> {
        self.own_directories()
            .map(|directory| pids_in(directory, true))
            .find(|pids| !pids.is_empty())
            .unwrap_or_default()
    }

    /// Whether the counters of its network namespace are its own, and not the host's or its caller's.
    pub fn owns_network(&self, namespace: u64, proc: &Path) -> bool {
        let namespace_of = |process| Some(Namespace::of(proc, process)?.id);
        // In a captured tree, `self` is whichever process made the capture.
        let ours = || namespace_of("self").filter(|_| proc == Path::new("/proc"));
        if self.origin == Origin::Started {
            return ![namespace_of("1"), ours()].contains(&Some(namespace));
        }
        // Our own stands in where `hidepid` keeps pid 1 from view.
        let is_hosts = namespace_of("1").or_else(ours) == Some(namespace);
        !is_hosts || self.path == "/" || self.pids().contains(&1)
    }

    fn own_directories(&self) -> impl Iterator<Item = &Path> {
        let firsts = self.hierarchies.iter().filter_map(|(_, directories)| directories.first());
        firsts.filter(|(_, shared)| !shared).map(|(directory, _)| directory.as_path())
    }

    pub fn directories_in(&self, hierarchy: &HierarchyName) -> &[(PathBuf, bool)] {
        self.hierarchies
            .iter()
            .find(|(names, _)| names.contains(hierarchy))
            .map_or(&[], |(_, directories)| directories)
    }

    pub fn attributes(&self) -> Vec<(String, String)> {
        let origin = match self.origin {
            Origin::Started => "started",
            Origin::New => "new",
            Origin::Existing => "existing",
        };
        let all = [
            ("watch", Some(origin.to_owned())),
            ("watch.pid", self.pid.map(|pid| pid.to_string())),
            ("job.name", self.name.clone()),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}
