//! Where the target of `run` is: its cgroups, and the process through which it is seen.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use gaugelet_cgroupfs::directory::{children_of, pids_in};
use gaugelet_cgroupfs::files::is_within;
use gaugelet_cgroupfs::layout::{Cgroup, Node};
use gaugelet_cgroupfs::mounts::v1_names;
use gaugelet_model::snapshot::HierarchyName;

use super::nested_kills::NestedKills;
use super::process_tree::ProcessTree;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Origin {
    /// We started the target's command.
    Started,
    /// The target appeared while we waited for it.
    New,
    #[default]
    Existing,
}

#[derive(Clone, Default)]
pub struct RunTarget {
    /// Empty if the target has no cgroup of its own.
    pub path: String,
    pub origin: Origin,
    pub name: Option<String>,
    /// The process through which the target's network and files are seen.
    pub pid: Option<u32>,
    pub temp_dir: Option<PathBuf>,
    pub tree: Option<Arc<ProcessTree>>,
    pub nested_kills: Arc<NestedKills>,
    search_paths: Vec<SearchPath>,
}

/// The directories of one hierarchy in which a file is looked for, in order.
#[derive(Clone)]
struct SearchPath {
    names: Vec<HierarchyName>,
    directories: Vec<SearchDirectory>,
}

#[derive(Clone)]
pub struct SearchDirectory {
    pub location: PathBuf,
    /// The cgroup holds other workloads too.
    pub shared: bool,
}

impl Origin {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Origin::Started => "started",
            Origin::New => "new",
            Origin::Existing => "existing",
        }
    }
}

impl RunTarget {
    /// The workload of a process with these cgroups.
    pub fn in_cgroups(cgroups: &Cgroup) -> RunTarget {
        // A process may be in a session's cgroup in one hierarchy, and only in its user's in another.
        let is_ancestor =
            |node: &Node| node.path != cgroups.path() && is_within(cgroups.path(), &node.path);
        let (enclosing, own) = cgroups.nodes.iter().cloned().partition(is_ancestor);
        RunTarget::in_own_cgroups(&Cgroup { nodes: own }, &Cgroup { nodes: enclosing })
    }

    /// A workload with the cgroups `own`, which shares those of `enclosing` in the other hierarchies.
    pub fn in_own_cgroups(own: &Cgroup, enclosing: &Cgroup) -> RunTarget {
        let of_own = own.nodes.iter().map(|node| SearchPath::upward_from(node, false));
        let of_enclosing = enclosing.nodes.iter().map(|node| SearchPath::upward_from(node, true));
        let search_paths = of_own.chain(of_enclosing).collect();
        RunTarget { path: own.path().to_owned(), search_paths, ..RunTarget::default() }
    }

    /// A workload whose files are in directories that the user gave. `candidates` is called with each
    /// v1 controller, and with `None` for v2. Returns `None` if none of the directories exists.
    pub fn in_directories(candidates: impl Fn(Option<&str>) -> Vec<PathBuf>) -> Option<RunTarget> {
        let mut target = RunTarget::default();
        let v1 = ["cpuacct", "cpu", "cpuset", "memory", "blkio"];
        for controller in v1.map(Some).into_iter().chain([None]) {
            let is_v2 = controller.is_none();
            let directories = candidates(controller)
                .into_iter()
                .filter(|path| path.is_dir() && path.join("cgroup.controllers").exists() == is_v2)
                .map(|location| SearchDirectory { location, shared: false });
            let names = controller.map_or(vec![HierarchyName::V2], v1_names);
            target.search_paths.push(SearchPath { names, directories: directories.collect() });
        }
        let path = target.own_directories().next()?.to_string_lossy().into_owned();
        Some(RunTarget { path, ..target })
    }

    pub fn exists(&self) -> bool {
        self.own_directories().any(Path::is_dir)
    }

    /// The processes of the first of the target's cgroups that has any.
    pub fn pids(&self) -> Vec<u32> {
        self.own_directories().find_map(first_pids_beneath).unwrap_or_default()
    }

    /// Where to look for a file of this hierarchy, in order.
    pub(crate) fn directories_in(&self, hierarchy: &HierarchyName) -> &[SearchDirectory] {
        let found = self.search_paths.iter().find(|path| path.names.contains(hierarchy));
        found.map_or(&[], |path| &path.directories)
    }

    pub(crate) fn own_directory(&self, hierarchy: &HierarchyName) -> Option<&Path> {
        own_of(self.directories_in(hierarchy))
    }

    fn own_directories(&self) -> impl Iterator<Item = &Path> {
        self.search_paths.iter().filter_map(|path| own_of(&path.directories))
    }
}

impl SearchPath {
    /// The cgroup, and then its ancestors, which are always shared.
    fn upward_from(node: &Node, shared: bool) -> SearchPath {
        let directories = node.and_ancestors().enumerate().map(|(height, node)| SearchDirectory {
            location: node.directory,
            shared: shared || height > 0,
        });
        SearchPath { names: node.hierarchy.names.clone(), directories: directories.collect() }
    }
}

fn own_of(directories: &[SearchDirectory]) -> Option<&Path> {
    let first = directories.first()?;
    if first.shared { None } else { Some(&first.location) }
}

/// The processes of a cgroup, or else of the first cgroup beneath it that has any. systemd's own come first.
fn first_pids_beneath(location: &Path) -> Option<Vec<u32>> {
    let pids = pids_in(location);
    if !pids.is_empty() {
        return Some(pids);
    }
    let mut children: Vec<_> = children_of(location).collect();
    children.sort_by_cached_key(|child| (!child.ends_with("init.scope"), child.clone()));
    children.iter().find_map(|child| first_pids_beneath(child))
}
