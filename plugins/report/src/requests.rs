//! What a workload asked for, short of its limits.

use gaugelet_sdk::{Measure, Reading, Result, Setup, Snapshot, Workload, memory};

use crate::identity::{kind, number};

const SHARES_PER_CPU: f64 = 1024.0;
/// The kernel's minimum, which Kubernetes gives a container that requests no CPU.
const MIN_SHARES: f64 = 2.0;
const CPUSETS: [&str; 2] = ["cgroup2:cpuset.cpus", "cgroup1.cpuset:cpuset.cpus"];

pub struct Requests {
    /// How many CPUs a cgroup is confined to, on either version.
    cpusets: [Reading<f64>; 2],
    soft_limit: Measure,
    allocations: Option<Reading<str>>,
}

impl Requests {
    pub fn new(setup: &mut Setup, reads_gpus: bool) -> Result<Requests> {
        let [v2, v1] = CPUSETS.map(|table| {
            setup.defer(table);
            setup.reading(table, "#count")
        });
        Ok(Requests {
            cpusets: [v2?, v1?],
            soft_limit: setup.measure(&memory::RESERVATION)?,
            allocations: reads_gpus.then(|| setup.reading("gpu:allocations", "gpu")).transpose()?,
        })
    }

    /// Only jobs need cpusets, so a machine that runs none is spared reading them.
    pub fn start_reading_for(&self, workload: Workload<'_>, snapshot: &Snapshot) {
        if kind(workload) == "job" {
            self.cpusets.iter().for_each(|cpuset| snapshot.start_reading(cpuset));
        }
    }

    pub fn cpus(&self, workload: Workload<'_>) -> Option<f64> {
        if kind(workload) == "job" {
            let count = self.cpusets.iter().find_map(|cpuset| workload.get(cpuset));
            return count.filter(|count| *count > 0.0);
        }
        let attribute =
            if kind(workload) == "pod" { "pod.cpu_shares" } else { "container.cpu_shares" };
        let shares: f64 = number(workload, attribute)?;
        (shares > MIN_SHARES).then_some(shares / SHARES_PER_CPU)
    }

    /// The runtime's word comes first, since recent kernels forget a v1 soft limit.
    pub fn memory(&self, workload: Workload<'_>) -> Option<f64> {
        let asked = number(workload, "container.memory_reservation_bytes");
        asked.or_else(|| workload.get(&self.soft_limit)).filter(|bytes| *bytes > 0.0)
    }

    /// The cards and MIG devices that it was given, or else the count that it asked its runtime for.
    pub fn gpus(&self, workload: Workload<'_>) -> Option<f64> {
        let count = self.allocations.map_or(0, |allocations| workload.rows(&allocations).count());
        if count > 0 { Some(count as f64) } else { number(workload, "container.gpus") }
    }
}
