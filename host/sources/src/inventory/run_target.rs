//! The inventory under `run`, whose only workload is the target.

use std::path::Path;

use gaugelet_cgroupfs::directory::Directory;
use gaugelet_model::snapshot::unix_nanos;

use super::description::{Description, EndDetails, NetworkRole, RunDetails};
use super::endings::Ending;
use super::layouts::container_id;
use super::net_namespace::Namespace;
use super::state::Inventory;
use super::tracked::Tracked;
use crate::run::{Origin, RunTarget};

/// Adds the target as a workload, instead of listing the hierarchies.
pub fn add(inventory: &mut Inventory, target: &RunTarget) {
    let mut description = Description::new(inventory.next_id(), target.path.clone());
    description.container_id = container_id(&target.path).map(str::to_owned);
    let directories = inventory
        .hierarchies
        .iter()
        .map(|hierarchy| Directory::at(target.own_directory(&hierarchy.names[0])?));
    let directories: Vec<_> = directories.collect();
    description.uid = inventory.uids.of(&target.path, &directories, &inventory.hierarchies);
    let is_live = inventory.hierarchies.iter().any(|hierarchy| hierarchy.live);
    description.started_at = (is_live && target.origin != Origin::Existing).then(unix_nanos);
    inventory.workloads.push(Tracked::new(description, directories));
}

/// Whether the command has ended and left its cgroup empty. Nobody else puts a process there.
pub fn is_over(tracked: &Tracked, target: &RunTarget) -> bool {
    target.origin == Origin::Started
        && tracked.directories.iter().any(Option::is_some)
        && target.exists()
        && target.pids().is_empty()
}

/// The target as it ends. Its last read `is_final` or not.
pub fn end(mut tracked: Tracked, is_final: bool) -> Ending {
    tracked.edit().end = Some(EndDetails { at: unix_nanos(), is_final, was_oom_killed: false });
    Ending::unread(tracked.workload().clone())
}

/// Sets what is known of the target itself. `last_namespace` is the network namespace that it was last seen in.
pub fn describe(
    tracked: &mut Tracked,
    target: &RunTarget,
    last_namespace: Option<u64>,
    proc: &Path,
) {
    let of_target = target.pid.and_then(|pid| Namespace::of(proc, &pid.to_string()));
    // A namespace that the target shared with us or with the host can still be read after its last process has ended.
    let shared = || {
        ["self", "1"]
            .into_iter()
            .filter_map(|process| Namespace::of(proc, process))
            .find(|ours| Some(ours.id) == last_namespace)
    };
    tracked.members.namespace = of_target.or_else(shared);
    tracked.members.pids = target.pid.into_iter().collect();
    let network = match tracked.namespace() {
        Some(own) => NetworkRole {
            owner: owns_network(target, own.id, proc).then_some(tracked.id()),
            is_hosts: Namespace::of_host(proc).is_some_and(|hosts| hosts.id == own.id),
        },
        None => tracked.network(),
    };
    let run =
        Some(RunDetails { origin: target.origin, pid: target.pid, name: target.name.clone() });
    if network != tracked.network() || run != tracked.description().run {
        let description = tracked.edit();
        description.network = network;
        description.run = run;
    }
}

/// Whether the namespace's counters are the target's own, and not the host's or its caller's.
fn owns_network(target: &RunTarget, namespace: u64, proc: &Path) -> bool {
    let namespace_of = |process| Some(Namespace::of(proc, process)?.id);
    // In a captured tree, `self` is whichever process made the capture.
    let ours = if proc == Path::new("/proc") { namespace_of("self") } else { None };
    if target.origin == Origin::Started {
        return ![namespace_of("1"), ours].contains(&Some(namespace));
    }
    // Our own namespace stands in where `hidepid` hides pid 1.
    let is_hosts = namespace_of("1").or(ours) == Some(namespace);
    !is_hosts || target.path == "/" || target.pids().contains(&1)
}
