//! Which network namespace is a workload's, and which workload each namespace is reported under.

use std::collections::HashMap;
use std::path::Path;

use super::layouts::Kind;
use super::members::{MAX_EXAMINED_PIDS, start_time};
use super::tracked::{NetworkRole, Tracked};
use crate::network::Namespace;

/// The namespace that a workload has been seen in. It keeps that or has none, because another's
/// counters in the same series would read as traffic.
#[derive(Clone, Copy)]
pub struct Pin {
    namespace: u64,
    /// The runtime's pid at the time. A new one is better evidence, or a restart.
    runtime_pid: Option<u32>,
}

pub struct Search<'a> {
    pub proc: &'a Path,
    /// The id of the host's namespace.
    pub hosts: Option<u64>,
    pub pids: &'a [u32],
    /// Only if it is seen to be the workload's.
    pub runtime_pid: Option<u32>,
    pub is_container: bool,
}

impl Search<'_> {
    pub fn run(&self, pin: &mut Option<Pin>) -> Option<Namespace> {
        let new_pid =
            self.runtime_pid.filter(|_| pin.is_none_or(|pin| pin.runtime_pid != self.runtime_pid));
        let by_runtime = new_pid.and_then(|pid| Namespace::of(self.proc, &pid.to_string()));
        let found = match (by_runtime, *pin) {
            (Some(found), _) => found,
            (None, Some(pin)) => {
                return self.members().map(|(_, own)| own).find(|own| own.id == pin.namespace);
            }
            (None, None) => self.of_main_process()?,
        };
        // Every process begins in the host's, and that one's counters are never reported under it.
        *pin = (Some(found.id) != self.hosts)
            .then_some(Pin { namespace: found.id, runtime_pid: self.runtime_pid });
        Some(found)
    }

    fn members(&self) -> impl Iterator<Item = (u32, Namespace)> {
        let examined = self.pids.iter().take(MAX_EXAMINED_PIDS);
        examined.filter_map(|pid| Some((*pid, Namespace::of(self.proc, &pid.to_string())?)))
    }

    /// The oldest process started the others. A service that has any on the host's network is on that.
    fn of_main_process(&self) -> Option<Namespace> {
        let mut members = Vec::new();
        for (pid, namespace) in self.members() {
            if !self.is_container && Some(namespace.id) == self.hosts {
                return Some(namespace);
            }
            members.push((pid, namespace));
        }
        let first = members.first()?.1.id;
        if members.iter().any(|(_, namespace)| namespace.id != first) {
            members.sort_by_cached_key(|(pid, _)| start_time(self.proc, *pid));
        }
        Some(members.swap_remove(0).1)
    }
}

/// Picks the one workload that each namespace is reported under.
pub fn assign(workloads: &mut [Tracked]) {
    lend_to_pods(workloads);
    let mut owners = HashMap::<u64, &Tracked>::new();
    for tracked in workloads.iter() {
        if let Some(namespace) = &tracked.members.namespace {
            let owner = owners.entry(namespace.id).or_insert(tracked);
            *owner = std::cmp::min_by_key(*owner, tracked, |tracked| precedence(tracked));
        }
    }
    let role_of =
        |owner: &Tracked| NetworkRole { owner: Some(owner.id), is_hosts: owner.is_root() };
    let roles: HashMap<u64, NetworkRole> =
        owners.into_iter().map(|(namespace, owner)| (namespace, role_of(owner))).collect();
    for tracked in workloads {
        let role = tracked.members.namespace.as_ref().map(|namespace| roles[&namespace.id]);
        let role = role.unwrap_or_default();
        if tracked.network != role {
            tracked.network = role;
            tracked.published = None;
        }
    }
}

/// The least owns the namespace.
fn precedence(tracked: &Tracked) -> impl Ord + use<> {
    let stands_for_pod = is_sandbox(tracked) || tracked.members.borrows_namespace;
    let has_joined = tracked.container.as_ref().is_some_and(|container| container.joins_a_network);
    (
        !tracked.is_root(),
        !stands_for_pod,
        tracked.container_id.is_none(),
        has_joined,
        tracked.created_unix_seconds,
        tracked.id,
    )
}

fn is_sandbox(tracked: &Tracked) -> bool {
    tracked.container.as_ref().is_some_and(|container| container.sandbox_of.is_some())
}

/// A sandbox with no process, as CRI-O's may be, is seen through one of the pod's containers.
/// Where the sandbox has no cgroup either, the pod's own stands in.
fn lend_to_pods(workloads: &mut [Tracked]) {
    for tracked in workloads.iter_mut().filter(|tracked| tracked.members.borrows_namespace) {
        tracked.members.namespace = None;
        tracked.members.borrows_namespace = false;
    }
    let mut lenders = HashMap::<&str, &Namespace>::new();
    let mut borrowers = HashMap::<&str, usize>::new();
    for (index, tracked) in workloads.iter().enumerate() {
        let Some(pod) = tracked.recognised.get("pod.uid") else { continue };
        if is_sandbox(tracked) {
            borrowers.insert(pod, index);
        } else if tracked.kind() == Kind::Pod {
            borrowers.entry(pod).or_insert(index);
        } else if tracked.container.as_ref().is_some_and(|container| container.joins_a_network)
            && let Some(namespace) = &tracked.members.namespace
        {
            lenders.entry(pod).or_insert(namespace);
        }
    }
    let loans: Vec<_> = borrowers
        .into_iter()
        .filter(|(_, index)| workloads[*index].members.namespace.is_none())
        .filter_map(|(pod, index)| Some((index, lenders.get(pod)?.unopened())))
        .collect();
    for (index, namespace) in loans {
        let members = &mut workloads[index].members;
        let pin = members.pin.get_or_insert(Pin { namespace: namespace.id, runtime_pid: None });
        if pin.namespace == namespace.id {
            members.namespace = Some(namespace);
            members.borrows_namespace = true;
        }
    }
}
