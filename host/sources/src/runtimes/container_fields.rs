//! The typed fields that each runtime's client fills in, and the one place where they become attributes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;

use super::attributes::Attribute;
use super::cgroup_location::CgroupLocation;
use super::container::{
    CONTAINER_NAME_LABEL, CONTAINERD_KIND_LABEL, ContainerInfo, DOCKER_TYPE_LABEL, NamedVolume,
    POD_NAME_LABEL, POD_NAMESPACE_LABEL, POD_UID_LABEL,
};
use super::exit::Exit;
use super::gpu_allocation::{GpuAllocation, GpuConfig};

/// The kubelet makes a new container for each restart, so Docker's own count stays at 0 and this label has the count.
const RESTART_COUNT_LABEL: &str = "annotation.io.kubernetes.container.restartCount";

/// What a runtime says about one container. A client sets the fields that it knows, and calls
/// [`into_info`](ContainerFields::into_info). An empty string counts as unknown.
#[derive(Default)]
pub struct ContainerFields<'a> {
    pub runtime: &'a str,
    pub name: Option<&'a str>,
    pub image: Option<&'a str>,
    /// In Docker's words, such as `running`.
    pub state: Option<&'a str>,
    pub health: Option<&'a str>,
    pub network_mode: Option<&'a str>,
    pub hostname: Option<&'a str>,
    pub restarts: Option<u64>,
    pub restart_policy: Option<&'a str>,
    pub pid: Option<u64>,
    pub created: Option<Timestamp>,
    pub started: Option<Timestamp>,
    pub finished: Option<Timestamp>,
    /// It counts only once the container has finished.
    pub exit_code: Option<i64>,
    pub was_oom_killed: bool,
    pub limits: Limits,
    /// For a sandbox: what its pod's containers ask for together.
    pub pod_limits: Limits,
    pub labels: BTreeMap<&'a str, &'a str>,
    /// Each entry is `NAME=VALUE`.
    pub environment: Vec<&'a str>,
    pub program: Option<&'a str>,
    pub arguments: Vec<&'a str>,
    pub mounts: Vec<Mount<'a>>,
    pub volumes: Vec<NamedVolume>,
    pub cgroup: Option<CgroupLocation>,
    pub upper_directory: Option<&'a str>,
    pub gpus: GpuConfig<'a>,
}

/// A limit of 0 counts as not set.
#[derive(Default)]
pub struct Limits {
    pub cpu_shares: Option<u64>,
    pub nano_cpus: Option<u64>,
    pub cpu_quota_us: Option<u64>,
    pub cpu_period_us: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub memory_reservation_bytes: Option<u64>,
    pub memory_swap_bytes: Option<u64>,
    pub pids: Option<u64>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Mount<'a> {
    pub destination: &'a str,
    pub source: &'a str,
}

impl<'a> ContainerFields<'a> {
    pub fn into_info(mut self) -> ContainerInfo {
        self.mounts.sort_unstable();
        let gpus = GpuAllocation::new(std::mem::take(&mut self.gpus), &self.environment);
        ContainerInfo {
            attributes: self.attributes(&gpus),
            exit: self.exit(),
            state: non_empty(self.state).map(str::to_owned),
            pid: self.pid.and_then(|pid| u32::try_from(pid).ok()).filter(|pid| *pid != 0),
            joins_a_network: self.network_mode.is_some_and(|mode| mode.starts_with("container:")),
            sandbox_of: self.sandbox_of().map(str::to_owned),
            upper_directory: non_empty(self.upper_directory).map(PathBuf::from),
            volumes: self.volumes,
            was_oom_killed: self.was_oom_killed,
            cgroup: self.cgroup,
            created: self.created,
            gpus,
            is_brief: false,
        }
    }

    fn exit(&self) -> Option<Exit> {
        // A container that runs again keeps the time of its previous exit.
        if !matches!(self.state?, "exited" | "stopped" | "restarting" | "removing" | "dead") {
            return None;
        }
        let unix_nanos = |time: Timestamp| u64::try_from(time.as_nanosecond()).ok();
        let at = self.finished.and_then(unix_nanos).filter(|at| *at > 0)?;
        Some(Exit {
            code: self.exit_code?,
            at,
            only_since: self.started.and_then(unix_nanos).unwrap_or(at).min(at),
            was_killed: false,
            had_oom_kill: self.was_oom_killed,
        })
    }

