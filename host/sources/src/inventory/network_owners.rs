//! Choosing the one workload that each network namespace is reported under.

use std::collections::HashMap;

use super::description::NetworkRole;
use super::layouts::Kind;
use super::net_namespace::{Namespace, PinnedNamespace};
use super::tracked::Tracked;

pub fn assign(workloads: &mut [Tracked]) {
    lend_to_pods(workloads);
    let mut owners = HashMap::<u64, &Tracked>::new();
    for tracked in workloads.iter() {
        if let Some(namespace) = tracked.namespace() {
            let owner = owners.entry(namespace.id).or_insert(tracked);
            *owner = std::cmp::min_by_key(*owner, tracked, |tracked| precedence(tracked));
        }
    }
    let role_of =
        |owner: &Tracked| NetworkRole { owner: Some(owner.id()), is_hosts: owner.is_root() };
    let roles: HashMap<u64, NetworkRole> =
        owners.into_iter().map(|(namespace, owner)| (namespace, role_of(owner))).collect();
    for tracked in workloads.iter_mut().filter(|tracked| !tracked.is_gone()) {
        let role = tracked.namespace().map(|namespace| roles[&namespace.id]).unwrap_or_default();
        if tracked.network() != role {
            tracked.edit().network = role;
            if role.owner.is_some() {
                tracked.last_network = role;
            }
        }
    }
}

/// The workload with the least value owns the namespace.
fn precedence(tracked: &Tracked) -> impl Ord + use<> {
    let stands_for_pod = is_sandbox(tracked) || tracked.members.borrows_namespace;
    (
        !tracked.is_root(),
        !stands_for_pod,
        tracked.container_id().is_none(),
        joins_a_network(tracked),
        tracked.created_unix_seconds(),
        tracked.id(),
    )
}

fn is_sandbox(tracked: &Tracked) -> bool {
    tracked.container().is_some_and(|container| container.sandbox_of.is_some())
}

fn joins_a_network(tracked: &Tracked) -> bool {
    tracked.container().is_some_and(|container| container.joins_a_network)
}

/// A sandbox with no process, as CRI-O's may be, borrows the namespace of one of the pod's containers.
/// Where the sandbox has no cgroup either, the pod's own cgroup borrows it.
fn lend_to_pods(workloads: &mut [Tracked]) {
    for tracked in workloads.iter_mut().filter(|tracked| tracked.members.borrows_namespace) {
        tracked.members.namespace = None;
        tracked.members.borrows_namespace = false;
    }
    let mut lenders = HashMap::<&str, &Namespace>::new();
    let mut borrowers = HashMap::<&str, usize>::new();
    for (index, tracked) in workloads.iter().enumerate().filter(|(_, one)| !one.is_gone()) {
        let Some(pod) = tracked.path_attribute("pod.uid") else { continue };
        if is_sandbox(tracked) {
            borrowers.insert(pod, index);
        } else if tracked.kind() == Kind::Pod {
            borrowers.entry(pod).or_insert(index);
        } else if joins_a_network(tracked)
            && let Some(namespace) = tracked.namespace()
        {
            lenders.entry(pod).or_insert(namespace);
        }
    }
    let loans: Vec<_> = borrowers
        .into_iter()
        .filter(|(_, index)| workloads[*index].namespace().is_none())
        .filter_map(|(pod, index)| Some((index, Namespace::clone(lenders.get(pod)?))))
        .collect();
    for (index, namespace) in loans {
        let members = &mut workloads[index].members;
        let pinned =
            members.pinned.get_or_insert(PinnedNamespace { id: namespace.id, runtime_pid: None });
        if pinned.id == namespace.id {
            members.namespace = Some(namespace);
            members.borrows_namespace = true;
        }
    }
}
