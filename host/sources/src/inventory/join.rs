//! Finding the workload that a process belongs to.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs;
use std::path::Path;

use super::layouts::container_id;
use super::{Inventory, Tracked};
use gaugelet_cgroupfs::files::read_text;
use gaugelet_cgroupfs::mounts::cgroups_in;
use gaugelet_model::snapshot::{MACHINE, WorkloadId};

/// The kernel gives the first pid namespace this fixed inode.
const HOSTS_PID_NAMESPACE: &str = "pid:[4026531836]";

pub struct Join<'a> {
    inventory: &'a Inventory,
    /// The hidden workloads too, as in `by_container`.
    by_path: HashMap<&'a str, &'a Tracked>,
    by_container: HashMap<&'a str, &'a Tracked>,
}

impl<'a> Join<'a> {
    pub fn new(inventory: &'a Inventory) -> Join<'a> {
        let all = inventory.workloads.iter().chain(&inventory.hidden);
        Join {
            inventory,
            by_path: all.clone().map(|tracked| (tracked.path.as_str(), tracked)).collect(),
            by_container: all
                .filter_map(|tracked| Some((tracked.container_id.as_deref()?, tracked)))
                .collect(),
        }
    }

    /// Whose row a process is, from the text of `/proc/PID/cgroup`. It is [`MACHINE`] for one with
    /// no workload, and `None` for one that must have no row because its workload is hidden.
    pub fn owner_of(&self, memberships: &str) -> Option<WorkloadId> {
        match self.find(memberships) {
            Some(tracked) => (!tracked.is_hidden).then_some(tracked.id),
            // Its cgroup may be newer than the inventory, and one of those to be hidden.
            None => (!self.inventory.selection.may_hide()).then_some(MACHINE),
        }
    }

    /// The innermost container around the process, or else its own cgroup in the hierarchy where that is deepest.
    fn find(&self, memberships: &str) -> Option<&'a Tracked> {
        let Inventory { hierarchies, walked, .. } = self.inventory;
        let mut cgroups = cgroups_in(memberships, hierarchies, |_| {});
        cgroups.retain(|(hierarchy, _)| walked[*hierarchy]);
        cgroups.sort_by_key(|(_, path)| Reverse(path.len()));
        let container = cgroups.iter().find_map(|(hierarchy, path)| {
            let mut around = Path::new(path).ancestors().filter_map(Path::to_str);
            around.find_map(|path| self.container_at(*hierarchy, path))
        });
        container.or_else(|| self.by_path.get(cgroups.first()?.1.as_str()).copied())
    }

    fn container_at(&self, hierarchy: usize, path: &str) -> Option<&'a Tracked> {
        if let Some(tracked) = self.by_path.get(path) {
            return tracked.container_id.is_some().then_some(*tracked);
        }
        // Anybody can name a cgroup after a container. The id alone counts only in a path that a
        // cgroup namespace has made relative, which can be compared with nothing.
        let named = *self.by_container.get(container_id(path)?)?;
        let is_its_cgroup = named.directories[hierarchy]
            .as_ref()
            .is_some_and(|own| own.location.ends_with(path.trim_start_matches('/')));
        (is_its_cgroup || path.starts_with("/../")).then_some(named)
    }
}

/// Whether the pids in `proc` are the host's, as those from a driver are. Kernel threads show only there.
pub fn has_hosts_pids(proc: &Path) -> bool {
    let is_nested = fs::read_link(proc.join("self/ns/pid"))
        .is_ok_and(|own| own != Path::new(HOSTS_PID_NAMESPACE));
    !is_nested || read_text(proc.join("2/comm")).is_ok_and(|name| name == "kthreadd\n")
}
