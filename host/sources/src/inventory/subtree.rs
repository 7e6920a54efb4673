//! A workload together with the cgroups beneath it. crun and systemd keep a container's processes there.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gaugelet_cgroupfs::directory::{children_of, pids_in};
use gaugelet_cgroupfs::walk::child_path;

use super::description::Description;
use super::layouts::container_id;

const MAX_CGROUPS: usize = 1024;
/// For all the subtrees inside one container or unit together, since its tenant can make any number.
const MAX_SUBGROUPS_PER_TENANT: usize = 4096;

/// How many more subgroups one pass over the workloads may visit, by the tenant's path.
#[derive(Default)]
pub struct SubtreeBudget(HashMap<String, usize>);

pub struct Subtree {
    /// The workload's own cgroup, and then level after level, each in order of name.
    pub cgroups: Vec<Subgroup>,
    /// False if there are too many to list.
    pub is_whole: bool,
}

pub struct Subgroup {
    pub path: String,
    pub location: PathBuf,
}

impl SubtreeBudget {
    pub(super) fn list(&mut self, workload: &Description, location: &Path) -> Subtree {
        let Some(tenant) = workload.tenant() else {
            return Subtree::list(workload, location, MAX_CGROUPS);
        };
        let left = self.0.entry(tenant.to_owned()).or_insert(MAX_SUBGROUPS_PER_TENANT);
        let subtree = Subtree::list(workload, location, MAX_CGROUPS.min(*left + 1));
        *left -= subtree.cgroups.len() - 1;
        subtree
    }
}

impl Subtree {
    /// Leaves out the containers that are nested in the workload, since they are workloads of their own.
    fn list(workload: &Description, location: &Path, max_cgroups: usize) -> Subtree {
        let is_nested = |path: &str| {
            container_id(path).is_some_and(|id| Some(id) != workload.container_id.as_deref())
        };
        let mut cgroups = vec![Subgroup { path: workload.path.clone(), location: location.into() }];
        let mut next = 0;
        while let Some(parent) = cgroups.get(next) {
            let children = children_of(&parent.location).filter_map(|location| {
                Some(Subgroup { path: child_path(&parent.path, location.file_name()?), location })
            });
            let mut children: Vec<_> =
                children.filter(|child| !is_nested(&child.path)).take(max_cgroups).collect();
            children.sort_unstable_by(|one, other| one.path.cmp(&other.path));
            cgroups.append(&mut children);
            if cgroups.len() > max_cgroups {
                cgroups.truncate(max_cgroups);
                return Subtree { cgroups, is_whole: false };
            }
            next += 1;
        }
        Subtree { cgroups, is_whole: true }
    }

    /// The processes in `init.scope` come first, because systemd keeps its own process there.
    pub(super) fn pids(&self) -> Vec<u32> {
        let mut cgroups: Vec<_> = self.cgroups.iter().collect();
        cgroups.sort_by_key(|cgroup| !cgroup.path.ends_with("/init.scope"));
        cgroups.into_iter().flat_map(|cgroup| pids_in(&cgroup.location)).collect()
    }
}
