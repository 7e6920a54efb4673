//! Looking a cgroup up by path, process or name, for the commands that act on a single workload.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use gaugelet_model::health::Health;

use crate::directory::{listed_pids, subtree_of};
use crate::files::read_text;
use crate::mounts::{self, Hierarchy, cgroups_in};
use crate::walk;

/// The hierarchies that are mounted under a root.
pub struct Layout {
    pub root: PathBuf,
    hierarchies: Vec<Hierarchy>,
    health: Health,
}

/// A cgroup in one hierarchy. It need not exist.
#[derive(Clone, Debug)]
pub struct Node {
    pub hierarchy: Arc<Hierarchy>,
    pub path: String,
    pub directory: PathBuf,
}

/// One workload's cgroups, at most one in each hierarchy.
#[derive(Clone, Debug, Default)]
pub struct Cgroup {
    pub nodes: Vec<Node>,
}

impl Layout {
    pub fn of(root: &Path) -> Layout {
        let health = Health::new("cgroup");
        Layout { root: root.to_owned(), hierarchies: mounts::find(root, &health), health }
    }

    /// Where a process is, in the hierarchies that we can see.
    pub fn of_process(&self, process: &str) -> io::Result<Cgroup> {
        let text = read_text(self.root.join("proc").join(process).join("cgroup"))?;
        let memberships = cgroups_in(&text, &self.hierarchies, |_| {}).into_iter();
        let nodes =
            memberships.filter_map(|own| Node::new(&self.hierarchies[own.hierarchy], &own.path));
        Ok(Cgroup { nodes: nodes.collect() })
    }

    /// The cgroup that a user named, by its path or by its directory in any hierarchy.
    pub fn existing(&self, given: &Path) -> Result<Cgroup> {
        ensure!(
            !given.components().any(|part| part == Component::ParentDir),
            "a cgroup's path cannot have `..` in it"
        );
        // `cpu` is often a link to `cpu,cpuacct`.
        let directory = given.canonicalize().unwrap_or_default();
        let in_mount = self.hierarchies.iter().find_map(|hierarchy| {
            Some(Path::new(&hierarchy.top).join(directory.strip_prefix(&hierarchy.directory).ok()?))
        });
        let path: PathBuf =
            in_mount.unwrap_or_else(|| Path::new("/").join(given)).components().collect();
        let nodes = self
            .hierarchies
            .iter()
            .filter_map(|hierarchy| Node::new(hierarchy, &path.to_string_lossy()));
        let nodes: Vec<_> = nodes.filter(|node| node.directory.is_dir()).collect();
        ensure!(!nodes.is_empty(), "no such cgroup");
        Ok(Cgroup { nodes })
    }

    /// Groups all cgroups by the key that `key` finds in their path. In each hierarchy the shortest path wins.
    pub fn search(&self, key: impl Fn(&str) -> Option<&str>) -> BTreeMap<String, Cgroup> {
        let mut found = BTreeMap::<String, Cgroup>::new();
        for hierarchy in &self.hierarchies {
            let mut cgroups = walk::list(hierarchy, usize::MAX, &self.health).cgroups;
            cgroups.sort_by_key(|(path, _)| path.len());
            for (path, _) in &cgroups {
                let Some(key) = key(path) else { continue };
                let Cgroup { nodes } = found.entry(key.to_owned()).or_default();
                if nodes.last().is_none_or(|node| node.hierarchy.names != hierarchy.names) {
                    nodes.extend(Node::new(hierarchy, path));
                }
            }
        }
        found
    }
}

impl Node {
    /// `None` for a path outside the mount.
    fn new(hierarchy: &Hierarchy, path: &str) -> Option<Node> {
        let directory = hierarchy.locate(path)?;
        Some(Node { hierarchy: Arc::new(hierarchy.clone()), path: path.to_owned(), directory })
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn child(&self, name: &str) -> Node {
        let path = format!("{}/{name}", self.path.trim_end_matches('/'));
        Node { hierarchy: self.hierarchy.clone(), path, directory: self.directory.join(name) }
    }

    /// This cgroup, and then its ancestors as far as the mount shows them.
    pub fn and_ancestors(&self) -> impl Iterator<Item = Node> {
        Path::new(&self.path)
            .ancestors()
            .map_while(|path| Node::new(&self.hierarchy, path.to_str()?))
    }

    /// The directories of this cgroup and all beneath it, each before its children.
    pub fn subtree(&self) -> Vec<PathBuf> {
        subtree_of(&self.directory, usize::MAX)
    }

    /// The processes in this cgroup and beneath it. A process of another pid namespace is listed as 0.
    pub fn pids(&self) -> Vec<u32> {
        self.subtree().iter().flat_map(|directory| listed_pids(directory)).collect()
    }

    pub fn read(&self, file: &str) -> Option<String> {
        Some(read_text(self.directory.join(file)).ok()?.trim().to_owned())
    }

    /// Whether a controller's files are here.
    pub fn has(&self, controller: &str) -> bool {
        if !self.hierarchy.is_v2() {
            return self.hierarchy.holds(controller);
        }
        let controllers = self.read("cgroup.controllers").unwrap_or_default();
        controllers.split(' ').any(|name| name == controller)
    }
}

impl Cgroup {
    /// The longest of the paths, since the others may be its ancestors.
    pub fn path(&self) -> &str {
        self.nodes
            .iter()
            .map(|node| node.path.as_str())
            .max_by_key(|path| path.len())
            .unwrap_or_default()
    }

    /// The cgroup that has the files of `controller`.
    pub fn with(&self, controller: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.has(controller))
    }

    pub fn v2(&self) -> Option<&Node> {
        self.nodes.iter().find(|node| node.hierarchy.is_v2())
    }

    /// The processes of the first hierarchy that has any.
    pub fn pids(&self) -> Vec<u32> {
        self.nodes.iter().map(Node::pids).find(|pids| !pids.is_empty()).unwrap_or_default()
    }
}
