//! What each workload has used in all, and its peaks.

use gaugelet_sdk::block_io::{Operation, TotalBytes};
use gaugelet_sdk::families::{Declared, Definition, counter, declare, gauge};
use gaugelet_sdk::{
    Family, Measure, Output, PerWorkload, Quantity, Result, Setup, Snapshot, Value, Watch,
    Workload, cpu, memory, process_tree,
};

use crate::gpu::{GpuHistory, GpuTotals};
use crate::peaks::{PeakFamilies, Peaks};

/// v2's split adds up to the total, where v1's is in whole clock ticks.
const USER: Quantity = Quantity::first_of(&[
    Quantity::raw("cgroup2:cpu.stat", "user_usec").per(1e6),
    cpu::USER_SECONDS,
    process_tree::USER_SECONDS,
]);
const SYSTEM: Quantity = Quantity::first_of(&[
    Quantity::raw("cgroup2:cpu.stat", "system_usec").per(1e6),
    cpu::SYSTEM_SECONDS,
    process_tree::SYSTEM_SECONDS,
]);
const CPU: Quantity = Quantity::first_of(&[cpu::SECONDS, Quantity::sum(&[USER, SYSTEM])]);

const COUNTERS: [Definition; 7] = [
    counter("summary_cpu_seconds_total", "CPU time.", CPU),
    counter("summary_cpu_user_seconds_total", "CPU time in user mode.", USER),
    counter("summary_cpu_system_seconds_total", "CPU time in the kernel.", SYSTEM),
    counter("summary_cpu_periods_total", "Quota periods in which it ran.", cpu::PERIODS),
    counter(
        "summary_cpu_throttled_periods_total",
        "Quota periods in which it was throttled.",
        cpu::THROTTLED_PERIODS,
    ),
    counter(
        "summary_cpu_throttled_seconds_total",
        "Time throttled, summed over CPUs.",
        cpu::THROTTLED_SECONDS,
    ),
    counter("summary_oom_kills_total", "Processes killed for want of memory.", memory::OOM_KILLS),
];
const LIMITS: [Definition; 2] = [
    gauge("summary_cpu_limit_cpus", "The quota, in CPUs.", cpu::LIMIT),
    gauge("summary_memory_limit_bytes", "The hard memory limit.", memory::LIMIT),
];

pub struct Totals {
    counters: Declared,
    limits: Declared,
    block_io: TotalBytes,
    io: [(Family, Operation, Measure); 2],
    peaks: PeakFamilies,
    gpu: GpuTotals,
    histories: PerWorkload<History>,
}

#[derive(Default)]
struct History {
    /// The counters, and then the I/O.
    counts: [Count; COUNTERS.len() + 2],
    limits: [Option<f64>; LIMITS.len()],
    peaks: Peaks,
    gpu: GpuHistory,
}

/// It keeps its value when its file is gone, as a container's are at its last sample.
#[derive(Clone, Copy, Default)]
struct Count {
    start: Option<f64>,
    latest: Option<f64>,
}

impl Count {
    fn update(&mut self, value: Option<f64>, from_first_sample: bool) -> Option<f64> {
        self.start = self.start.or(if from_first_sample { value } else { Some(0.0) });
        self.latest = value.or(self.latest);
        Some((self.latest? - self.start?).max(0.0))
    }
}

impl Totals {
    pub fn new(setup: &mut Setup) -> Result<Totals> {
        let mut io = |name, help, operation, of_tree| -> Result<_> {
            Ok((setup.counter(name, help)?, operation, setup.measure(of_tree)?))
        };
        Ok(Totals {
            io: [
                io(
                    "summary_io_read_bytes_total",
                    "Bytes read from storage.",
                    Operation::Read,
                    &process_tree::READ_BYTES,
                )?,
                io(
                    "summary_io_written_bytes_total",
                    "Bytes written to storage.",
                    Operation::Write,
                    &process_tree::WRITTEN_BYTES,
                )?,
            ],
            counters: declare(setup, &COUNTERS)?,
            limits: declare(setup, &LIMITS)?,
            block_io: TotalBytes::new(setup)?,
            peaks: PeakFamilies::new(setup)?,
            gpu: GpuTotals::new(setup)?,
            histories: PerWorkload::default(),
        })
    }

    pub fn report(&mut self, snapshot: &Snapshot, output: &mut Output) {
        self.gpu.start_reading_when_due(snapshot);
        snapshot.workloads().for_each(|workload| self.report_one(workload, output));
    }

    fn report_one(&mut self, workload: Workload<'_>, output: &mut Output) {
        let History { counts, limits, peaks, gpu } =
            self.histories.entry(workload, History::default);
        // What a cgroup used before it was watched is no part of its summary.
        let is_older = workload.watch() == Some(Watch::Existing);
        let counters =
            self.counters.iter().map(|(family, measure)| (*family, workload.get(measure)));
        // The processes' own count comes first. A cgroup's misses writes still in the page cache,
        // and on v1 may count nothing at all.
        let io = self.io.iter().map(|(family, operation, of_tree)| {
            (*family, workload.get(of_tree).or_else(|| self.block_io.of(workload, *operation)))
        });
        for ((family, value), count) in counters.chain(io).zip(counts) {
            output.set(family, workload.labels(), count.update(value, is_older));
        }
        for ((family, measure), limit) in self.limits.iter().zip(limits) {
            let value = workload.value(measure);
            *limit = if matches!(value, Value::Absent | Value::Failed) {
                *limit
            } else {
                value.present()
            };
            output.set(*family, workload.labels(), *limit);
        }
        self.peaks.report(workload, peaks, is_older, output);
        self.gpu.report(workload, gpu, output);
    }
}
