//! What each workload uses at the moment. Rates span the time since the last collection.
//! An ended workload has its limits and its peak, and with a final reading its last rates.

use std::time::Duration;

use gaugelet_sdk::families::{Declared, Definition, declare, gauge};
use gaugelet_sdk::{
    Family, Labels, Measure, Output, PerWorkload, Quantity, Rate, Reading, Result, Setup, Snapshot,
    Value, Workload, block_io, cpu, machine, memory,
};

use crate::gpu::{PROCESSES, sum_rows};
use crate::pressure::{Pressure, PressureRates};
use crate::processes::Processes;
use crate::storage::Storage;
use crate::traffic::Traffic;

/// Memory is charged in pieces of up to a huge page, so a peak can stop this far short of the limit.
const LARGEST_CHARGE_BYTES: f64 = 2.0 * 1024.0 * 1024.0;
const LIMIT_REACHED: Quantity =
    Quantity::computed(&[memory::PEAK, memory::LIMIT], |values| match *values {
        [Value::Present(peak), Value::Present(limit)] => {
            Value::Present(f64::from(peak + LARGEST_CHARGE_BYTES >= limit))
        }
        _ => Value::Absent,
    });

/// These say something of an ended workload too.
const LEVELS: [Definition; 7] = [
    gauge("summary_now_cpu_limit_cpus", "The quota, in CPUs.", cpu::LIMIT),
    gauge("summary_now_memory_limit_bytes", "The hard memory limit.", memory::LIMIT),
    gauge("summary_now_memory_peak_bytes", "The kernel's peak, with page cache.", memory::PEAK),
    gauge("summary_now_memory_limit_reached", "1 if that peak is at the limit.", LIMIT_REACHED),
    gauge(
        "summary_now_memory_limit_ooms",
        "Times that memory ran out at its limit or at one beneath it.",
        Quantity::raw("cgroup2:memory.events", "oom"),
    ),
    gauge("summary_now_oom_kills", "Processes killed for want of memory.", memory::OOM_KILLS),
    gauge("summary_now_machine_memory_bytes", "The machine's RAM.", machine::MEMORY.for_root()),
];
const RATES: [(&str, &str); 5] = [
    ("summary_now_cpus", "CPUs in use."),
    ("summary_now_read_bytes_per_second", "Reading from storage."),
    ("summary_now_written_bytes_per_second", "Writing to storage."),
    ("summary_now_received_bytes_per_second", "Traffic into its network namespace or cgroup."),
    ("summary_now_sent_bytes_per_second", "Traffic out of it."),
];

pub struct Now {
    time: Family,
    levels: Declared,
    working_set: (Family, Measure),
    rates: Vec<Family>,
    throttled: Family,
    /// Each with the column of `gpu:processes` that it sums, and that column's unit.
    gpu: [(Family, Reading<f64>, f64); 2],
    cpu: Measure,
    quota: Measure,
    /// The throttled ones, and all.
    periods: [Measure; 2],
    storage: Storage,
    received: Traffic,
    sent: Traffic,
    pressure: Pressure,
    processes: Option<Processes>,
    known: PerWorkload<Known>,
    /// Of the last collection, on the monotonic clock.
    last_time: Option<Duration>,
}

struct Known {
    labels: Labels,
    rates: [Rate; RATES.len()],
    periods: [Rate; 2],
    pressure: PressureRates,
}

