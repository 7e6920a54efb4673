//! What a Docker inspect reply says about a container.
//!
//! Engines and their imitators disagree on the shape of many fields, so each one is looked up by
//! itself and may be missing.

use std::path::PathBuf;

use serde_json::Value;

use super::Placement;
use crate::gpu::Allocation;
use crate::inventory::bound_attributes;
use crate::runtimes::Fields;
use gaugelet_model::health::Health;

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub attributes: Vec<(String, String)>,
    /// `None` when it must be inspected again.
    pub state: Option<String>,
    pub pid: Option<u32>,
    /// It uses another container's network namespace.
    pub joins_a_network: bool,
    pub gpus: Allocation,
    /// The uid of the pod whose sandbox it is.
    pub sandbox_of: Option<String>,
    /// Where its writable layer is.
    pub upper_directory: Option<PathBuf>,
    pub was_oom_killed: bool,
    pub placement: Option<Placement>,
    pub created: Option<jiff::Timestamp>,
    /// It could not be inspected, so it has only what a list or an event says of it.
    pub is_brief: bool,
}

const TEXTS: [(&str, &str); 8] = [
    ("pod.namespace", "/Config/Labels/io.kubernetes.pod.namespace"),
    ("pod.name", "/Config/Labels/io.kubernetes.pod.name"),
    ("pod.container", "/Config/Labels/io.kubernetes.container.name"),
    ("container.image", "/Config/Image"),
    ("container.state", "/State/Status"),
    ("container.health", "/State/Health/Status"),
    ("container.network_mode", "/HostConfig/NetworkMode"),
    ("container.hostname", "/Config/Hostname"),
];
const TIMES: [(&str, &str); 2] =
    [("container.created", "/Created"), ("container.started", "/State/StartedAt")];
/// Docker writes 0 or -1 for a limit that is not set.
const LIMITS: [(&str, &str); 8] = [
    ("container.cpu_shares", "/HostConfig/CpuShares"),
    ("container.nano_cpus", "/HostConfig/NanoCpus"),
    ("container.cpu_quota_us", "/HostConfig/CpuQuota"),
    ("container.cpu_period_us", "/HostConfig/CpuPeriod"),
    ("container.memory_bytes", "/HostConfig/Memory"),
    ("container.memory_reservation_bytes", "/HostConfig/MemoryReservation"),
    ("container.memory_swap_bytes", "/HostConfig/MemorySwap"),
    ("container.pids_limit", "/HostConfig/PidsLimit"),
];

impl Container {
    /// All that is read of an inspect reply. The labels that place it in a pod are kept however many others it has.
    pub const FIELDS: Fields = &[
        "/Name",
        "/Created",
        "/RestartCount",
        "/Path",
        "/Args",
        "/Mounts",
        "/GraphDriver/Data/UpperDir",
        "/State/Status",
        "/State/Pid",
        "/State/StartedAt",
        "/State/OOMKilled",
        "/State/CgroupPath",
        "/State/Health/Status",
        "/Config/Image",
        "/Config/Hostname",
        "/Config/Env",
        "/Config/Labels",
        "/Config/Labels/io.kubernetes.pod.namespace",
        "/Config/Labels/io.kubernetes.pod.name",
        "/Config/Labels/io.kubernetes.pod.uid",
        "/Config/Labels/io.kubernetes.container.name",
        "/Config/Labels/io.kubernetes.docker.type",
        "/HostConfig/NetworkMode",
        "/HostConfig/CgroupParent",
        "/HostConfig/CpuShares",
        "/HostConfig/NanoCpus",
        "/HostConfig/CpuQuota",
        "/HostConfig/CpuPeriod",
        "/HostConfig/Memory",
        "/HostConfig/MemoryReservation",
        "/HostConfig/MemorySwap",
        "/HostConfig/PidsLimit",
        "/HostConfig/Runtime",
        "/HostConfig/Devices",
        "/HostConfig/DeviceRequests",
    ];

    /// Holds its attributes to a workload's bounds, before it is stored anywhere.
    pub fn bounded(mut self, health: &Health) -> Container {
        health.count_cut(bound_attributes(&mut self.attributes) as u64);
        self
    }

    /// For one that is described by a list or an event, and not by an inspect reply.
    pub fn into_brief(mut self) -> Container {
        self.attributes.push(("container.stale".to_owned(), "true".to_owned()));
        Container { state: None, is_brief: true, ..self }
    }

    /// Marks it as no longer followed. Its name still holds, and its state and health may not.
    pub fn mark_stale(&mut self) {
        if self.state.take().is_some() {
            self.attributes.push(("container.stale".to_owned(), "true".to_owned()));
        }
    }

    /// Whether it was running when it was last described, however long ago that is.
    pub fn was_running(&self) -> bool {
        self.attributes.iter().any(|(name, value)| name == "container.state" && value == "running")
    }

    /// Whether its runtime puts it in the cgroup `path`. `None` if the runtime does not say.
    pub fn is_at(&self, path: &str) -> Option<bool> {
        Some(self.placement.as_ref()?.matches(path))
    }

