//! The memory that this process may use, by its own cgroup and those above it.

use std::fs;
use std::path::Path;

use gaugelet_model::health::Health;

use crate::mounts::{self, Hierarchy, cgroups_in};

pub struct OwnLimit {
    /// The hierarchies under `/`, whatever `--root` is.
    hierarchies: Vec<Hierarchy>,
}

impl OwnLimit {
    pub fn find() -> OwnLimit {
        let mut hierarchies = mounts::find(Path::new("/"), &Health::new("cgroup"));
        hierarchies.retain(|hierarchy| hierarchy.is_v2() || hierarchy.holds("memory"));
        OwnLimit { hierarchies }
    }

    /// The lowest limit now, and at most the machine's memory.
    pub fn bytes(&self) -> u64 {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let cgroups = cgroups_in(&memberships, &self.hierarchies, |_| {});
        let limits =
            cgroups.iter().filter_map(|own| limit_of(&self.hierarchies[own.hierarchy], &own.path));
        let machine = rustix::system::sysinfo();
        limits.fold(machine.totalram.saturating_mul(machine.mem_unit.into()), u64::min)
    }
}

fn limit_of(hierarchy: &Hierarchy, cgroup: &str) -> Option<u64> {
    let beneath_top = Path::new(cgroup).strip_prefix(&hierarchy.top).ok()?;
    let read = |cgroup: &Path, file: &str| {
        fs::read_to_string(hierarchy.directory.join(cgroup).join(file)).ok()
    };
    if hierarchy.is_v2() {
        let limits = beneath_top.ancestors().filter_map(|cgroup| read(cgroup, "memory.max"));
        // `max` does not parse, and so sets no limit.
        return limits.filter_map(|limit| limit.trim().parse().ok()).min();
    }
    // v1 gives the lowest of the ancestors' limits, also of those that the mount does not show.
    let stat = read(beneath_top, "memory.stat")?;
    stat.lines().find_map(|line| line.strip_prefix("hierarchical_memory_limit ")?.parse().ok())
}
