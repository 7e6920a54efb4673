//! The description of a container that the rest of the host reads, whichever runtime it came from.

use std::path::PathBuf;

use gaugelet_model::health::Health;
use jiff::Timestamp;

use super::attributes::{Attribute, bound_attributes};
use super::cgroup_location::CgroupLocation;
use super::exit::Exit;
use super::gpu_allocation::GpuAllocation;

// The labels that the kubelet and containerd put on a pod's containers.
pub const POD_NAMESPACE_LABEL: &str = "io.kubernetes.pod.namespace";
pub const POD_NAME_LABEL: &str = "io.kubernetes.pod.name";
pub const POD_UID_LABEL: &str = "io.kubernetes.pod.uid";
pub const CONTAINER_NAME_LABEL: &str = "io.kubernetes.container.name";
pub const DOCKER_TYPE_LABEL: &str = "io.kubernetes.docker.type";
pub const CONTAINERD_KIND_LABEL: &str = "io.cri-containerd.kind";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerInfo {
    /// What plugins see, such as `container.name` and `label.team`.
    pub attributes: Vec<Attribute>,
    /// In Docker's words, such as `running`. `None` when the container must be inspected again.
    pub state: Option<String>,
    pub pid: Option<u32>,
    /// Whether the container uses another container's network namespace.
    pub joins_a_network: bool,
    pub gpus: GpuAllocation,
    /// The uid of the pod, if this container is a pod's sandbox.
    pub sandbox_of: Option<String>,
    /// The directory of the container's writable layer.
    pub upper_directory: Option<PathBuf>,
    pub volumes: Vec<NamedVolume>,
    pub was_oom_killed: bool,
    /// How its last run ended, unless it is running again.
    pub exit: Option<Exit>,
    pub cgroup: Option<CgroupLocation>,
    pub created: Option<Timestamp>,
    /// Whether the description comes only from a list or an event, because the container could not be inspected.
    pub is_brief: bool,
}

/// A volume that the runtime manages, unlike a bind mount.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamedVolume {
    pub name: String,
    pub directory: PathBuf,
}

impl ContainerInfo {
    /// Applies the bounds on a workload's attributes. Call this before the description is stored anywhere.
    pub(super) fn bounded(mut self, health: &Health) -> ContainerInfo {
        health.count_cut(bound_attributes(&mut self.attributes) as u64);
        self
    }

    /// Marks a description that comes from a list or an event.
    pub(super) fn into_brief(mut self) -> ContainerInfo {
        self.attributes.push(stale_attribute());
        ContainerInfo { state: None, is_brief: true, ..self }
    }

    /// Marks a container that is no longer followed. Its name still holds, but its state and health may not.
    pub(super) fn mark_stale(&mut self) {
        if self.state.take().is_some() {
            self.attributes.push(stale_attribute());
        }
    }

    /// The description of a run that was over by `ended_at`, in Unix nanoseconds. By now the container may be
    /// running again, or its runtime may not have noticed the end.
    pub(super) fn as_ended(&self, exit: Option<Exit>, ended_at: u64) -> ContainerInfo {
        let mut attributes = self.attributes.clone();
        attributes.retain(|(name, value)| match name.as_str() {
            "container.state" | "container.stale" => false,
            "container.started" => {
                value.parse().is_ok_and(|at: u64| at <= ended_at / 1_000_000_000)
            }
            name => !name.starts_with("exit."),
        });
        attributes.push(("container.state".to_owned(), "exited".to_owned()));
        attributes.extend(exit.iter().flat_map(Exit::attributes));
        let state = Some("exited".to_owned());
        ContainerInfo { attributes, state, pid: None, exit, ..self.clone() }
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// Whether it was last seen waiting for its engine to restart it, or has exited in a pod.
    pub(super) fn may_restart(&self) -> bool {
        match self.attribute("container.state") {
            Some("restarting") => true,
            Some("exited") => self.sandbox_of.is_none() && self.pod_uid().is_some(),
            _ => false,
        }
    }

    /// The uid of the pod that the container's labels name.
    pub fn pod_uid(&self) -> Option<&str> {
        self.attribute(&format!("label.{POD_UID_LABEL}"))
    }

    /// Whether the container was running when it was last described, however long ago that is.
    pub fn was_running(&self) -> bool {
        self.attribute("container.state") == Some("running")
    }

    /// Whether the runtime puts the container in the cgroup `path`. `None` if the runtime does not say.
    pub fn is_at(&self, path: &str) -> Option<bool> {
        Some(self.cgroup.as_ref()?.matches(path))
    }
}

fn stale_attribute() -> Attribute {
    ("container.stale".to_owned(), "true".to_owned())
}

/// Whether a pod's containers take this attribute from the pod's sandbox.
pub fn is_inherited(attribute: &str) -> bool {
    match attribute.strip_prefix("label.") {
        Some(label) => is_inherited_label(label),
        None => attribute.starts_with("pod.") && attribute != "pod.container",
    }
}

pub fn is_inherited_label(label: &str) -> bool {
    !matches!(label, CONTAINER_NAME_LABEL | DOCKER_TYPE_LABEL | CONTAINERD_KIND_LABEL)
}
