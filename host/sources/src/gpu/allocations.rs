//! Which GPUs a container's runtime was told to give it, whether or not it uses them.

use serde_json::Value;

use super::selector::Selector;

pub const VISIBLE_DEVICES: &str = "env.NVIDIA_VISIBLE_DEVICES";

/// They know nothing of `NVIDIA_VISIBLE_DEVICES`. Podman calls its runtime `oci`, and may have NVIDIA's hook.
const PLAIN_RUNTIMES: [&str; 3] = ["runc", "crun", "io.containerd.runc.v2"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocation {
    /// `request`, `device` or `environment`.
    pub(super) by: &'static str,
    pub(super) selectors: Vec<Selector>,
    /// Whether it is only an environment variable that the container's runtime does not act on.
    pub(super) is_inert: bool,
}

impl Allocation {
    /// From a Docker inspect reply. What the engine was told outranks the environment, which an
    /// image can set.
    pub fn of_container(reply: &Value) -> Allocation {
        let host = &reply["HostConfig"];
        let requested: Vec<_> = items(&host["DeviceRequests"]).flat_map(of_request).collect();
        let minors = items(&host["Devices"]).filter_map(|device| {
            device["PathOnHost"].as_str()?.strip_prefix("/dev/nvidia")?.parse().ok()
        });
        let minors: Vec<_> = minors.map(Selector::Minor).collect();
        let mut allocation = if !requested.is_empty() {
            Allocation { by: "request", selectors: requested, is_inert: false }
        } else if !minors.is_empty() {
            Allocation { by: "device", selectors: minors, is_inert: false }
        } else {
            let runtime = host["Runtime"].as_str().unwrap_or_default();
            let visible = variable(reply, "NVIDIA_VISIBLE_DEVICES=").unwrap_or_default();
            Allocation::of_environment(visible, runtime)
        };
        if only_monitors(reply) {
            allocation.selectors.retain(|selector| *selector != Selector::All);
        }
        allocation
    }

    /// Every CUDA image says `all`, which counts only under a `runtime` that is known to be NVIDIA's.
    pub(super) fn of_environment(visible_devices: &str, runtime: &str) -> Allocation {
        let names = visible_devices.split(',').map(|name| name.trim_matches([' ', '"']));
        let selectors = names
            .filter(|name| !matches!(*name, "" | "none" | "void"))
            .map(Selector::of_toolkit)
            .filter(|selector| *selector != Selector::All || runtime.contains("nvidia"));
        Allocation {
            by: "environment",
            selectors: selectors.collect(),
            is_inert: PLAIN_RUNTIMES.contains(&runtime),
        }
    }
}

fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn variable<'a>(reply: &'a Value, prefix: &str) -> Option<&'a str> {
    items(&reply["Config"]["Env"]).rev().find_map(|entry| entry.as_str()?.strip_prefix(prefix))
}

fn capabilities(request: &Value) -> impl Iterator<Item = &str> {
    items(&request["Capabilities"]).flat_map(items).filter_map(Value::as_str)
}

/// Whether it was given NVML and no library that computes or draws, as Gaugelet's own container is.
fn only_monitors(reply: &Value) -> bool {
    let requested = items(&reply["HostConfig"]["DeviceRequests"]).flat_map(capabilities);
    let requested: Vec<_> = requested.filter(|name| !matches!(*name, "gpu" | "nvidia")).collect();
    match requested.as_slice() {
        [] => variable(reply, "NVIDIA_DRIVER_CAPABILITIES=") == Some("utility"),
        names => names == ["utility"],
    }
}

fn of_request(request: &Value) -> Vec<Selector> {
    let ids = items(&request["DeviceIDs"]).filter_map(Value::as_str);
    let driver = request["Driver"].as_str().unwrap_or_default();
    if driver == "cdi" {
        return ids
            .filter(|id| id.starts_with("nvidia.com/gpu="))
            .map(Selector::of_toolkit)
            .collect();
    }
    let is_nvidias = driver == "nvidia"
        || (driver.is_empty() && capabilities(request).any(|name| name == "gpu"));
    match request["Count"].as_i64().unwrap_or(0) {
        _ if !is_nvidias => Vec::new(),
        ..0 => vec![Selector::All],
        0 => ids.map(Selector::of_toolkit).collect(),
        count => vec![Selector::First(count as usize)],
    }
}
