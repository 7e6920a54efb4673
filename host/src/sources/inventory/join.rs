//! Finding the workload that a process belongs to.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use super::Inventory;
use super::layouts::container_id;
use super::members::cgroups_in;
use crate::snapshot::WorkloadId;
use crate::sources::files::read_text;

/// The kernel gives the first pid namespace this fixed inode.
const HOSTS_PID_NAMESPACE: &str = "pid:[4026531836]";

pub struct Join<'a> {
    inventory: &'a Inventory,
    by_path: HashMap<&'a str, WorkloadId>,
    by_container: HashMap<&'a str, WorkloadId>,
}

impl<'a> Join<'a> {
    pub fn new(inventory: &'a Inventory) -> Join<'a> {
        let workloads = inventory.workloads.iter();
        Join {
            inventory,
            by_path: workloads.clone().map(|tracked| (tracked.path.as_str(), tracked.id)).collect(),
            by_container: workloads
                .filter_map(|tracked| Some((tracked.container_id.as_deref()?, tracked.id)))
                .collect(),
        }
    }

    /// From the text of `/proc/PID/cgroup`: the innermost container around the process, or else its
    /// own cgroup in the hierarchy where that is deepest.
    pub fn workload_of(&self, memberships: &str) -> Option<WorkloadId> {
        let Inventory { hierarchies, walked, .. } = self.inventory;
        let mut paths: Vec<String> = cgroups_in(memberships, hierarchies, |_| {})
            .into_iter()
            .filter(|(index, _)| walked[*index])
            .map(|(_, path)| path)
            .collect();
        paths.sort_by_key(|path| std::cmp::Reverse(path.len()));
        // By id, which is found even in a path that a cgroup namespace has made relative.
        let mut around =
            paths.iter().flat_map(|path| Path::new(path).ancestors().filter_map(Path::to_str));
        let container = around.find_map(|path| self.by_container.get(container_id(path)?));
        container.or_else(|| self.by_path.get(paths.first()?.as_str())).copied()
    }
}

/// Whether the pids in `proc` are the host's, as those from a driver are. Kernel threads show only there.
pub fn has_hosts_pids(proc: &Path) -> bool {
    let is_nested = fs::read_link(proc.join("self/ns/pid"))
        .is_ok_and(|own| own != Path::new(HOSTS_PID_NAMESPACE));
    !is_nested || read_text(proc.join("2/comm")).is_ok_and(|name| name == "kthreadd\n")
}
