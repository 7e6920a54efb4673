//! What each workload uses at the moment. Rates span the time since the last collection.

use std::time::Duration;

use gaugelet_sdk::block_io::{self, Operation, TotalBytes};
use gaugelet_sdk::families::{Declared, Definition, declare, gauge};
use gaugelet_sdk::network::INTERFACES;
use gaugelet_sdk::{
    Family, Labels, Measure, Output, PerWorkload, Rate, Reading, Result, Setup, Snapshot, Workload,
    cpu, memory,
};

/// Loopback, and the host's ends of links to containers, which would count their traffic again.
const INNER_LINKS: [&str; 9] =
    ["lo", "veth", "docker", "br-", "nerdctl", "podman", "cni", "cali", "lxc"];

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
    ("summary_now_received_bytes_per_second", "Traffic into its own network namespace."),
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
    traffic: [Reading<f64>; 2],
    known: PerWorkload<Known>,
}

struct Known {
    labels: Labels,
    rates: [Rate; RATES.len()],
    periods: [Rate; 2],
}

impl Now {
    pub fn new(setup: &mut Setup) -> Result<Now> {
        let mut of_gpu = |name, help, key, unit| -> Result<_> {
            Ok((setup.gauge(name, help)?, setup.reading("gpu:processes", key)?, unit))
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
            traffic: [
                setup.reading(INTERFACES, "rx_bytes")?,
                setup.reading(INTERFACES, "tx_bytes")?,
            ],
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
        let Known { labels, rates, periods } = self.known.entry(workload, || Known {
            labels: Labels::new([("workload", workload.id().to_string())]),
            rates: Default::default(),
            periods: Default::default(),
        });
        for (family, measure) in &self.levels {
            output.set(*family, labels, workload.get(measure));
        }
        let is_outward = |link: &str| !INNER_LINKS.iter().any(|inner| link.starts_with(inner));
        let counters = [
            workload.get(&self.cpu),
            self.io.of(workload, Operation::Read).filter(|_| counts_io),
            self.io.of(workload, Operation::Write).filter(|_| counts_io),
            sum_rows(workload, &self.traffic[0], is_outward),
            sum_rows(workload, &self.traffic[1], is_outward),
        ];
        for ((family, rate), counter) in self.rates.iter().zip(rates).zip(counters) {
            output.set(*family, labels, rate.update(time, counter));
        }
        let [throttled, all] =
            [0, 1].map(|index| periods[index].update(time, workload.get(&self.periods[index])));
        let ratio = throttled.zip(all).map(|(some, all)| if all > 0.0 { some / all } else { 0.0 });
        output.set(self.throttled, labels, workload.get(&self.quota).and(ratio));
        for (family, reading, unit) in &self.gpu {
            output.set(
                *family,
                labels,
                sum_rows(workload, reading, |_| true).map(|sum| sum / unit),
            );
        }
    }
}

/// Unknown with no rows at all, or if any that counts is unknown.
fn sum_rows(
    workload: Workload<'_>,
    reading: &Reading<f64>,
    counts: impl Fn(&str) -> bool,
) -> Option<f64> {
    let mut rows = workload.rows(reading).peekable();
    rows.peek()?;
    rows.filter(|row| counts(row.key())).try_fold(0.0, |sum, row| Some(sum + row.get(reading)?))
}
