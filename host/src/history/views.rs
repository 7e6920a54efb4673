//! What `top` and the page read, through `summary`. Asking that plugin would mean compiling it at
//! each start, so a test in `tests/e2e/history_kept.rs` holds these lists to it instead.

use std::collections::BTreeSet;

use gaugelet_model::snapshot::{Catalogue, Demand};

const TABLES: &[&str] = &[
    "cgroup1.blkio:blkio.bfq.io_service_bytes_recursive",
    "cgroup1.blkio:blkio.bfq.io_serviced_recursive",
    "cgroup1.blkio:blkio.io_service_bytes_recursive",
    "cgroup1.blkio:blkio.io_serviced_recursive",
    "cgroup1.blkio:blkio.throttle.io_service_bytes",
    "cgroup1.blkio:blkio.throttle.io_service_bytes_recursive",
    "cgroup1.blkio:blkio.throttle.io_serviced",
    "cgroup1.blkio:blkio.throttle.io_serviced_recursive",
    "cgroup1.cpu:cpu.cfs_period_us",
    "cgroup1.cpu:cpu.cfs_quota_us",
    "cgroup1.cpu:cpu.stat",
    "cgroup1.cpuacct:cpuacct.usage",
    "cgroup1.memory:memory.limit_in_bytes",
    "cgroup1.memory:memory.max_usage_in_bytes",
    "cgroup1.memory:memory.oom_control",
    "cgroup1.memory:memory.stat",
    "cgroup1.memory:memory.usage_in_bytes",
    "cgroup2:cpu.max",
    "cgroup2:cpu.pressure",
    "cgroup2:cpu.stat",
    "cgroup2:io.pressure",
    "cgroup2:io.stat",
    "cgroup2:memory.current",
    "cgroup2:memory.events",
    "cgroup2:memory.max",
    "cgroup2:memory.peak",
    "cgroup2:memory.pressure",
    "cgroup2:memory.stat",
    "gpu:processes",
    "machine:disks",
    "machine:meminfo",
    "network:interfaces",
    "network:traffic",
    "process:list",
];

/// Each table, with those that are preferred to it.
const FALLBACKS: [(&str, &[&str]); 3] = [
    (
        "cgroup1.blkio:blkio.throttle.io_service_bytes",
        &["cgroup1.blkio:blkio.throttle.io_service_bytes_recursive"],
    ),
    (
        "cgroup1.blkio:blkio.throttle.io_serviced",
        &["cgroup1.blkio:blkio.throttle.io_serviced_recursive"],
    ),
    ("cgroup2:cpu.stat", &["cgroup1.cpuacct:cpuacct.usage", "cgroup1.cpu:cpu.stat"]),
];

/// It names no keys, since the history keeps these tables whole.
pub fn demand(catalogue: &Catalogue) -> Demand {
    let parse = |name: &&str| catalogue.parse(name).expect("`summary` subscribes to it");
    let fallbacks = FALLBACKS.iter();
    Demand {
        tables: TABLES.iter().map(|name| (parse(name), BTreeSet::new())).collect(),
        fallbacks: fallbacks
            .map(|(name, preferred)| (parse(name), preferred.iter().map(parse).collect()))
            .collect(),
        ..Demand::default()
    }
}
