//! The bodies of this crate's targets in `tests/fuzz`.

use gaugelet_model::snapshot::HierarchyName;

use crate::hierarchy::{Hierarchy, v1_names};
use crate::parse::Parser;
use crate::{membership, mounts, namespace, process};

pub fn cgroup_files(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let columns = ["", "#0", "#1", "#count", "#item", "#lines", "#text", "Read", "max", "total"]
        .map(String::from);
    for file in ["cpu.max", "blkio.io_serviced"] {
        Parser::new(file, &columns).parse(&text, |_, column, _| assert!(column < columns.len()));
    }
}

pub fn mount_tables(data: &[u8]) {
    let line = String::from_utf8_lossy(data);
    _ = mounts::parse_mountinfo_line(&line);
    assert!(!namespace::resolve("/a", &line).split('/').any(|name| name == ".."));
}

pub fn process_files(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    _ = process::parse_stat(&text);
    let hierarchies = [vec![HierarchyName::V2], v1_names("cpu")].map(|names| Hierarchy {
        names,
        directory: "/".into(),
        top: "/".to_owned(),
        live: false,
        namespace_top: Some("/a".to_owned()),
    });
    for membership in membership::cgroups_in(&text, &hierarchies, |_| {}) {
        assert!(membership.path.starts_with('/'));
    }
}
