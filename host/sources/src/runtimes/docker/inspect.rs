//! Reading a container's description from an engine's inspect reply, or from an entry of its list.
//! <https://docs.docker.com/reference/api/engine/latest/#tag/Container/operation/ContainerInspect>
//!
//! Docker and the engines that imitate it disagree on the shape of many fields. So each field is looked up by
//! itself, and a field of the wrong shape counts as missing.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::runtimes::cgroup_location::CgroupLocation;
use crate::runtimes::container::{ContainerInfo, NamedVolume};
use crate::runtimes::container_fields::{ContainerFields, Limits, Mount, non_empty};
use crate::runtimes::gpu_allocation::GpuConfig;
use crate::runtimes::gpu_selector::GpuSelector;
use crate::runtimes::json_filter::{Fields, items, strings};

/// Each is measured by walking through it.
const MAX_VOLUMES: usize = 64;

pub const LIST_FIELDS: Fields = &["/Id", "/State", "/Names", "/Image", "/Labels"];

/// The parts of an inspect reply that are kept. The labels that name a container's pod are listed by themselves,
/// so they are kept however many other labels there are.
pub const INSPECT_FIELDS: Fields = &[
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
    "/State/FinishedAt",
    "/State/ExitCode",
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
    "/HostConfig/RestartPolicy/Name",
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

pub fn parse_inspect(reply: &Value, runtime: &str) -> ContainerInfo {
    let state = &reply["State"];
    let config = &reply["Config"];
    let host_config = &reply["HostConfig"];
    let fields = ContainerFields {
        runtime,
        name: reply["Name"].as_str().map(trim_name),
        image: config["Image"].as_str(),
        state: state["Status"].as_str(),
        health: state["Health"]["Status"].as_str(),
        network_mode: host_config["NetworkMode"].as_str(),
        hostname: config["Hostname"].as_str(),
        restarts: reply["RestartCount"].as_u64(),
        restart_policy: host_config["RestartPolicy"]["Name"].as_str(),
        pid: state["Pid"].as_u64(),
        created: reply["Created"].as_str().and_then(|time| time.parse().ok()),
        started: state["StartedAt"].as_str().and_then(|time| time.parse().ok()),
        finished: state["FinishedAt"].as_str().and_then(|time| time.parse().ok()),
        exit_code: state["ExitCode"].as_i64(),
        was_oom_killed: state["OOMKilled"] == true,
        limits: parse_limits(host_config),
        pod_limits: Limits::default(),
        labels: parse_labels(&config["Labels"]),
        environment: strings(&config["Env"]).collect(),
        program: reply["Path"].as_str(),
        arguments: strings(&reply["Args"]).collect(),
        mounts: items(&reply["Mounts"]).filter_map(parse_mount).collect(),
        volumes: items(&reply["Mounts"]).filter_map(parse_volume).take(MAX_VOLUMES).collect(),
        cgroup: parse_cgroup(reply),
        upper_directory: reply["GraphDriver"]["Data"]["UpperDir"].as_str(),
        gpus: parse_gpus(host_config),
    };
    fields.into_info()
}

/// The brief description that an entry of `/containers/json` gives.
pub fn parse_list_entry(entry: &Value, runtime: &str) -> Option<ContainerInfo> {
    // The other names are those of links, such as `/app/db`.
    let name = strings(&entry["Names"]).map(trim_name).find(|name| !name.contains('/'))?;
    let fields = ContainerFields {
        runtime,
        name: Some(name),
        image: entry["Image"].as_str(),
        state: entry["State"].as_str(),
        labels: parse_labels(&entry["Labels"]),
        ..ContainerFields::default()
    };
    Some(fields.into_info().into_brief())
}

pub fn trim_name(name: &str) -> &str {
    name.trim_start_matches('/')
}

pub fn parse_labels(labels: &Value) -> BTreeMap<&str, &str> {
    let members = labels.as_object().into_iter().flatten();
    members.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?))).collect()
}

/// Docker writes 0 or -1 for a limit that is not set.
fn parse_limits(host_config: &Value) -> Limits {
    Limits {
        cpu_shares: host_config["CpuShares"].as_u64(),
        nano_cpus: host_config["NanoCpus"].as_u64(),
        cpu_quota_us: host_config["CpuQuota"].as_u64(),
        cpu_period_us: host_config["CpuPeriod"].as_u64(),
        memory_bytes: host_config["Memory"].as_u64(),
        memory_reservation_bytes: host_config["MemoryReservation"].as_u64(),
        memory_swap_bytes: host_config["MemorySwap"].as_u64(),
        pids: host_config["PidsLimit"].as_u64(),
    }
}

