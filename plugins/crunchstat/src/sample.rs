//! One workload's figures in one collection, from the files that upstream takes each from.

use std::time::Duration;

use gaugelet_sdk::memory::{self, v1_stat, v2_stat};
use gaugelet_sdk::{
    Measure, Quantity, Reading, Result, Setup, Snapshot, Value, Watch, Workload, machine,
    process_tree,
};

use crate::Dialect;
use crate::counters::{Columns, Counters, figure};

const CPUSET: Quantity = Quantity::first_of(&[
    Quantity::raw("cgroup2:cpuset.cpus.effective", "#count"),
    Quantity::raw("cgroup1.cpuset:cpuset.cpus", "#count"),
]);
/// Upstream takes no notice of a v1 quota.
const QUOTA: Quantity = Quantity::ratio(&[
    Quantity::raw("cgroup2:cpu.max", "#0"),
    Quantity::raw("cgroup2:cpu.max", "#1"),
]);
const CACHE: Quantity = Quantity::first_of(&[v1_stat("total_cache"), v1_stat("cache")]);
const SWAP: Quantity = Quantity::first_of(&[
    Quantity::raw("cgroup2:memory.swap.current", ""),
    v1_stat("total_swap"),
    v1_stat("swap"),
]);
const MAJOR_FAULTS: Quantity = Quantity::first_of(&[
    v2_stat("pgmajfault"),
    v1_stat("total_pgmajfault"),
    v1_stat("pgmajfault"),
    process_tree::MAJOR_FAULTS,
]);
const CLASSIC_RSS: Quantity =
    Quantity::first_of(&[v1_stat("rss"), v2_stat("anon"), process_tree::ANONYMOUS]);
/// On v2 it includes the page cache, as upstream's does.
const CURRENT_RSS: Quantity = Quantity::first_of(&[
    Quantity::raw("cgroup2:memory.current", ""),
    v1_stat("total_rss"),
    v1_stat("rss"),
    process_tree::ANONYMOUS,
]);

/// Each with its keys for writes and reads, best first.
const DISK_FILES: [(&str, [&str; 2]); 4] = [
    ("cgroup2:io.stat", ["wbytes", "rbytes"]),
    ("cgroup1.blkio:blkio.throttle.io_service_bytes_recursive", ["Write", "Read"]),
    ("cgroup1.blkio:blkio.throttle.io_service_bytes", ["Write", "Read"]),
    ("cgroup1.blkio:blkio.io_service_bytes", ["Write", "Read"]),
];
const LIMIT_FILES: [&str; 3] =
    ["cgroup2:cpu.max", "cgroup2:cpuset.cpus.effective", "cgroup1.cpuset:cpuset.cpus"];
const USAGE_FILES: [&str; 6] = [
    "cgroup1.cpuacct:cpuacct.stat",
    "cgroup2:cpu.stat",
    "cgroup2:memory.stat",
    "cgroup1.memory:memory.stat",
    "cgroup2:memory.current",
    "cgroup2:memory.swap.current",
];

/// The names of [`Sample::memory`]'s figures.
pub const MEMORY_NAMES: [&str; 4] = ["cache", "swap", "pgmajfault", "rss"];

#[derive(Clone, Default)]
pub struct Sample {
    pub cpu: Option<Counters>,
    pub cpuset: Option<f64>,
    /// The quota where the dialect heeds it, or else the cpuset, or else the machine's.
    pub cpus: Option<f64>,
    pub memory: [Option<f64>; 4],
    pub memory_limit: Option<f64>,
    pub disks: Option<Counters>,
    pub interfaces: Option<Counters>,
    pub temp: Option<Temp>,
}

/// In bytes.
#[derive(Clone, Copy)]
pub struct Temp {
    pub at: Duration,
    pub available: f64,
    pub used: f64,
    pub total: f64,
}

impl Sample {
    pub fn rss(&self) -> Option<f64> {
        self.memory[3]
    }

