//! The figures, with their keys.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use self::Figure::*;

/// `report` saves the figures in this order, so a change here costs it its saved state.
#[derive(Clone, Copy, PartialEq)]
pub enum Figure {
    Cpu,
    CpuUser,
    CpuSystem,
    CpuPeriods,
    CpuThrottledPeriods,
    CpuThrottled,
    OomKills,
    IoRead,
    IoWritten,
    CpuLimit,
    MemoryLimit,
    MemoryPeak,
    MemoryPeakWithoutCache,
    GpuBusy,
    GpuHeld,
    GpuEnergy,
    GpuMemoryPeak,
    // Only a report has the rest.
    Received,
    Sent,
    CpuRequest,
    MemoryRequest,
    GpusAllocated,
}

/// One workload's figures. `None` is unknown.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Figures([Option<f64>; GpusAllocated as usize + 1]);

pub struct Definition {
    pub figure: Figure,
    pub key: &'static str,
    pub help: &'static str,
    pub is_counter: bool,
}

const fn counter(figure: Figure, key: &'static str, help: &'static str) -> Definition {
    Definition { figure, key, help, is_counter: true }
}

const fn gauge(figure: Figure, key: &'static str, help: &'static str) -> Definition {
    Definition { figure, key, help, is_counter: false }
}

/// The figures of `run`'s summary.
#[rustfmt::skip]
pub const SUMMARY: [Definition; 17] = [
    counter(Cpu, "cpu_seconds", "CPU time."),
    counter(CpuUser, "cpu_user_seconds", "CPU time in user mode."),
    counter(CpuSystem, "cpu_system_seconds", "CPU time in the kernel."),
    gauge(CpuLimit, "cpu_limit_cpus", "The quota, in CPUs."),
    counter(CpuPeriods, "cpu_periods", "Quota periods in which it ran."),
    counter(CpuThrottledPeriods, "cpu_throttled_periods", "Quota periods in which it was throttled."),
    counter(CpuThrottled, "cpu_throttled_seconds", "Time throttled, summed over CPUs."),
    gauge(MemoryPeak, "memory_peak_bytes", "Peak memory, page cache included."),
    gauge(MemoryPeakWithoutCache, "memory_peak_without_cache_bytes", "Peak memory without the page cache."),
    gauge(MemoryLimit, "memory_limit_bytes", "The hard memory limit."),
    counter(IoRead, "io_read_bytes", "Bytes read from storage."),
    counter(IoWritten, "io_written_bytes", "Bytes written to storage."),
    counter(OomKills, "oom_kills", "Processes killed for want of memory."),
    counter(GpuBusy, "gpu_busy_seconds", "GPU time used."),
    counter(GpuHeld, "gpu_held_seconds", "GPU time held."),
    gauge(GpuMemoryPeak, "gpu_memory_peak_bytes", "Peak GPU memory, over all cards."),
    counter(GpuEnergy, "gpu_energy_joules", "GPU energy."),
];

impl Figures {
    /// Sets a figure to `value` if that is higher, or if the figure is unknown.
    pub fn raise(&mut self, figure: Figure, value: Option<f64>) {
        self[figure] = higher(self[figure], value);
    }

    /// Adds `value` to a figure, if it is known.
    pub fn add(&mut self, figure: Figure, value: Option<f64>) {
        if let Some(value) = value {
            *self[figure].get_or_insert(0.0) += value;
        }
    }
}

impl Index<Figure> for Figures {
    type Output = Option<f64>;

    fn index(&self, figure: Figure) -> &Option<f64> {
        &self.0[figure as usize]
    }
}

impl IndexMut<Figure> for Figures {
    fn index_mut(&mut self, figure: Figure) -> &mut Option<f64> {
        &mut self.0[figure as usize]
    }
}

/// The higher of two figures, or the one that is known.
pub fn higher(one: Option<f64>, other: Option<f64>) -> Option<f64> {
    if other > one { other } else { one }
}
