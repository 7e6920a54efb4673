//! Turning CRI's containers and sandboxes into descriptions.
//!
//! They get the names and labels that the kubelet gives containers under Docker, so plugins see the same
//! attributes under either runtime.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use super::cri_messages::{ContainerStatus, Sandbox};
use crate::runtimes::cgroup_location::CgroupLocation;
use crate::runtimes::container::{
    CONTAINER_NAME_LABEL, CONTAINERD_KIND_LABEL, ContainerInfo, POD_NAME_LABEL,
    POD_NAMESPACE_LABEL, POD_UID_LABEL, is_inherited_label,
};
use crate::runtimes::container_fields::{ContainerFields, Limits, Mount, non_empty};
use crate::runtimes::json_filter::{Fields, items, strings};

/// The parts of a verbose status's `info` that are kept. Only containerd has `config`.
pub const INFO_FIELDS: Fields = &[
    "/pid",
    "/image",
    "/runtimeSpec/process/args",
    "/runtimeSpec/process/env",
    "/runtimeSpec/linux/cgroupsPath",
    "/runtimeSpec/linux/resources/cpu/shares",
    "/runtimeSpec/linux/resources/cpu/quota",
    "/runtimeSpec/linux/resources/cpu/period",
    "/runtimeSpec/linux/resources/memory/limit",
    "/runtimeSpec/linux/resources/memory/reservation",
    "/runtimeSpec/linux/resources/memory/swap",
    "/runtimeSpec/linux/resources/pids/limit",
    "/config/linux/resources/cpu_shares",
    "/config/linux/resources/cpu_quota",
    "/config/linux/resources/cpu_period",
    "/config/linux/resources/memory_limit_in_bytes",
];

/// Docker's word for a container's state.
pub fn container_state(state: u32) -> Option<&'static str> {
    ["created", "running", "exited"].get(state as usize).copied()
}

pub fn sandbox_state(sandbox: &Sandbox) -> &'static str {
    if sandbox.is_ready() { "running" } else { "exited" }
}

pub fn sandbox(sandbox: &Sandbox, info: &Value, runtime: &str) -> ContainerInfo {
    let mut labels = labels_with_pod(&sandbox.labels, Some(sandbox));
    labels.insert(CONTAINERD_KIND_LABEL, "sandbox");
    let name = format_name("POD", sandbox.metadata.attempt, Some(sandbox));
    let resources = &info["config"]["linux"]["resources"];
    let fields = ContainerFields {
        runtime,
        name: Some(&name),
        image: info["image"].as_str(),
        state: Some(sandbox_state(sandbox)),
        pid: if sandbox.is_ready() { info["pid"].as_u64() } else { None },
        created: timestamp(sandbox.created_at),
        pod_limits: Limits {
            cpu_shares: resources["cpu_shares"].as_u64(),
            cpu_quota_us: resources["cpu_quota"].as_u64(),
            cpu_period_us: resources["cpu_period"].as_u64(),
            memory_bytes: resources["memory_limit_in_bytes"].as_u64(),
            ..Limits::default()
        },
        labels,
        cgroup: cgroup(info),
        ..ContainerFields::default()
    };
    fields.into_info()
}