    pub fn from_inspect(reply: &Value, runtime: &str) -> Container {
        let text = |pointer| reply.pointer(pointer)?.as_str().filter(|text| !text.is_empty());
        let number = |pointer| reply.pointer(pointer)?.as_u64();
        let list = |pointer| reply.pointer(pointer).and_then(Value::as_array).into_iter().flatten();

        let mut attributes = vec![("container.runtime".to_owned(), runtime.to_owned())];
        let mut add = |name: &str, value: Option<String>| {
            attributes.extend(value.map(|value| (name.to_owned(), value)))
        };
        add("container.name", text("/Name").map(|name| name.trim_start_matches('/').to_owned()));
        // The kubelet makes a new container for each restart, so Docker's own count stays at 0.
        let kubelets_count = text("/Config/Labels/annotation.io.kubernetes.container.restartCount");
        let restarts = kubelets_count.and_then(|count| count.parse().ok());
        let restarts = restarts.or(number("/RestartCount"));
        add("container.restarts", restarts.map(|count| count.to_string()));
        for (name, pointer) in TEXTS {
            add(name, text(pointer).map(str::to_owned));
        }
        for (name, pointer) in TIMES {
            add(name, text(pointer).and_then(unix_seconds).map(|seconds| seconds.to_string()));
        }
        for (name, pointer) in LIMITS {
            add(name, number(pointer).filter(|limit| *limit > 0).map(|limit| limit.to_string()));
        }
        let mut labels: Vec<_> = reply
            .pointer("/Config/Labels")
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
            .collect();
        labels.sort_by_key(|(key, _)| *key);
        for (key, value) in labels {
            add(&format!("label.{key}"), value.as_str().map(str::to_owned));
        }
        for (key, value) in list("/Config/Env").filter_map(|entry| entry.as_str()?.split_once('='))
        {
            add(&format!("env.{key}"), Some(value.to_owned()));
        }
        for (index, word) in
            text("/Path").into_iter().chain(list("/Args").filter_map(Value::as_str)).enumerate()
        {
            add(&format!("command.{index}"), Some(word.to_owned()));
        }
        let mut mounts: Vec<_> = list("/Mounts")
            .filter_map(|mount| mount["Destination"].as_str().zip(mount["Source"].as_str()))
            .collect();
        mounts.sort_unstable();
        for (destination, source) in mounts {
            add(&format!("mount.{destination}"), Some(source.to_owned()));
        }
        let is_sandbox = text("/Config/Labels/io.kubernetes.docker.type") == Some("podsandbox")
            || text("/Config/Labels/io.cri-containerd.kind") == Some("sandbox");
        let own_cgroup = text("/State/CgroupPath").map(|path| Placement::Own(path.to_owned()));
        let parent_cgroup =
            text("/HostConfig/CgroupParent").map(|path| Placement::Beneath(path.to_owned()));
        Container {
            attributes,
            sandbox_of: text("/Config/Labels/io.kubernetes.pod.uid")
                .filter(|_| is_sandbox)
                .map(str::to_owned),
            upper_directory: text("/GraphDriver/Data/UpperDir").map(PathBuf::from),
            was_oom_killed: reply["State"]["OOMKilled"] == true,
            placement: own_cgroup.or(parent_cgroup),
            created: text("/Created").and_then(|time| time.parse().ok()),
            is_brief: false,
            gpus: Allocation::of_container(reply),
            state: text("/State/Status").map(str::to_owned),
            pid: number("/State/Pid")
                .and_then(|pid| u32::try_from(pid).ok())
                .filter(|pid| *pid != 0),
            joins_a_network: text("/HostConfig/NetworkMode")
                .is_some_and(|mode| mode.starts_with("container:")),
        }
    }
}

/// Whether a pod's containers take this attribute from its sandbox.
pub fn is_inherited(attribute: &str) -> bool {
    const OF_SANDBOX: [&str; 3] =
        ["io.kubernetes.container.name", "io.kubernetes.docker.type", "io.cri-containerd.kind"];
    attribute
        .strip_prefix("label.")
        .map_or(matches!(attribute, "pod.name" | "pod.namespace"), |label| {
            !OF_SANDBOX.contains(&label)
        })
}

/// Docker writes the year 1 for "never". Podman writes local time with an offset.
fn unix_seconds(time: &str) -> Option<i64> {
    Some(time.parse::<jiff::Timestamp>().ok()?.as_second()).filter(|seconds| *seconds > 0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_of_the_wrong_shape_loses_only_itself() {
        let container = Container::from_inspect(
            &json!({
                "Name": "/web",
                "Created": "2026-01-01T12:00:00.5+02:00",
                "State": {"Pid": "seven", "StartedAt": "0001-01-01T00:00:00Z"},
                "Config": {"Image": ["busybox"], "Labels": null, "Env": ["A=b=c", 4, "BARE"]},
                "HostConfig": {"CpuShares": 0, "MemorySwap": -1, "Memory": 4096},
            }),
            "docker",
        );
        let attributes: Vec<_> =
            container.attributes.iter().map(|(key, value)| format!("{key} {value}")).collect();
        assert_eq!(
            attributes,
            [
                "container.runtime docker",
                "container.name web",
                "container.created 1767261600",
                "container.memory_bytes 4096",
                "env.A b=c"
            ]
        );
        assert_eq!(container.pid, None);
    }

    #[test]
    fn each_field_that_becomes_an_attribute_is_read() {
        for (_, pointer) in TEXTS.iter().chain(&TIMES).chain(&LIMITS) {
            assert!(Container::FIELDS.contains(pointer), "{pointer}");
        }
    }

    #[test]
    fn fuzz_inspect_replies() {
        let reply = r#"{"Name":"/a","Created":"2026-01-01T12:00:00.5+02:00","State":{"Pid":7},"Config":{"Env":["NVIDIA_VISIBLE_DEVICES=0:1"]},
            "HostConfig":{"DeviceRequests":[{"Driver":"nvidia","Count":2}],"Devices":[{"PathOnHost":"/dev/nvidia0"}]}}"#;
        gaugelet_util::fuzz::text(&[reply], |text| {
            drop(serde_json::from_str(text).map(|reply| Container::from_inspect(&reply, "")))
        });
    }
}
