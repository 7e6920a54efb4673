//! Parsing `/proc/PID/cgroup`, which says where a process is in each hierarchy.
//!
//! ```text
//! 4:cpu,cpuacct:/docker/3f1c
//! 0::/system.slice/docker-3f1c.scope
//! ```
//! <https://man7.org/linux/man-pages/man7/cgroups.7.html>

use gaugelet_model::snapshot::HierarchyName;
use procfs_core::{FromBufRead, ProcessCGroup, ProcessCGroups};

use crate::hierarchy::{Hierarchy, v1_names};
use crate::namespace;

pub struct Membership {
    /// An index into the hierarchies.
    pub hierarchy: usize,
    pub path: String,
}

/// The process's cgroup in each of `hierarchies`. `on_malformed` gets each line that is skipped.
pub fn cgroups_in(
    text: &str,
    hierarchies: &[Hierarchy],
    on_malformed: impl Fn(&str),
) -> Vec<Membership> {
    let mut memberships = Vec::new();
    for line in text.lines() {
        match ProcessCGroups::from_buf_read(line.as_bytes()) {
            Ok(entries) => memberships
                .extend(entries.0.into_iter().filter_map(|entry| membership(entry, hierarchies))),
            Err(_) => on_malformed(line),
        }
    }
    memberships
}

fn membership(entry: ProcessCGroup, hierarchies: &[Hierarchy]) -> Option<Membership> {
    let name = match entry.hierarchy {
        0 => HierarchyName::V2,
        _ => v1_names(&entry.controllers.join(",")).pop()?,
    };
    let hierarchy = hierarchies.iter().position(|hierarchy| hierarchy.names.contains(&name))?;
    let path = match &hierarchies[hierarchy].namespace_top {
        Some(top) => namespace::resolve(top, &entry.pathname),
        None => entry.pathname,
    };
    Some(Membership { hierarchy, path })
}