    /// Takes each figure that a later sample has, so that one missed reading loses no growth.
    pub fn update(&mut self, later: Sample) {
        *self = Sample {
            cpu: later.cpu.or(self.cpu.take()),
            cpuset: later.cpuset.or(self.cpuset),
            cpus: later.cpus.or(self.cpus),
            disks: later.disks.or(self.disks.take()),
            interfaces: later.interfaces.or(self.interfaces.take()),
            temp: later.temp.or(self.temp),
            ..later
        };
    }
}

pub struct Readings {
    dialect: Dialect,
    /// Best first, each with whether it counts in clock ticks and not microseconds.
    cpu: [(Columns, bool); 3],
    clock_ticks: Measure,
    cpuset: Measure,
    quota: Measure,
    online: Reading<u64>,
    memory: [Measure; 4],
    memory_limit: Measure,
    /// Each with a reading that is there even when the file lists no device.
    disks: Vec<(Columns, Reading<u64>)>,
    interfaces: Columns,
    temp: [Reading<f64>; 4],
    temp_path: Reading<str>,
    /// Each with whether it holds a limit.
    paths: Vec<(Reading<str>, bool)>,
}

impl Readings {
    pub fn new(setup: &mut Setup, dialect: Dialect) -> Result<Readings> {
        let mut cpu = [
            (Columns::new(setup, "cgroup2:cpu.stat", ["user_usec", "system_usec"])?, false),
            (Columns::new(setup, "cgroup1.cpuacct:cpuacct.stat", ["user", "system"])?, true),
            (Columns::new(setup, "process:tree", ["user_usec", "system_usec"])?, false),
        ];
        if dialect == Dialect::Classic {
            cpu.swap(0, 1);
        }
        let disks = DISK_FILES.map(|(table, keys)| {
            Ok((Columns::new(setup, table, keys)?, setup.reading(table, "#lines")?))
        });
        let files =
            LIMIT_FILES.into_iter().chain(USAGE_FILES).chain(DISK_FILES.map(|(table, _)| table));
        let paths =
            files.map(|table| Ok((setup.reading(table, "#path")?, LIMIT_FILES.contains(&table))));
        Ok(Readings {
            dialect,
            cpu,
            paths: paths.collect::<Result<_>>()?,
            clock_ticks: setup.measure(&machine::CLOCK_TICKS)?,
            cpuset: setup.measure(&CPUSET)?,
            quota: setup.measure(&QUOTA)?,
            online: setup.reading("machine:cpus", "core_id")?,
            memory: [
                setup.measure(&CACHE)?,
                setup.measure(&SWAP)?,
                setup.measure(&MAJOR_FAULTS)?,
                setup.measure(if dialect == Dialect::Classic {
                    &CLASSIC_RSS
                } else {
                    &CURRENT_RSS
                })?,
            ],
            memory_limit: setup.measure(&memory::LIMIT)?,
            disks: disks.into_iter().collect::<Result<_>>()?,
            interfaces: Columns::new(setup, "network:interfaces", ["tx_bytes", "rx_bytes"])?,
            temp: [
                setup.reading("disk:temp", "block_size")?,
                setup.reading("disk:temp", "blocks")?,
                setup.reading("disk:temp", "free_blocks")?,
                setup.reading("disk:temp", "available_blocks")?,
            ],
            temp_path: setup.reading("disk:temp", "path")?,
        })
    }

    pub fn sample(&self, snapshot: &Snapshot, workload: Workload<'_>) -> Sample {
        let or_shared = takes_shared(workload);
        // An empty cpuset file means that the parent's holds.
        let cpuset = figure(workload.value(&self.cpuset), true).filter(|count| *count > 0.0);
        let quota =
            figure(workload.value(&self.quota), true).filter(|_| self.dialect == Dialect::Current);
        let online = || {
            Some(snapshot.machine().rows(&self.online).count() as f64).filter(|count| *count > 0.0)
        };
        // The host's counters say nothing of one workload that shares them.
        let owner = workload
            .network_owner()
            .filter(|owner| owner.id() == workload.id() || !workload.is_on_host_network());
        let interfaces = owner
            .map(|owner| self.interfaces.by_key(snapshot, owner, false))
            .filter(|all| !all.rows.is_empty());
        Sample {
            cpu: self.cpu(snapshot, workload),
            cpuset,
            cpus: quota.or(cpuset).or_else(online),
            memory: self
                .memory
                .each_ref()
                .map(|measure| figure(workload.value(measure), or_shared)),
            memory_limit: figure(workload.value(&self.memory_limit), or_shared)
                .filter(|limit| *limit > 0.0),
            disks: self.disks(snapshot, workload),
            interfaces: interfaces.map(|mut interfaces| {
                interfaces.rows.retain(|(name, _)| name != "lo");
                interfaces
            }),
            temp: self.temp(snapshot, workload),
        }
    }

