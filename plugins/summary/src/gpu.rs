//! What each workload has used of the GPUs in all.

use std::time::Duration;

use gaugelet_sdk::{Family, Output, Reading, Result, Setup, Snapshot, Workload};

pub const PROCESSES: &str = "gpu:processes";
const USAGE: &str = "gpu:usage";
/// Starting NVML can take seconds. No job should wait for it, and a very short one should not start it.
const START_DELAY: Duration = Duration::from_millis(100);

pub struct GpuTotals {
    counters: [Counter; 3],
    peak_family: Family,
    memory: Reading<f64>,
    first_collection: Option<Duration>,
}

struct Counter {
    family: Family,
    reading: Reading<f64>,
    /// How many of the reading's units make one of the family's.
    divisor: f64,
}

/// It keeps its values when the rows are gone, as a container's are at its last sample.
#[derive(Default)]
pub struct GpuHistory {
    counts: [Option<f64>; 3],
    peak: Option<f64>,
}

impl GpuTotals {
    pub fn new(setup: &mut Setup) -> Result<GpuTotals> {
        setup.defer(PROCESSES);
        setup.defer(USAGE);
        let mut counter = |name, help, key, divisor| -> Result<_> {
            let family = setup.counter(name, help)?;
            Ok(Counter { family, reading: setup.reading(USAGE, key)?, divisor })
        };
        Ok(GpuTotals {
            counters: [
                counter("summary_gpu_busy_seconds_total", "GPU time used.", "busy_seconds", 1.0)?,
                counter("summary_gpu_held_seconds_total", "GPU time held.", "held_seconds", 1.0)?,
                counter(
                    "summary_gpu_energy_joules_total",
                    "GPU energy.",
                    "energy_millijoules",
                    1e3,
                )?,
            ],
            peak_family: setup
                .gauge("summary_gpu_memory_peak_bytes", "Peak GPU memory, over all cards.")?,
            memory: setup.reading(PROCESSES, "memory_bytes")?,
            first_collection: None,
        })
    }

    pub fn start_reading_when_due(&mut self, snapshot: &Snapshot) {
        let now = snapshot.monotonic_time();
        let is_job = snapshot.workloads().all(|workload| workload.watch().is_some());
        let age = now.saturating_sub(*self.first_collection.get_or_insert(now));
        if !is_job || age >= START_DELAY {
            snapshot.start_reading(&self.memory);
            snapshot.start_reading(&self.counters[0].reading);
        }
    }

    pub fn report(&self, workload: Workload<'_>, history: &mut GpuHistory, output: &mut Output) {
        for (counter, count) in self.counters.iter().zip(&mut history.counts) {
            let sum = sum_rows(workload, &counter.reading).map(|sum| sum / counter.divisor);
            *count = sum.or(*count);
            output.set(counter.family, workload.labels(), *count);
        }
        let memory = sum_rows(workload, &self.memory);
        // A process that began and ended between two samples has a row with no memory.
        if memory > history.peak.or(Some(0.0)) {
            history.peak = memory;
        }
        output.set(self.peak_family, workload.labels(), history.peak);
    }
}

/// Unknown with no rows at all, or if any row is unknown.
pub fn sum_rows(workload: Workload<'_>, reading: &Reading<f64>) -> Option<f64> {
    let mut rows = workload.rows(reading).peekable();
    rows.peek()?;
    rows.try_fold(0.0, |sum, row| Some(sum + row.get(reading)?))
}
