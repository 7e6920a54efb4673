//! CPU, memory, process and pressure families with no labels beyond the workload's.

use gaugelet_sdk::Value::{Absent, Present};
use gaugelet_sdk::families::{Declared, Definition, counter, declare, gauge};
use gaugelet_sdk::memory::{v1_stat, v2_stat};
use gaugelet_sdk::{
    Family, Labels, Measure, Output, Quantity, Result, Setup, Workload, cpu, memory, pressure,
    tasks,
};

/// The kernel has no such figure for the whole machine, and prints zero there.
const CPU_STALLED: Quantity =
    Quantity::computed(&[pressure::CPU_FULL, pressure::CPU_FULL.for_root()], |values| match values
        [1]
    {
        Present(0.0) => Absent,
        _ => values[0],
    });

const CPU_TOTAL: &[Definition] =
    &[counter("container_cpu_usage_seconds_total", "CPU time used.", cpu::SECONDS)];

const UNDER_QUOTA: &[Definition] = &[
    counter("container_cpu_cfs_periods_total", "Quota periods in which it ran.", cpu::PERIODS),
    counter(
        "container_cpu_cfs_throttled_periods_total",
        "Quota periods in which it was throttled.",
        cpu::THROTTLED_PERIODS,
    ),
    counter(
        "container_cpu_cfs_throttled_seconds_total",
        "Time spent throttled.",
        cpu::THROTTLED_SECONDS,
    ),
    counter(
        "container_cpu_cfs_burst_periods_total",
        "Quota periods in which it burst.",
        cpu::BURST_PERIODS,
    ),
    counter(
        "container_cpu_cfs_burst_seconds_total",
        "CPU time used above the quota.",
        cpu::BURST_SECONDS,
    ),
];

const CPU_BY_MODE: &[Definition] = &[
    counter("container_cpu_user_seconds_total", "CPU time used in user mode.", cpu::USER_SECONDS),
    counter(
        "container_cpu_system_seconds_total",
        "CPU time used in the kernel.",
        cpu::SYSTEM_SECONDS,
    ),
];

