//! Everything that a workload's attributes are made from.

use std::sync::Arc;

use gaugelet_model::snapshot::WorkloadId;
use gaugelet_model::snapshot::attribute::{
    ENDED_AT, EXIT_REASON, FINAL, STARTED_AT, UID, format_time,
};

use super::environment::Environment;
use super::layouts::{Kind, Recognised};
use super::uid::Uid;
use crate::run::Origin;
use crate::runtimes::{Attribute, ContainerInfo, is_inherited};

#[derive(Clone)]
pub struct Description {
    pub id: WorkloadId,
    pub path: String,
    pub parent: Option<WorkloadId>,
    pub created_unix_seconds: Option<i64>,
    pub uid: Uid,
    /// In Unix nanoseconds.
    pub started_at: Option<u64>,
    pub end: Option<EndDetails>,
    pub recognised: Recognised,
    pub container_id: Option<String>,
    /// What the runtime last said. It outlives the runtime's own record.
    pub container: Option<Arc<ContainerInfo>>,
    /// The sandbox of the workload's pod, which has the pod's name and labels.
    pub sandbox: Option<Arc<ContainerInfo>>,
    /// The owner of the Slurm job that the workload is part of.
    pub user: Option<String>,
    pub environment: Environment,
    pub network: NetworkRole,
    /// Set only for the target of `run`.
    pub run: Option<RunDetails>,
}

#[derive(Clone, Copy)]
pub struct EndDetails {
    /// In Unix nanoseconds.
    pub at: u64,
    pub is_final: bool,
    /// The kernel's counts leave no doubt of it.
    pub was_oom_killed: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct NetworkRole {
    /// The workload that the namespace's counters are reported under.
    pub owner: Option<WorkloadId>,
    pub is_hosts: bool,
}

#[derive(Clone, PartialEq)]
pub struct RunDetails {
    pub origin: Origin,
    pub pid: Option<u32>,
    pub name: Option<String>,
}

impl Description {
    pub fn new(id: WorkloadId, path: String) -> Description {
        Description {
            id,
            recognised: Recognised::of(&path),
            path,
            parent: None,
            created_unix_seconds: None,
            uid: Uid::default(),
            started_at: None,
            end: None,
            container_id: None,
            container: None,
            sandbox: None,
            user: None,
            environment: Environment::default(),
            network: NetworkRole::default(),
            run: None,
        }
    }

    pub fn is_root(&self) -> bool {
        self.path == "/"
    }

    pub fn kind(&self) -> Kind {
        match self.recognised.kind {
            _ if self.container_id.is_some() => Kind::Container,
            // The path names a container, but another cgroup is that container.
            Kind::Container => Kind::Cgroup,
            other => other,
        }
    }

    /// Whether this is a running container, whose runtime will report when that changes.
    pub fn is_running(&self) -> bool {
        self.container.as_deref().is_some_and(is_running)
    }

    /// Whether this is the root, or a container or pod that a runtime has described. A tenant cannot fake those.
    pub fn is_verified(&self) -> bool {
        self.is_root()
            || self.container.is_some()
            || (self.kind() == Kind::Pod && self.sandbox.is_some())
    }

    /// The path of the container or unit whose tenant could have made this cgroup.
    pub fn tenant(&self) -> Option<&str> {
        if self.is_verified() { None } else { Some(&self.path[..self.recognised.tenant_end?]) }
    }

    /// Whether the environment has to come from the processes, because no runtime has given it.
    pub fn needs_environment(&self) -> bool {
        self.container.as_ref().is_none_or(|container| container.is_brief)
    }

    /// The attributes that come from the pod's sandbox.
    pub fn inherited(&self) -> impl Iterator<Item = &Attribute> {
        let of_sandbox = self.sandbox.iter().flat_map(|sandbox| &sandbox.attributes);
        of_sandbox.filter(|(name, _)| is_inherited(name))
    }

    pub fn attributes(&self) -> Vec<Attribute> {
        let mut attributes = self.own_attributes();
        if let Some(container) = &self.container {
            attributes.extend_from_slice(&container.attributes);
        }
        if self.needs_environment() {
            attributes.extend_from_slice(self.environment.attributes());
        }
        // The container's own attributes win over its pod's, and both over what the path says.
        let mut add_if_new = |name: &str, value: &String| {
            if attributes.iter().all(|(known, _)| known != name) {
                attributes.push((name.to_owned(), value.clone()));
            }
        };
        if self.end.is_some_and(|end| end.was_oom_killed) {
            add_if_new(EXIT_REASON, &"oom".to_owned());
        }
        for (name, value) in self.inherited() {
            add_if_new(name, value);
        }
        for (name, value) in &self.recognised.attributes {
            if *name != "container.name" || self.container_id.is_some() {
                add_if_new(name, value);
            }
        }
        attributes
    }

    /// The attributes that the host works out itself.
    fn own_attributes(&self) -> Vec<Attribute> {
        let mut attributes = Vec::new();
        let mut add = |name: &str, value: Option<String>| {
            attributes.extend(value.map(|value| (name.to_owned(), value)));
        };
        add("path", Some(self.path.clone()));
        add("kind", Some(self.kind_name().to_owned()));
        add("parent", self.parent.map(|id| id.to_string()));
        add("created", self.created_unix_seconds.map(|seconds| seconds.to_string()));
        add(UID, Some(self.uid.text.clone()));
        add(STARTED_AT, self.started_at.map(format_time));
        add(ENDED_AT, self.end.map(|end| format_time(end.at)));
        add(FINAL, self.end.map(|end| end.is_final.to_string()));
        add("container.id", self.container_id.clone());
        add("job.user", self.user.clone());
        add("network.owner", self.network.owner.map(|id| id.to_string()));
        if self.network != NetworkRole::default() {
            add("network.host", Some(self.network.is_hosts.to_string()));
        }
        if let Some(run) = &self.run {
            add("watch", Some(run.origin.name().to_owned()));
            add("watch.pid", run.pid.map(|pid| pid.to_string()));
            add("job.name", run.name.clone());
        }
        attributes
    }

    fn kind_name(&self) -> &'static str {
        match self.kind() {
            Kind::Container => "container",
            _ if self.is_root() => "root",
            _ if self.run.as_ref().is_some_and(|run| run.origin == Origin::Started) => "job",
            Kind::Job => "job",
            Kind::Pod => "pod",
            Kind::Step => "step",
            Kind::Unit => "unit",
            Kind::Cgroup => "cgroup",
        }
    }
}

/// False if the runtime is down, since the container's state is then unknown.
pub fn is_running(container: &ContainerInfo) -> bool {
    container.state.as_deref() == Some("running")
}
