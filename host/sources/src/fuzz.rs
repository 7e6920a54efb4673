//! The bodies of this crate's targets in `tests/fuzz`.

use std::fs;

use gaugelet_model::health::Health;
use serde_json::Value;

use crate::inventory::layouts::{Recognised, container_id, hash_in};
use crate::runtimes::docker::inspect::{parse_inspect, parse_list_entry};
use crate::runtimes::json_filter::JsonFilter;
use crate::tables::machine::Machine;
use crate::tables::network::net_dev;

pub fn cgroup_paths(data: &[u8]) {
    let path = String::from_utf8_lossy(data);
    _ = container_id(&path);
    _ = hash_in(&path);
    if let Some(end) = Recognised::of(&path).tenant_end {
        assert!(path.is_char_boundary(end));
    }
}

pub fn inspect_replies(data: &[u8]) {
    if let Ok(reply) = serde_json::from_slice(data) {
        _ = parse_inspect(&reply, "docker");
        _ = parse_list_entry(&reply, "docker");
    }
}

pub fn interface_lines(data: &[u8]) {
    _ = net_dev::parse_line(&String::from_utf8_lossy(data));
}

/// The result must not depend on how the text is split into reads.
pub fn json_streams(data: &[u8]) {
    assert_eq!(filter_list(data, 1), filter_list(data, usize::MAX));
}

/// The objects that the filter makes of a list, or `None` if it finds the list malformed or unfinished.
pub(crate) fn filter_list(text: &[u8], piece_bytes: usize) -> Option<Vec<Value>> {
    let mut filter =
        JsonFilter::of_list(&["/Name", "/Args", "/Config/Labels", "/Config/Labels/pod"]);
    for piece in text.chunks(piece_bytes) {
        filter.feed(piece).ok()?;
    }
    if !filter.is_complete() {
        return None;
    }
    Some(std::iter::from_fn(|| filter.take_object()).collect())
}

pub fn machine_files(data: &[u8]) {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("proc")).unwrap();
    for file in ["stat", "meminfo", "vmstat", "diskstats", "version"] {
        fs::write(root.path().join("proc").join(file), data).unwrap();
    }
    let columns = ["MemTotal", "name", "reads", "kernel", "boot_time"].map(String::from).into();
    let mut machine = Machine::new(Health::new("fuzz"));
    for table in
        ["machine:info", "machine:cpus", "machine:meminfo", "machine:vmstat", "machine:disks"]
    {
        machine.read_table(table, &columns, root.path());
    }
}