pub fn container(
    status: &ContainerStatus,
    info: &Value,
    sandbox: Option<&Sandbox>,
    runtime: &str,
) -> ContainerInfo {
    let mut labels = labels_with_pod(&status.labels, sandbox);
    labels.insert(CONTAINER_NAME_LABEL, &status.metadata.name);
    // The inventory passes a pod's labels on too, but it never sees a container that dies before a collection.
    for (key, value) in sandbox.into_iter().flat_map(|sandbox| &sandbox.labels) {
        if is_inherited_label(key) {
            labels.entry(key).or_insert(value);
        }
    }
    let name = format_name(&status.metadata.name, status.metadata.attempt, sandbox);
    let process = &info["runtimeSpec"]["process"];
    let resources = &info["runtimeSpec"]["linux"]["resources"];
    let mounts = status
        .mounts
        .iter()
        .map(|mount| Mount { destination: &mount.container_path, source: &mount.host_path });
    let fields = ContainerFields {
        runtime,
        name: Some(&name),
        image: Some(image(status)),
        state: container_state(status.state),
        network_mode: Some("container:POD"),
        restarts: Some(status.metadata.attempt.into()),
        pid: info["pid"].as_u64(),
        created: timestamp(status.created_at),
        started: timestamp(status.started_at),
        finished: timestamp(status.finished_at),
        exit_code: Some(status.exit_code.into()),
        was_oom_killed: status.reason == "OOMKilled",
        limits: Limits {
            cpu_shares: resources["cpu"]["shares"].as_u64(),
            nano_cpus: None,
            cpu_quota_us: resources["cpu"]["quota"].as_u64(),
            cpu_period_us: resources["cpu"]["period"].as_u64(),
            memory_bytes: resources["memory"]["limit"].as_u64(),
            memory_reservation_bytes: resources["memory"]["reservation"].as_u64(),
            memory_swap_bytes: resources["memory"]["swap"].as_u64(),
            pids: resources["pids"]["limit"].as_u64(),
        },
        labels,
        environment: strings(&process["env"]).collect(),
        program: process["args"][0].as_str(),
        arguments: items(&process["args"]).skip(1).filter_map(Value::as_str).collect(),
        mounts: mounts.collect(),
        cgroup: cgroup(info),
        ..ContainerFields::default()
    };
    // A container cannot pass for a sandbox by its labels.
    ContainerInfo { sandbox_of: None, ..fields.into_info() }
}

/// Prefers a name to an id. containerd gives only the id for an image with no tag, such as one pinned by digest.
fn image(status: &ContainerStatus) -> &str {
    let is_bare_id = |name: &str| {
        let digits = name.strip_prefix("sha256:").unwrap_or(name);
        digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let names = [&status.image.image, &status.image.user_specified_image, &status.image_ref];
    let named = names.into_iter().find(|name| !name.is_empty() && !is_bare_id(name));
    named.unwrap_or(&status.image.image)
}

/// Adds the labels that name the pod.
fn labels_with_pod<'a>(
    labels: &'a BTreeMap<String, String>,
    sandbox: Option<&'a Sandbox>,
) -> BTreeMap<&'a str, &'a str> {
    let mut labels: BTreeMap<_, _> =
        labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let Some(Sandbox { metadata: pod, .. }) = sandbox else { return labels };
    for (key, value) in [
        (POD_NAME_LABEL, &pod.name),
        (POD_NAMESPACE_LABEL, &pod.namespace),
        (POD_UID_LABEL, &pod.uid),
    ] {
        if !value.is_empty() {
            labels.insert(key, value);
        }
    }
    labels
}

fn format_name(container: &str, attempt: u32, sandbox: Option<&Sandbox>) -> String {
    let pod = sandbox.map(|sandbox| sandbox.metadata.clone()).unwrap_or_default();
    format!("k8s_{container}_{}_{}_{}_{attempt}", pod.name, pod.namespace, pod.uid)
}

fn timestamp(unix_nanos: i64) -> Option<Timestamp> {
    Timestamp::from_nanosecond(unix_nanos.into()).ok()
}

fn cgroup(info: &Value) -> Option<CgroupLocation> {
    let path = non_empty(info["runtimeSpec"]["linux"]["cgroupsPath"].as_str())?;
    Some(CgroupLocation::Path(path.to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::runtimes::json_filter::JsonFilter;

    #[test]
    fn a_sandbox_has_what_its_pod_asks_for() {
        let resources = json!({
            "cpu_shares": 1024, "cpu_quota": 200_000, "cpu_period": 100_000, "memory_limit_in_bytes": 4096,
        });
        let mut filter = JsonFilter::of_objects(INFO_FIELDS);
        filter
            .feed(json!({"config": {"linux": {"resources": resources}}}).to_string().as_bytes())
            .unwrap();
        let described = sandbox(&Sandbox::default(), &filter.take_object().unwrap(), "containerd");
        let names = ["pod.cpu_shares", "pod.cpu_quota_us", "pod.cpu_period_us", "pod.memory_bytes"];
        let expected = ["1024", "200000", "100000", "4096"];
        assert_eq!(names.map(|name| described.attribute(name)), expected.map(Some));
    }
}
