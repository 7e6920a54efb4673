//! The fields of Mesos's `ResourceStatistics`, and the metric that repeats each.

use gaugelet_sdk::Value::{Absent, Failed, Present};
use gaugelet_sdk::memory::{v1_stat, v2_stat};
use gaugelet_sdk::{Quantity, cpu, memory, tasks};

use crate::Dialect;

pub struct Field {
    pub name: &'static str,
    pub metric: &'static str,
    pub help: &'static str,
    pub source: Source<Quantity>,
}

/// `Q` is a quantity, and later its subscription.
#[derive(Clone, Copy)]
pub enum Source<Q> {
    Cgroup(Q),
    /// Read where the processes are, which on v2 is a child of Mesos's cgroup.
    Members(Q),
    /// The quota where there is one, and otherwise the request.
    CpuLimit(Q),
    /// CPUs from shares or weight.
    CpuRequest,
}

impl Field {
    /// Mesos has doubles for CPU times and limits, and integers for the rest.
    pub fn is_fractional(&self) -> bool {
        self.name.starts_with("cpus_") && !self.name.starts_with("cpus_nr_")
    }
}

const fn field(
    name: &'static str,
    metric: &'static str,
    help: &'static str,
    quantity: Quantity,
) -> Field {
    Field { name, metric, help, source: Source::Cgroup(quantity) }
}

const fn file(table: &'static str) -> Quantity {
    Quantity::raw(table, "")
}

const SOFT_LIMIT: Quantity = Quantity::computed(&[memory::RESERVATION], |values| match values[0] {
    Present(0.0) => Absent,
    limit => limit,
});

const KERNEL: Quantity = Quantity::first_of(&[
    memory::KERNEL,
    Quantity::computed(
        &[
            v2_stat("kernel_stack"),
            v2_stat("pagetables"),
            v2_stat("sock"),
            v2_stat("vmalloc"),
            v2_stat("slab"),
        ],
        // Kernels too old for `kernel` lack some of these too.
        |parts| match parts.contains(&Failed) {
            true => Failed,
            false => parts
                .iter()
                .filter_map(|part| part.present())
                .reduce(|sum, part| sum + part)
                .map_or(Absent, Present),
        },
    ),
]);

const BOTH: &[Field] = &[
    field(
        "cpus_user_time_secs",
        "mesos_cpus_user_time_seconds_total",
        "CPU time used in user mode.",
        cpu::USER_SECONDS,
    ),
    field(
        "cpus_system_time_secs",
        "mesos_cpus_system_time_seconds_total",
        "CPU time used in the kernel.",
        cpu::SYSTEM_SECONDS,
    ),
    Field {
        name: "cpus_limit",
        metric: "mesos_cpus_limit",
        help: "CPUs by quota, or else by shares.",
        source: Source::CpuLimit(cpu::LIMIT),
    },
    field(
        "cpus_nr_periods",
        "mesos_cpus_nr_periods_total",
        "Quota periods in which it ran.",
        cpu::PERIODS,
    ),
    field(
        "cpus_nr_throttled",
        "mesos_cpus_nr_throttled_total",
        "Quota periods in which it was throttled.",
        cpu::THROTTLED_PERIODS,
    ),
    field(
        "cpus_throttled_time_secs",
        "mesos_cpus_throttled_time_seconds_total",
        "Time spent throttled.",
        cpu::THROTTLED_SECONDS,
    ),
    field(
        "mem_limit_bytes",
        "mesos_mem_limit_bytes",
        "The memory limit, or else the machine's RAM.",
        memory::LIMIT_OR_RAM,
    ),
    field("mem_file_bytes", "mesos_mem_file_bytes", "Page cache.", memory::CACHE),
    field("mem_anon_bytes", "mesos_mem_anon_bytes", "Anonymous memory.", memory::ANONYMOUS),
    field(
        "mem_mapped_file_bytes",
        "mesos_mem_mapped_file_bytes",
        "Page cache that a process has mapped.",
        memory::MAPPED_FILE,
    ),
];

const CLASSIC: &[Field] = &[field(
    "mem_rss_bytes",
    "mesos_mem_rss_bytes",
    "All memory charged, page cache included.",
    memory::USAGE,
)];

const CURRENT: &[Field] = &[
    Field {
        name: "cpus_soft_limit",
        metric: "mesos_cpus_soft_limit",
        help: "CPUs by shares.",
        source: Source::CpuRequest,
    },
    field("mem_rss_bytes", "mesos_mem_rss_bytes", "Anonymous memory.", memory::ANONYMOUS),
    field(
        "mem_total_bytes",
        "mesos_mem_total_bytes",
        "All memory charged, page cache included.",
        memory::USAGE,
    ),
    field(
        "mem_soft_limit_bytes",
        "mesos_mem_soft_limit_bytes",
        "Memory that is reclaimed last.",
        SOFT_LIMIT,
    ),
    field("mem_cache_bytes", "mesos_mem_cache_bytes", "Page cache.", memory::CACHE),
    field("mem_swap_bytes", "mesos_mem_swap_bytes", "Swap in use.", v1_stat("total_swap")),
    field(
        "mem_unevictable_bytes",
        "mesos_mem_unevictable_bytes",
        "Memory that cannot be reclaimed.",
        memory::UNEVICTABLE,
    ),
    field(
        "mem_total_memsw_bytes",
        "mesos_mem_total_memsw_bytes",
        "Memory and swap in use.",
        file("cgroup1.memory:memory.memsw.usage_in_bytes"),
    ),
    field("mem_kmem_usage_bytes", "mesos_mem_kmem_usage_bytes", "Kernel memory.", KERNEL),
    field(
        "mem_kmem_tcp_usage_bytes",
        "mesos_mem_kmem_tcp_usage_bytes",
        "Socket buffers.",
        Quantity::first_of(&[
            file("cgroup1.memory:memory.kmem.tcp.usage_in_bytes"),
            v2_stat("sock"),
        ]),
    ),
    Field {
        name: "processes",
        metric: "mesos_processes",
        help: "Processes.",
        source: Source::Members(tasks::PROCESSES),
    },
    Field {
        name: "threads",
        metric: "mesos_threads",
        help: "Threads.",
        source: Source::Members(Quantity::first_of(&[
            Quantity::raw("cgroup:subtree", "threads"),
            Quantity::raw("cgroup1.cpu:tasks", "#count"),
            Quantity::raw("cgroup2:cgroup.threads", "#count"),
        ])),
    },
];

pub fn of(dialect: Dialect) -> impl Iterator<Item = &'static Field> {
    BOTH.iter().chain(match dialect {
        Dialect::Classic => CLASSIC,
        Dialect::Current => CURRENT,
    })
}
