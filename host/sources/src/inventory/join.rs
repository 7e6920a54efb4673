//! Finding the workload that a process belongs to.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs;
use std::path::Path;

use gaugelet_cgroupfs::files::read_text;
use gaugelet_cgroupfs::mounts::cgroups_in;
use gaugelet_model::snapshot::{MACHINE, WorkloadId};

use super::layouts::container_id;
use super::state::Inventory;
use super::tracked::Tracked;

/// The kernel gives the first pid namespace this fixed inode.
const HOSTS_PID_NAMESPACE: &str = "pid:[4026531836]";

pub struct Join<'a> {
    inventory: &'a Inventory,
    /// Both maps have the hidden workloads too.
    by_path: HashMap<&'a str, &'a Tracked>,
    by_container: HashMap<&'a str, &'a Tracked>,
}

impl<'a> Join<'a> {
    pub fn new(inventory: &'a Inventory) -> Join<'a> {
        let all = inventory.workloads.iter().chain(&inventory.hidden);
        Join {
            inventory,
            by_path: all.clone().map(|tracked| (tracked.path(), tracked)).collect(),
            by_container: all
                .filter_map(|tracked| Some((tracked.container_id()?, tracked)))
                .collect(),
        }
    }

    /// The workload of a process, from the text of its `/proc/PID/cgroup`. Returns [`MACHINE`] if the
    /// process has no workload, and `None` if its workload is hidden.
    pub fn owner_of(&self, memberships: &str) -> Option<WorkloadId> {
        match self.find(memberships) {
            Some(tracked) if tracked.is_hidden() => None,
            Some(tracked) => Some(tracked.id()),
            // The cgroup may be newer than the inventory, and turn out to be hidden.
            None if self.inventory.selection.may_hide() => None,
            None => Some(MACHINE),
        }
    }

    /// The innermost container around the process, or else its own cgroup in the hierarchy where that is deepest.
    fn find(&self, memberships: &str) -> Option<&'a Tracked> {
        let mut cgroups = cgroups_in(memberships, &self.inventory.hierarchies, |_| {});
        cgroups.retain(|cgroup| self.inventory.listed.contains(&cgroup.hierarchy));
        cgroups.sort_by_key(|cgroup| Reverse(cgroup.path.len()));
        let container = cgroups.iter().find_map(|cgroup| {
            let mut ancestors = Path::new(&cgroup.path).ancestors().filter_map(Path::to_str);
            ancestors.find_map(|path| self.container_at(cgroup.hierarchy, path))
        });
        container.or_else(|| self.by_path.get(cgroups.first()?.path.as_str()).copied())
    }

    fn container_at(&self, hierarchy: usize, path: &str) -> Option<&'a Tracked> {
        if let Some(tracked) = self.by_path.get(path) {
            return tracked.container_id().is_some().then_some(*tracked);
        }
        // Anybody can name a cgroup after a container. The id alone counts only in a path that a
        // cgroup namespace has made relative, which can be compared with nothing.
        let named = *self.by_container.get(container_id(path)?)?;
        let is_its_cgroup = named
            .own_directory(hierarchy)
            .is_some_and(|own| own.ends_with(path.trim_start_matches('/')));
        (is_its_cgroup || path.starts_with("/../")).then_some(named)
    }
}

/// Whether the pids in `proc` are the host's, as a driver's pids are. Only the host shows kernel threads.
pub fn has_hosts_pids(proc: &Path) -> bool {
    let is_nested = fs::read_link(proc.join("self/ns/pid"))
        .is_ok_and(|own| own != Path::new(HOSTS_PID_NAMESPACE));
    !is_nested || read_text(proc.join("2/comm")).is_ok_and(|name| name == "kthreadd\n")
}
