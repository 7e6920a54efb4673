//! Taking containers' and pods' descriptions from the runtimes.

use std::collections::HashMap;
use std::sync::Arc;

use gaugelet_model::snapshot::unix_nanos;

use super::description::is_running;
use super::layouts::Kind;
use super::tracked::Tracked;
use crate::runtimes::{ContainerInfo, Runtimes};

/// The longest that a new container stays hidden for want of its name.
const MAX_NAMING_NANOS: u64 = 30_000_000_000;

pub fn name_containers(workloads: &mut [Tracked], runtimes: &Runtimes) {
    let sandboxes = find_sandboxes(workloads, runtimes);
    for tracked in workloads {
        update_container(tracked, runtimes);
        tracked.awaits_name = awaits_name(tracked, runtimes);
        update_sandbox(tracked, &sandboxes);
    }
}

/// Each pod's sandbox, by the pod's uid.
fn find_sandboxes(
    workloads: &[Tracked],
    runtimes: &Runtimes,
) -> HashMap<String, Arc<ContainerInfo>> {
    let in_pods = workloads.iter().filter(|tracked| tracked.path_attribute("pod.uid").is_some());
    let outermost = in_pods.map(|tracked| tracked.description().recognised.enclosure).min();
    // A cluster inside a container or a unit has a runtime of its own, which nobody expects us to reach.
    runtimes.expect_pods(outermost.is_some_and(|enclosure| !enclosure.may_be_a_tenants()));
    if outermost.is_none() {
        return HashMap::new();
    }
    let pod_of = workloads
        .iter()
        .filter_map(|tracked| Some((tracked.container_id()?, tracked.path_attribute("pod.uid")?)));
    runtimes.sandboxes(&pod_of.collect())
}

fn update_container(tracked: &mut Tracked, runtimes: &Runtimes) {
    let Some(id) = tracked.container_id().filter(|_| !tracked.is_gone()) else { return };
    let latest = runtimes.container(id);
    // A new cgroup that no runtime lists as running means that a runtime's list is out of date.
    if tracked.members.is_outdated()
        && !tracked.is_hidden()
        && !latest.as_deref().is_some_and(is_running)
    {
        runtimes.refresh();
    }
    if let Some(latest) = latest
        && has_changed(&tracked.description().container, &latest)
    {
        tracked.edit().container = Some(latest);
        tracked.request_refresh();
    }
}

/// Docker answers no inspection while a container starts. A plugin that saw the container meanwhile
/// would charge its first CPU time to nobody.
fn awaits_name(tracked: &Tracked, runtimes: &Runtimes) -> bool {
    let is_young = |at: u64| unix_nanos().abs_diff(at) < MAX_NAMING_NANOS;
    tracked.container().is_none()
        && tracked.description().started_at.is_some_and(is_young)
        && tracked.container_id().is_some_and(|id| runtimes.is_inspecting(id))
}

fn update_sandbox(tracked: &mut Tracked, sandboxes: &HashMap<String, Arc<ContainerInfo>>) {
    let description = tracked.description();
    let is_part_of_pod = match tracked.kind() {
        Kind::Pod => true,
        Kind::Container => {
            description.container.is_some() || !description.recognised.enclosure.is_in_unit
        }
        _ => false,
    };
    if is_part_of_pod
        && let Some(latest) = tracked.path_attribute("pod.uid").and_then(|uid| sandboxes.get(uid))
        && has_changed(&description.sandbox, latest)
    {
        tracked.edit().sandbox = Some(latest.clone());
    }
}

/// A runtime's client keeps the same `Arc` for as long as the description stays the same.
fn has_changed(known: &Option<Arc<ContainerInfo>>, latest: &Arc<ContainerInfo>) -> bool {
    !known.as_ref().is_some_and(|known| Arc::ptr_eq(known, latest))
}
