//! What each workload uses at the moment. Rates span the time since the last collection.

use std::time::Duration;

use gaugelet_sdk::block_io::{self, Operation, TotalBytes};
use gaugelet_sdk::families::{Declared, Definition, declare, gauge};
use gaugelet_sdk::{
    Family, Labels, Measure, Output, PerWorkload, Rate, Reading, Result, Setup, Snapshot, Workload,
    cpu, memory,
};

use crate::gpu::{PROCESSES, sum_rows};
use crate::pressure::{Pressure, PressureRates};
use crate::processes::Processes;
use crate::traffic::Traffic;

const LEVELS: [Definition; 4] = [
    gauge("summary_now_cpu_limit_cpus", "The quota, in CPUs.", cpu::LIMIT),
    gauge("summary_now_memory_bytes", "The working set.", memory::WORKING_SET),
    gauge("summary_now_memory_limit_bytes", "The hard memory limit.", memory::LIMIT),
    gauge("summary_now_oom_kills", "Processes killed for want of memory.", memory::OOM_KILLS),
];
const RATES: [(&str, &str); 5] = [
    ("summary_now_cpus", "CPUs in use."),
    ("summary_now_read_bytes_per_second", "Reading from storage."),
    ("summary_now_written_bytes_per_second", "Writing to storage."),
    ("summary_now_received_bytes_per_second", "Traffic into its network namespace or cgroup."),
    ("summary_now_sent_bytes_per_second", "Traffic out of it."),
];

pub struct Now {
    levels: Declared,
    rates: Vec<Family>,
    throttled: Family,
    /// Each with the column of `gpu:processes` that it sums, and that column's unit.
    gpu: [(Family, Reading<f64>, f64); 2],
    cpu: Measure,
    quota: Measure,
    /// The throttled ones, and all.
    periods: [Measure; 2],
    io: TotalBytes,
    received: Traffic,
    sent: Traffic,
    pressure: Pressure,
    processes: Option<Processes>,
    known: PerWorkload<Known>,
}

struct Known {
    labels: Labels,
    rates: [Rate; RATES.len()],
    periods: [Rate; 2],
    pressure: PressureRates,
}

impl Now {
    pub fn new(setup: &mut Setup, lists_processes: bool) -> Result<Now> {
        let mut of_gpu = |name, help, key, unit| -> Result<_> {
            Ok((setup.gauge(name, help)?, setup.reading(PROCESSES, key)?, unit))
        };
        let now = Now {
            gpu: [
                of_gpu("summary_now_gpus", "GPUs in use.", "utilization_percent", 100.0)?,
                of_gpu("summary_now_gpu_memory_bytes", "GPU memory held.", "memory_bytes", 1.0)?,
            ],
            levels: declare(setup, &LEVELS)?,
            rates: RATES
                .iter()
                .map(|(name, help)| setup.gauge(name, help))
                .collect::<Result<_>>()?,
            throttled: setup
                .gauge("summary_now_throttled_ratio", "Share of quota periods throttled.")?,
            cpu: setup.measure(&cpu::SECONDS)?,
            quota: setup.measure(&cpu::QUOTA_MICROS)?,
            periods: [setup.measure(&cpu::THROTTLED_PERIODS)?, setup.measure(&cpu::PERIODS)?],
            io: TotalBytes::new(setup)?,
            received: Traffic::new(setup, "rx_bytes")?,
            sent: Traffic::new(setup, "tx_bytes")?,
            pressure: Pressure::new(setup)?,
            processes: lists_processes.then(|| Processes::new(setup)).transpose()?,
            known: PerWorkload::default(),
        };
        cpu::skip_redundant(setup);
        block_io::skip_redundant(setup);
        Ok(now)
    }

    pub fn report(&mut self, snapshot: &Snapshot, output: &mut Output) {
        // On v1 a kernel may count no cgroup's I/O at all, and then its zeros are no readings.
        let has_io = |workload| {
            [Operation::Read, Operation::Write]
                .iter()
                .any(|kind| self.io.of(workload, *kind) > Some(0.0))
        };
        let counts_io = snapshot.workloads().any(has_io);
        for workload in snapshot.workloads() {
            self.report_one(workload, snapshot.monotonic_time(), counts_io, output);
        }
    }

    fn report_one(
        &mut self,
        workload: Workload<'_>,
        time: Duration,
        counts_io: bool,
        output: &mut Output,
    ) {
        let Known { labels, rates, periods, pressure } = self.known.entry(workload, || Known {
            labels: Labels::new([("workload", workload.id().to_string())]),
            rates: Default::default(),
            periods: Default::default(),
            pressure: PressureRates::default(),
        });
        for (family, measure) in &self.levels {
            output.set(*family, labels, workload.get(measure));
        }
        self.pressure.report(workload, labels, pressure, time, output);
        if let Some(processes) = &self.processes {
            processes.report(workload, labels, output);
        }
        let counters = [
            workload.get(&self.cpu),
            self.io.of(workload, Operation::Read).filter(|_| counts_io),
            self.io.of(workload, Operation::Write).filter(|_| counts_io),
            self.received.bytes(workload),
            self.sent.bytes(workload),
        ];
        for ((family, rate), counter) in self.rates.iter().zip(rates).zip(counters) {
            output.set(*family, labels, rate.update(time, counter));
        }
        let [throttled, all] =
            [0, 1].map(|index| periods[index].update(time, workload.get(&self.periods[index])));
        let ratio = throttled.zip(all).map(|(some, all)| if all > 0.0 { some / all } else { 0.0 });
        output.set(self.throttled, labels, workload.get(&self.quota).and(ratio));
        for (family, reading, unit) in &self.gpu {
            output.set(*family, labels, sum_rows(workload, reading).map(|sum| sum / unit));
        }
    }
}
