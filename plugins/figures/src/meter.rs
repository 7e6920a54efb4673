//! Keeping a workload's figures up to date, from one collection to the next.

use gaugelet_sdk::{
    Measure, Quantity, Result, Setup, Value, Watch, Workload, cpu, memory, process_tree,
};
use serde::{Deserialize, Serialize, Serializer};

use crate::figure::{Figure, Figures};
use crate::gpu::{Carried, GpuMeter};
use crate::peaks::{PeakMeter, Peaks};
use crate::storage::Storage;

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

const COUNTERS: [(Figure, Quantity); 7] = [
    (Figure::Cpu, Quantity::first_of(&[cpu::SECONDS, Quantity::sum(&[USER, SYSTEM])])),
    (Figure::CpuUser, USER),
    (Figure::CpuSystem, SYSTEM),
    (Figure::CpuPeriods, cpu::PERIODS),
    (Figure::CpuThrottledPeriods, cpu::THROTTLED_PERIODS),
    (Figure::CpuThrottled, cpu::THROTTLED_SECONDS),
    (Figure::OomKills, memory::OOM_KILLS),
];
const LIMITS: [(Figure, Quantity); 2] =
    [(Figure::CpuLimit, cpu::LIMIT), (Figure::MemoryLimit, memory::LIMIT)];

pub struct Meter {
    counters: Vec<(Figure, Measure)>,
    limits: Vec<(Figure, Measure)>,
    storage: Storage,
    /// Each with the processes' own count.
    io: [(Figure, Measure); 2],
    peaks: PeakMeter,
    pub gpu: Option<GpuMeter>,
}

/// One workload's figures, and what it takes to go on with them. A figure keeps its value when its
/// file is gone, as a container's are at its last sample.
#[derive(Clone, Default, Deserialize)]
pub struct Tally {
    pub figures: Figures,
    peaks: Peaks,
    gpu: Carried,
    /// Where the counters, and then the I/O, began. That is zero except under `run`, which saves nothing.
    #[serde(skip)]
    starts: [Option<f64>; COUNTERS.len() + 2],
}

impl Tally {
    /// Whether the peak memory is only the highest sample, because the kernel kept none.
    pub fn is_peak_sampled(&self) -> bool {
        !self.peaks.has_kernel_peak()
    }
}

/// As an array, which serde reads back too. Names would double the size of a plugin's saved state.
impl Serialize for Tally {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.figures, &self.peaks, &self.gpu).serialize(serializer)
    }
}

impl Meter {
    pub fn new(setup: &mut Setup, reads_gpus: bool) -> Result<Meter> {
        let mut subscribe = |quantities: &[(Figure, Quantity)]| -> Result<Vec<_>> {
            quantities.iter().map(|(figure, what)| Ok((*figure, setup.measure(what)?))).collect()
        };
        Ok(Meter {
            counters: subscribe(&COUNTERS)?,
            limits: subscribe(&LIMITS)?,
            io: [
                (Figure::IoRead, setup.measure(&process_tree::READ_BYTES)?),
                (Figure::IoWritten, setup.measure(&process_tree::WRITTEN_BYTES)?),
            ],
            storage: Storage::new(setup)?,
            peaks: PeakMeter::new(setup)?,
            gpu: reads_gpus.then(|| GpuMeter::new(setup)).transpose()?,
        })
    }

    pub fn update(&self, workload: Workload<'_>, tally: &mut Tally) {
        let figures = &mut tally.figures;
        // What a cgroup used before it was watched is no part of its summary.
        let is_older = workload.watch() == Some(Watch::Existing);
        let counters =
            self.counters.iter().map(|(figure, measure)| (*figure, workload.get(measure)));
        // The processes' own count comes first. A cgroup's misses writes still in the page cache.
        let io = self.io.iter().zip(self.storage.bytes(workload));
        let io = io.map(|((figure, of_tree), own)| (*figure, workload.get(of_tree).or(own)));
        for ((figure, value), start) in counters.chain(io).zip(&mut tally.starts) {
            let Some(value) = value else { continue };
            let start = start.get_or_insert(if is_older { value } else { 0.0 });
            figures[figure] = Some((value - *start).max(0.0));
        }
        for (figure, measure) in &self.limits {
            let value = workload.value(measure);
            if !matches!(value, Value::Absent | Value::Failed) {
                figures[*figure] = value.present();
            }
        }
        self.peaks.update(workload, &mut tally.peaks, is_older, figures);
        if let Some(gpu) = &self.gpu {
            gpu.update(workload, &mut tally.gpu, figures);
        }
    }
}
