//! One mounted cgroup hierarchy.

use std::path::{Path, PathBuf};

use gaugelet_model::snapshot::HierarchyName;

/// cgroup v1 is frozen, so this list is complete.
const V1_CONTROLLERS: [&str; 14] = [
    "blkio",
    "cpu",
    "cpuacct",
    "cpuset",
    "devices",
    "freezer",
    "hugetlb",
    "memory",
    "misc",
    "net_cls",
    "net_prio",
    "perf_event",
    "pids",
    "rdma",
];

#[derive(Clone, Debug)]
pub struct Hierarchy {
    /// Controllers that are mounted together share a hierarchy, so it can have several names.
    pub names: Vec<HierarchyName>,
    pub directory: PathBuf,
    /// The cgroup at `directory`: `/`, unless only a subtree is mounted.
    pub top: String,
    /// False for a captured tree.
    pub live: bool,
    /// The top of our cgroup namespace, if the mount shows more than that namespace.
    pub namespace_top: Option<String>,
}

impl Hierarchy {
    pub fn is_v2(&self) -> bool {
        self.names.contains(&HierarchyName::V2)
    }

    /// Whether this is the v1 hierarchy of `controller`.
    pub fn holds(&self, controller: &str) -> bool {
        self.names.contains(&HierarchyName::V1(controller.to_owned()))
    }

    /// Whether the mount leaves out the rest of the machine.
    pub fn is_partial(&self) -> bool {
        let is_real_root = if self.is_v2() {
            !self.directory.join("cgroup.events").exists()
        } else {
            self.directory.join("release_agent").exists()
        };
        self.live && !is_real_root
    }

    /// The directory of the cgroup `path`, or `None` if the path leads outside the mount.
    pub fn locate(&self, path: &str) -> Option<PathBuf> {
        if path.split('/').any(|part| part == "..") {
            return None;
        }
        let below_top = Path::new(path).strip_prefix(&self.top).ok()?;
        Some(self.directory.join(below_top).components().collect())
    }
}

/// The hierarchy names in a list such as `rw,cpu,cpuacct` or `name=systemd`.
pub fn v1_names(list: &str) -> Vec<HierarchyName> {
    let mut names = Vec::new();
    for option in list.split(',') {
        if let Some(name) = option.strip_prefix("name=") {
            names.push(HierarchyName::V1(name.to_owned()));
        } else if V1_CONTROLLERS.contains(&option) {
            names.push(HierarchyName::V1(option.to_owned()));
        }
    }
    names
}