const ALWAYS: &[Definition] = &[
    gauge(
        "container_memory_usage_bytes",
        "All memory charged, page cache included.",
        memory::USAGE,
    ),
    gauge(
        "container_memory_working_set_bytes",
        "Usage less inactive page cache.",
        memory::WORKING_SET,
    ),
    gauge("container_memory_max_usage_bytes", "Highest usage so far.", memory::PEAK),
    gauge("container_memory_cache", "Bytes of page cache.", memory::CACHE),
    gauge("container_memory_rss", "Bytes of anonymous memory.", memory::ANONYMOUS),
    gauge(
        "container_memory_mapped_file",
        "Bytes of page cache that a process has mapped.",
        memory::MAPPED_FILE,
    ),
    gauge("container_memory_swap", "Bytes of swap in use.", memory::SWAP),
    gauge("container_memory_kernel_usage", "Bytes of kernel memory.", memory::KERNEL),
    counter("container_memory_failcnt", "Times that usage reached the limit.", memory::LIMIT_HITS),
    gauge(
        "container_memory_total_active_file_bytes",
        "Page cache used of late.",
        memory::ACTIVE_FILE,
    ),
    gauge(
        "container_memory_total_inactive_file_bytes",
        "Page cache not used of late.",
        memory::INACTIVE_FILE,
    ),
    counter(
        "container_memory_events_high_total",
        "Times throttled for going over memory.high.",
        Quantity::raw("cgroup2:memory.events", "high"),
    ),
    counter(
        "container_memory_events_max_total",
        "Times that usage reached memory.max.",
        Quantity::raw("cgroup2:memory.events", "max"),
    ),
    gauge(
        "container_memory_file_dirty_bytes",
        "Page cache changed and not yet written.",
        memory::DIRTY,
    ),
    gauge("container_memory_file_writeback_bytes", "Page cache being written.", memory::WRITEBACK),
    counter(
        "container_memory_pgscan_total",
        "Pages scanned for reclaim.",
        Quantity::first_of(&[v1_stat("total_pgscan"), v1_stat("pgscan"), v2_stat("pgscan")]),
    ),
    counter(
        "container_memory_pgsteal_total",
        "Pages reclaimed.",
        Quantity::first_of(&[v1_stat("total_pgsteal"), v1_stat("pgsteal"), v2_stat("pgsteal")]),
    ),
    counter(
        "container_memory_workingset_refault_file_total",
        "Evicted file pages that were needed again.",
        Quantity::first_of(&[
            v1_stat("total_workingset_refault_file"),
            v2_stat("workingset_refault_file"),
        ]),
    ),
    counter(
        "container_memory_workingset_refault_anon_total",
        "Evicted anonymous pages that were needed again.",
        Quantity::first_of(&[
            v1_stat("total_workingset_refault_anon"),
            v2_stat("workingset_refault_anon"),
        ]),
    ),
    gauge(
        "container_processes",
        "Processes in the cgroup, or in all of a container.",
        tasks::PROCESSES,
    ),
    gauge("container_threads", "Threads in the cgroup and those beneath.", tasks::THREADS),
    counter(
        "container_pressure_cpu_waiting_seconds_total",
        "Time that some task waited for a CPU.",
        pressure::CPU_SOME,
    ),
    counter(
        "container_pressure_cpu_stalled_seconds_total",
        "Time that every task waited for a CPU.",
        CPU_STALLED,
    ),
    counter(
        "container_pressure_memory_waiting_seconds_total",
        "Time that some task waited for memory.",
        pressure::MEMORY_SOME,
    ),
    counter(
        "container_pressure_memory_stalled_seconds_total",
        "Time that every task waited for memory.",
        pressure::MEMORY_FULL,
    ),
    counter(
        "container_pressure_io_waiting_seconds_total",
        "Time that some task waited for I/O.",
        pressure::IO_SOME,
    ),
    counter(
        "container_pressure_io_stalled_seconds_total",
        "Time that every task waited for I/O.",
        pressure::IO_FULL,
    ),
];

/// A series and its value, to be reported in later collections too.
pub struct Sample {
    pub family: Family,
    pub labels: Labels,
    pub value: Option<f64>,
}

pub struct Figures {
    cpu_total: Declared,
    cpu_by_mode: Declared,
    quota: Measure,
    under_quota: Declared,
    always: Declared,
}

impl Figures {
    pub fn new(setup: &mut Setup) -> Result<Figures> {
        let cpu_total = declare(setup, CPU_TOTAL)?;
        let (quota, under_quota) = setup.group(|setup| {
            Ok((setup.measure(&cpu::QUOTA_MICROS)?, declare(setup, UNDER_QUOTA)?))
        })?;
        Ok(Figures {
            cpu_total,
            quota,
            under_quota,
            cpu_by_mode: declare(setup, CPU_BY_MODE)?,
            always: declare(setup, ALWAYS)?,
        })
    }

    /// The series of CPU time, as `report` would set them.
    pub fn cpu_time(&self, workload: Workload<'_>, labels: &Labels) -> Vec<Sample> {
        let mut samples = Vec::new();
        let with_cpu = labels.with(&[("cpu", "total")]);
        for (families, labels) in [(&self.cpu_total, &with_cpu), (&self.cpu_by_mode, labels)] {
            for (family, measure) in families {
                let value = workload.get(measure);
                samples.push(Sample { family: *family, labels: labels.clone(), value });
            }
        }
        samples
    }

    pub fn report(&self, workload: Workload<'_>, labels: &Labels, output: &mut Output) {
        let mut report = |families: &Declared, labels: &Labels| {
            for (family, measure) in families {
                output.set(*family, labels, workload.get(measure));
            }
        };
        report(&self.cpu_total, &labels.with(&[("cpu", "total")]));
        report(&self.cpu_by_mode, labels);
        report(&self.always, labels);
        if workload.get(&self.quota).is_some() {
            report(&self.under_quota, labels);
        }
    }
}