fn parse_mount(mount: &Value) -> Option<Mount<'_>> {
    Some(Mount { destination: mount["Destination"].as_str()?, source: mount["Source"].as_str()? })
}

fn parse_volume(mount: &Value) -> Option<NamedVolume> {
    let name = mount["Name"].as_str().filter(|_| mount["Type"] == "volume")?;
    let directory = non_empty(mount["Source"].as_str())?;
    Some(NamedVolume { name: name.to_owned(), directory: directory.into() })
}

fn parse_cgroup(reply: &Value) -> Option<CgroupLocation> {
    if let Some(path) = non_empty(reply["State"]["CgroupPath"].as_str()) {
        return Some(CgroupLocation::Path(path.to_owned()));
    }
    let parent = non_empty(reply["HostConfig"]["CgroupParent"].as_str())?;
    Some(CgroupLocation::Parent(parent.to_owned()))
}

fn parse_gpus(host_config: &Value) -> GpuConfig<'_> {
    let requests = &host_config["DeviceRequests"];
    let devices = items(&host_config["Devices"]);
    GpuConfig {
        requested: items(requests).flat_map(parse_device_request).collect(),
        capabilities: items(requests).flat_map(capabilities).collect(),
        device_files: devices.filter_map(|device| device["PathOnHost"].as_str()).collect(),
        oci_runtime: host_config["Runtime"].as_str().unwrap_or_default(),
    }
}

fn parse_device_request(request: &Value) -> Vec<GpuSelector> {
    let ids = strings(&request["DeviceIDs"]);
    let driver = request["Driver"].as_str().unwrap_or_default();
    if driver == "cdi" {
        let gpu_ids = ids.filter(|id| id.starts_with("nvidia.com/gpu="));
        return gpu_ids.map(GpuSelector::from_toolkit).collect();
    }
    let is_for_nvidia = driver == "nvidia"
        || (driver.is_empty() && capabilities(request).any(|name| name == "gpu"));
    if !is_for_nvidia {
        return Vec::new();
    }
    match request["Count"].as_i64().unwrap_or(0) {
        ..0 => vec![GpuSelector::All],
        0 => ids.map(GpuSelector::from_toolkit).collect(),
        count => vec![GpuSelector::First(count as usize)],
    }
}

/// A request's capabilities are a list of lists.
fn capabilities(request: &Value) -> impl Iterator<Item = &str> {
    items(&request["Capabilities"]).flat_map(strings)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::runtimes::json_filter::JsonFilter;

    #[test]
    fn a_field_of_the_wrong_shape_loses_only_itself() {
        let container = parse_inspect(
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
    fn the_filter_keeps_every_field_that_is_parsed() {
        let reply = json!({
            "Name": "/web", "Created": "2026-01-01T10:00:00Z", "RestartCount": 2,
            "Path": "sh", "Args": ["-c"], "Mounts": [{"Destination": "/data", "Source": "/srv"}],
            "GraphDriver": {"Data": {"UpperDir": "/upper"}},
            "State": {
                "Status": "exited", "Pid": 7, "StartedAt": "2026-01-01T10:00:01Z", "OOMKilled": true,
                "Health": {"Status": "healthy"}, "FinishedAt": "2026-01-01T10:00:02Z", "ExitCode": 3,
            },
            "Config": {"Image": "busybox", "Hostname": "h", "Env": ["A=b"], "Labels": {"team": "ml"}},
            "HostConfig": {
                "NetworkMode": "host", "CgroupParent": "/jobs", "CpuShares": 1, "NanoCpus": 2,
                "CpuQuota": 3, "CpuPeriod": 4, "Memory": 5, "MemoryReservation": 6, "MemorySwap": 7,
                "PidsLimit": 8, "Runtime": "runc", "Devices": [{"PathOnHost": "/dev/nvidia1"}],
                "RestartPolicy": {"Name": "always"},
            },
        });
        let mut filter = JsonFilter::of_objects(INSPECT_FIELDS);
        filter.feed(reply.to_string().as_bytes()).unwrap();
        let filtered = parse_inspect(&filter.take_object().unwrap(), "docker");
        assert_eq!(filtered, parse_inspect(&reply, "docker"));
        assert_eq!(filtered.attributes.len(), 25);
        assert_eq!(filtered.exit.map(|exit| exit.code), Some(3));
    }
}
