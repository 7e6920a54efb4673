//! The cgroup files that hold limits. They change only when some file of their cgroup is written to.

use std::ffi::OsStr;

use crate::hierarchy::Hierarchy;

const FILES: [&str; 17] = [
    "cpu.shares",
    "cpu.cfs_period_us",
    "cpu.cfs_quota_us",
    "cpu.cfs_burst_us",
    "cpu.max",
    "cpu.max.burst",
    "cpu.weight",
    "memory.limit_in_bytes",
    "memory.memsw.limit_in_bytes",
    "memory.soft_limit_in_bytes",
    "memory.max",
    "memory.high",
    "memory.low",
    "memory.min",
    "memory.swap.max",
    "memory.oom.group",
    "pids.max",
];

pub fn is_limit_file(file: &str) -> bool {
    FILES.contains(&file)
}

/// Whether the hierarchy is worth watching for writes. On v2, writes also decide which files exist.
pub fn has_limit_files(hierarchy: &Hierarchy) -> bool {
    hierarchy.is_v2()
        || ["cpu", "memory", "pids"].iter().any(|controller| hierarchy.holds(controller))
}

/// Whether a write to this file adds files to other cgroups, or removes some.
pub fn affects_other_cgroups(file: &OsStr) -> bool {
    file == "cgroup.subtree_control" || file == "cgroup.type"
}

/// Whether this file raises inotify events without any write, as `memory.events` does.
pub fn is_changed_by_kernel(file: &OsStr) -> bool {
    file.to_str().is_some_and(|name| name.contains(".events"))
}
