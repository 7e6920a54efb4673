//! CRI's containers and sandboxes in the shape of Docker's inspect reply, so that there is one list of attributes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::messages::{Sandbox, Status};
use crate::docker::{Container, Placement, is_inherited};
use crate::runtimes::Fields;

/// What is read of a verbose status. containerd and CRI-O both have these.
pub const INFO_FIELDS: Fields = &[
    "/pid",
    "/image",
    "/runtimeSpec/process/args",
    "/runtimeSpec/process/env",
    "/runtimeSpec/linux/cgroupsPath",
    "/runtimeSpec/linux/resources/cpu/shares",
    "/runtimeSpec/linux/resources/memory/limit",
];

/// Docker's word for a container's state.
pub fn container_state(state: u32) -> Option<&'static str> {
    ["created", "running", "exited"].get(state as usize).copied()
}

pub fn sandbox_state(sandbox: &Sandbox) -> &'static str {
    if sandbox.state == 0 { "running" } else { "exited" }
}

pub fn sandbox(sandbox: &Sandbox, info: &Value, runtime: &str) -> Container {
    let mut labels = labels_with_pod(&sandbox.labels, Some(sandbox));
    labels["io.cri-containerd.kind"] = "sandbox".into();
    let state = sandbox_state(sandbox);
    let reply = json!({
        "Name": name("POD", sandbox.metadata.attempt, Some(sandbox)),
        "Created": time(sandbox.created_at),
        "State": {"Status": state, "Pid": (state == "running").then(|| &info["pid"])},
        "Config": {"Image": info["image"], "Labels": labels},
    });
    Container { placement: placement(info), ..Container::from_inspect(&reply, runtime) }
}

pub fn container(
    status: &Status,
    info: &Value,
    sandbox: Option<&Sandbox>,
    runtime: &str,
) -> Container {
    let mut labels = labels_with_pod(&status.labels, sandbox);
    labels["io.kubernetes.container.name"] = json!(status.metadata.name);
    // One that is killed before any collection has no cgroup through which to inherit them.
    for (key, value) in sandbox.into_iter().flat_map(|sandbox| &sandbox.labels) {
        if labels[key].is_null() && is_inherited(&format!("label.{key}")) {
            labels[key] = json!(value);
        }
    }
    let process = &info["runtimeSpec"]["process"];
    let resources = &info["runtimeSpec"]["linux"]["resources"];
    let mounts = status
        .mounts
        .iter()
        .map(|mount| json!({"Destination": mount.container_path, "Source": mount.host_path}));
    let reply = json!({
        "Name": name(&status.metadata.name, status.metadata.attempt, sandbox),
        "Created": time(status.created_at),
        "RestartCount": status.metadata.attempt,
        "Path": process["args"][0],
        "Args": process["args"].as_array().and_then(|words| words.get(1..)),
        "Mounts": mounts.collect::<Vec<_>>(),
        "State": {
            "Status": container_state(status.state),
            "StartedAt": time(status.started_at),
            "Pid": info["pid"],
            "OOMKilled": status.reason == "OOMKilled",
        },
        "Config": {"Image": image(status), "Labels": labels, "Env": process["env"]},
        "HostConfig": {
            "CpuShares": resources["cpu"]["shares"],
            "Memory": resources["memory"]["limit"],
            "NetworkMode": "container:POD",
        },
    });
    // Whatever its labels say, it is no sandbox.
    let described = Container::from_inspect(&reply, runtime);
    Container { placement: placement(info), sandbox_of: None, ..described }
}

/// containerd gives only the id of an image that has no tag, such as one that is pinned by digest.
fn image(status: &Status) -> &str {
    let is_bare_id = |name: &str| {
        let digits = name.strip_prefix("sha256:").unwrap_or(name);
        digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let names = [&status.image.image, &status.image.user_specified_image, &status.image_ref];
    let named = names.into_iter().find(|name| !name.is_empty() && !is_bare_id(name));
    named.unwrap_or(&status.image.image)
}

/// The labels that the kubelet gives a Docker container.
fn labels_with_pod(own: &BTreeMap<String, String>, sandbox: Option<&Sandbox>) -> Value {
    let mut labels = json!(own);
    if let Some(Sandbox { metadata: pod, .. }) = sandbox {
        let of_pod = [("name", &pod.name), ("namespace", &pod.namespace), ("uid", &pod.uid)];
        for (key, value) in of_pod.into_iter().filter(|(_, value)| !value.is_empty()) {
            labels[format!("io.kubernetes.pod.{key}")] = json!(value);
        }
    }
    labels
}

/// The name that the kubelet gives a Docker container.
fn name(container: &str, attempt: u32, sandbox: Option<&Sandbox>) -> String {
    let pod = sandbox.map(|sandbox| sandbox.metadata.clone()).unwrap_or_default();
    format!("k8s_{container}_{}_{}_{}_{attempt}", pod.name, pod.namespace, pod.uid)
}

fn time(nanos: i64) -> Option<String> {
    Some(jiff::Timestamp::from_nanosecond(nanos.into()).ok()?.to_string())
}

fn placement(info: &Value) -> Option<Placement> {
    let path = info["runtimeSpec"]["linux"]["cgroupsPath"].as_str()?;
    (!path.is_empty()).then(|| Placement::Own(path.to_owned()))
}