impl Known {
    fn new(workload: Workload<'_>) -> Known {
        Known {
            labels: Labels::new([("workload", workload.id().to_string())]),
            rates: Default::default(),
            periods: Default::default(),
            pressure: PressureRates::default(),
        }
    }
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
            time: setup
                .gauge("summary_time_seconds", "When the machine was read, in Unix time.")?,
            levels: declare(setup, &LEVELS)?,
            working_set: (
                setup.gauge("summary_now_memory_bytes", "The working set.")?,
                setup.measure(&memory::WORKING_SET)?,
            ),
            rates: RATES
                .iter()
                .map(|(name, help)| setup.gauge(name, help))
                .collect::<Result<_>>()?,
            throttled: setup
                .gauge("summary_now_throttled_ratio", "Share of quota periods throttled.")?,
            cpu: setup.measure(&cpu::SECONDS)?,
            quota: setup.measure(&cpu::QUOTA_MICROS)?,
            periods: [setup.measure(&cpu::THROTTLED_PERIODS)?, setup.measure(&cpu::PERIODS)?],
            storage: Storage::new(setup)?,
            received: Traffic::new(setup, "rx_bytes")?,
            sent: Traffic::new(setup, "tx_bytes")?,
            pressure: Pressure::new(setup)?,
            processes: lists_processes.then(|| Processes::new(setup)).transpose()?,
            known: PerWorkload::default(),
            last_time: None,
        };
        cpu::skip_redundant(setup);
        block_io::skip_redundant(setup);
        Ok(now)
    }

    pub fn report(&mut self, snapshot: &Snapshot, output: &mut Output) {
        let no_labels: [(&str, &str); 0] = [];
        output.set(self.time, &Labels::new(no_labels), snapshot.unix_time().as_secs_f64());
        for workload in snapshot.workloads() {
            self.report_levels(workload, output);
            self.count_from_start(workload, snapshot);
            self.report_rates(workload, snapshot.monotonic_time(), output);
        }
        for workload in snapshot.ended() {
            self.report_levels(workload, output);
            // A reading that is not final is the last collection's again, and would give rates of zero.
            if let Some(ended) = on_monotonic_clock(snapshot, workload.ended_at())
                && workload.is_final()
            {
                self.count_from_start(workload, snapshot);
                self.report_rates(workload, ended, output);
            }
        }
        self.last_time = Some(snapshot.monotonic_time());
        let Some(processes) = &self.processes else { return };
        let names = processes.names(snapshot);
        for workload in snapshot.workloads() {
            let labels = &self.known.entry(workload, || Known::new(workload)).labels;
            processes.report(workload, labels, output);
            processes.report_on_gpus(workload, labels, &names, output);
        }
    }

    fn report_levels(&mut self, workload: Workload<'_>, output: &mut Output) {
        let labels = &self.known.entry(workload, || Known::new(workload)).labels;
        for (family, measure) in &self.levels {
            output.set(*family, labels, workload.get(measure));
        }
        if workload.ended_at().is_some() {
            return;
        }
        let (family, measure) = &self.working_set;
        output.set(*family, labels, workload.get(measure));
        for (family, reading, unit) in &self.gpu {
            output.set(*family, labels, sum_rows(workload, reading).map(|sum| sum / unit));
        }
    }

    /// Gives a workload that began since the last collection its average CPU since its start.
    fn count_from_start(&mut self, workload: Workload<'_>, snapshot: &Snapshot) {
        let started = on_monotonic_clock(snapshot, workload.started_at());
        if let Some(started) = started.filter(|_| workload.is_new())
            && (workload.ended_at().is_some() || self.last_time.is_some_and(|last| started >= last))
        {
            let [cpu, ..] = &mut self.known.entry(workload, || Known::new(workload)).rates;
            cpu.update(started, Some(0.0));
        }
    }

    fn report_rates(&mut self, workload: Workload<'_>, time: Duration, output: &mut Output) {
        let Known { labels, rates, periods, pressure } =
            self.known.entry(workload, || Known::new(workload));
        self.pressure.report(workload, labels, pressure, time, output);
        // A network namespace goes with its last process, so its counters may have no final reading.
        let is_live = workload.ended_at().is_none();
        let [read, written] = self.storage.bytes(workload);
        let counters = [
            workload.get(&self.cpu),
            read,
            written,
            self.received.bytes(workload).filter(|_| is_live),
            self.sent.bytes(workload).filter(|_| is_live),
        ];
        for ((family, rate), counter) in self.rates.iter().zip(rates).zip(counters) {
            output.set(*family, labels, rate.update(time, counter));
        }
        let [throttled, all] =
            [0, 1].map(|index| periods[index].update(time, workload.get(&self.periods[index])));
        let ratio = throttled.zip(all).map(|(some, all)| if all > 0.0 { some / all } else { 0.0 });
        output.set(self.throttled, labels, workload.get(&self.quota).and(ratio));
    }
}

fn on_monotonic_clock(snapshot: &Snapshot, unix_time: Option<Duration>) -> Option<Duration> {
    snapshot.monotonic_time().checked_sub(snapshot.unix_time().checked_sub(unix_time?)?)
}