    fn cpu(&self, snapshot: &Snapshot, workload: Workload<'_>) -> Option<Counters> {
        // A file that failed is not passed over, since a change of source would show as false growth.
        let first = |is_it: fn(Value<f64>) -> bool| {
            self.cpu.iter().find(|(columns, _)| is_it(workload.value(&columns.0[0])))
        };
        let (columns, in_ticks) = first(|value| matches!(value, Value::Present(_) | Value::Failed))
            .or_else(|| first(|value| matches!(value, Value::Shared(_))))?;
        let per_second = if *in_ticks { workload.get(&self.clock_ticks)? } else { 1e6 };
        let seconds =
            columns.pair(workload.row(""), takes_shared(workload))?.map(|count| count / per_second);
        Some(Counters {
            at: snapshot.read_time(&columns.0[0]),
            rows: vec![(String::new(), seconds)],
            unlisted_are_zero: false,
        })
    }

    fn disks(&self, snapshot: &Snapshot, workload: Workload<'_>) -> Option<Counters> {
        let or_shared = takes_shared(workload);
        let readable = self
            .disks
            .iter()
            .filter(|(_, lines)| figure(workload.value(lines), or_shared).is_some());
        let mut files = readable.map(|(columns, _)| columns.by_key(snapshot, workload, or_shared));
        let mut disks =
            files.clone().find(|disks| !disks.rows.is_empty()).or_else(|| files.next())?;
        disks.rows.sort_by(|one, other| one.0.cmp(&other.0));
        Some(Counters { unlisted_are_zero: true, ..disks })
    }

    fn temp(&self, snapshot: &Snapshot, workload: Workload<'_>) -> Option<Temp> {
        let [size, blocks, free, available] =
            self.temp.each_ref().map(|reading| workload.get(reading));
        Some(Temp {
            at: snapshot.read_time(&self.temp[0]),
            available: available? * size?,
            used: (blocks? - free?) * size?,
            total: blocks? * size?,
        })
    }

    /// Says where a watched workload's figures come from.
    pub fn describe(&self, workload: Workload<'_>, sample: &Sample, lines: &mut Vec<String>) {
        let is_current = self.dialect == Dialect::Current;
        for (path, is_limit) in &self.paths {
            match workload.value(path) {
                Value::Present(path) if is_current => {
                    lines.push(format!("notice: reading stats from {path}"))
                }
                Value::Shared(path) if *is_limit && is_current => {
                    lines.push(format!("notice: reading stats from {path}"))
                }
                Value::Shared(path) if !is_limit && takes_shared(workload) => {
                    lines.push(format!(
                        "notice: reading stats from {path}, which counts other workloads too"
                    ));
                }
                _ => {}
            }
        }
        if is_current && sample.interfaces.is_some() {
            let whose = if workload.is_on_host_network() {
                ", which counts the whole host's traffic"
            } else {
                ""
            };
            lines.push(format!(
                "notice: using /proc/{}/net/dev{whose}",
                workload.attribute("watch.pid").unwrap_or("self")
            ));
        } else if is_current && workload.is_on_host_network() {
            lines
                .push("notice: it shares the host's network, so its traffic is unknown".to_owned());
        }
        if let Some(directory) = workload.get(&self.temp_path).filter(|_| is_current) {
            lines.push(format!("notice: monitoring temp dir {directory}"));
        }
    }
}

/// An ancestor's counters stand in, as upstream has it, only for a cgroup that the user pointed at.
fn takes_shared(workload: Workload<'_>) -> bool {
    workload.watch() == Some(Watch::Existing)
}
