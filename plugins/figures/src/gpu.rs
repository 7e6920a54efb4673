//! What each workload has used of the GPUs in all.

use gaugelet_sdk::{Reading, Result, Setup, Snapshot, Workload};

use crate::figure::{Figure, Figures};

pub const PROCESSES: &str = "gpu:processes";
pub const USAGE: &str = "gpu:usage";

/// Each with its column of `gpu:usage`, and how many of that column's units make one of the figure's.
const COUNTERS: [(Figure, &str, f64); 3] = [
    (Figure::GpuBusy, "busy_seconds", 1.0),
    (Figure::GpuHeld, "held_seconds", 1.0),
    (Figure::GpuEnergy, "energy_millijoules", 1e3),
];
/// A total that has been saved as text and read back may differ by this share.
const ROUNDING: f64 = 1e-9;

pub struct GpuMeter {
    counters: Vec<Reading<f64>>,
    memory: Reading<f64>,
}

/// What each counter had reached before it last began anew, as it does with the daemon or the driver.
pub(crate) type Carried = [f64; COUNTERS.len()];

impl GpuMeter {
    pub(crate) fn new(setup: &mut Setup) -> Result<GpuMeter> {
        let counters = COUNTERS.iter().map(|(_, key, _)| setup.reading(USAGE, key));
        Ok(GpuMeter {
            counters: counters.collect::<Result<_>>()?,
            memory: setup.reading(PROCESSES, "memory_bytes")?,
        })
    }

    /// For a plugin that has deferred [`PROCESSES`] and [`USAGE`].
    pub fn start_reading(&self, snapshot: &Snapshot) {
        snapshot.start_reading(&self.memory);
        snapshot.start_reading(&self.counters[0]);
    }

    /// The memory that a workload's processes hold now, over all cards.
    pub fn memory(&self, workload: Workload<'_>) -> Option<f64> {
        // A process that began and ended between two samples has a row with no memory.
        sum_rows(workload, &self.memory).filter(|bytes| *bytes > 0.0)
    }

    pub(crate) fn update(
        &self,
        workload: Workload<'_>,
        carried: &mut Carried,
        figures: &mut Figures,
    ) {
        for (index, (figure, _, unit)) in COUNTERS.into_iter().enumerate() {
            let Some(count) = sum_rows(workload, &self.counters[index]) else { continue };
            let count = count / unit;
            let total = figures[figure].unwrap_or(0.0);
            if carried[index] + count < total * (1.0 - ROUNDING) {
                carried[index] = total;
            }
            figures[figure] = Some(carried[index] + count);
        }
        figures.raise(Figure::GpuMemoryPeak, self.memory(workload));
    }
}

/// Unknown with no rows at all, or if any row is unknown.
pub fn sum_rows(workload: Workload<'_>, reading: &Reading<f64>) -> Option<f64> {
    let mut rows = workload.rows(reading).peekable();
    rows.peek()?;
    rows.try_fold(0.0, |sum, row| Some(sum + row.get(reading)?))
}