    fn attributes(&self, gpus: &GpuAllocation) -> Vec<Attribute> {
        let mut attributes = vec![("container.runtime".to_owned(), self.runtime.to_owned())];
        for (name, value) in self.single_attributes(gpus) {
            if let Some(value) = value {
                attributes.push((name.to_owned(), value));
            }
        }
        for (key, value) in &self.labels {
            attributes.push((format!("label.{key}"), value.to_string()));
        }
        for (key, value) in self.environment.iter().filter_map(|entry| entry.split_once('=')) {
            attributes.push((format!("env.{key}"), value.to_owned()));
        }
        for (index, word) in non_empty(self.program).iter().chain(&self.arguments).enumerate() {
            attributes.push((format!("command.{index}"), word.to_string()));
        }
        for mount in &self.mounts {
            attributes.push((format!("mount.{}", mount.destination), mount.source.to_owned()));
        }
        attributes
    }

    /// The attributes that have a fixed name.
    fn single_attributes(
        &self,
        gpus: &GpuAllocation,
    ) -> impl IntoIterator<Item = (&'static str, Option<String>)> {
        let text = |text| non_empty(text).map(str::to_owned);
        let limit = |limit: Option<u64>| limit.filter(|n| *n > 0).map(|n| n.to_string());
        let kubelet_restarts = self.label(RESTART_COUNT_LABEL).and_then(|count| count.parse().ok());
        let restarts = kubelet_restarts.or(self.restarts);
        [
            ("container.name", text(self.name)),
            ("container.restarts", restarts.map(|count| count.to_string())),
            ("container.restart_policy", text(self.restart_policy.filter(|name| *name != "no"))),
            ("pod.namespace", text(self.label(POD_NAMESPACE_LABEL))),
            ("pod.name", text(self.label(POD_NAME_LABEL))),
            ("pod.container", text(self.label(CONTAINER_NAME_LABEL))),
            ("container.image", text(self.image)),
            ("container.state", text(self.state)),
            ("container.health", text(self.health)),
            ("container.network_mode", text(self.network_mode)),
            ("container.hostname", text(self.hostname)),
            ("container.created", format_unix_seconds(self.created)),
            ("container.started", format_unix_seconds(self.started)),
            ("container.cpu_shares", limit(self.limits.cpu_shares)),
            ("container.nano_cpus", limit(self.limits.nano_cpus)),
            ("container.cpu_quota_us", limit(self.limits.cpu_quota_us)),
            ("container.cpu_period_us", limit(self.limits.cpu_period_us)),
            ("container.memory_bytes", limit(self.limits.memory_bytes)),
            ("container.memory_reservation_bytes", limit(self.limits.memory_reservation_bytes)),
            ("container.memory_swap_bytes", limit(self.limits.memory_swap_bytes)),
            ("container.pids_limit", limit(self.limits.pids)),
            ("container.gpus", gpus.amount()),
            ("pod.cpu_shares", limit(self.pod_limits.cpu_shares)),
            ("pod.cpu_quota_us", limit(self.pod_limits.cpu_quota_us)),
            ("pod.cpu_period_us", limit(self.pod_limits.cpu_period_us)),
            ("pod.memory_bytes", limit(self.pod_limits.memory_bytes)),
        ]
    }

    fn sandbox_of(&self) -> Option<&'a str> {
        let is_sandbox = self.label(DOCKER_TYPE_LABEL) == Some("podsandbox")
            || self.label(CONTAINERD_KIND_LABEL) == Some("sandbox");
        if is_sandbox { self.label(POD_UID_LABEL) } else { None }
    }

    fn label(&self, key: &str) -> Option<&'a str> {
        non_empty(self.labels.get(key).copied())
    }
}

pub fn non_empty(text: Option<&str>) -> Option<&str> {
    text.filter(|text| !text.is_empty())
}

/// For "never", Docker writes the year 1 and CRI writes 0.
fn format_unix_seconds(time: Option<Timestamp>) -> Option<String> {
    let seconds = time?.as_second();
    if seconds > 0 { Some(seconds.to_string()) } else { None }
}
