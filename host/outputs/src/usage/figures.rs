//! One workload's figures, as the `summary` plugin gives them.

use std::collections::{BTreeMap, HashMap};

use gaugelet_model::metrics::MetricSet;
use gaugelet_model::snapshot::WorkloadId;

const FAMILY_PREFIX: &str = "summary_now_";
const TIME_FAMILY: &str = "summary_time_seconds";

pub const MEMORY: &str = "memory_bytes";
pub const MEMORY_LIMIT: &str = "memory_limit_bytes";
pub const MEMORY_PEAK: &str = "memory_peak_bytes";
pub const LIMIT_REACHED: &str = "memory_limit_reached";
pub const LIMIT_OOMS: &str = "memory_limit_ooms";
pub const MACHINE_MEMORY: &str = "machine_memory_bytes";
pub const CPU_LIMIT: &str = "cpu_limit_cpus";
pub const OOM_KILLS: &str = "oom_kills";

/// The figures that span the time since the reading before.
pub const RATES: [&str; 10] = [
    "cpus",
    "throttled_ratio",
    "pressure_ratio",
    "cpu_pressure_ratio",
    "memory_pressure_ratio",
    "io_pressure_ratio",
    "read_bytes_per_second",
    "written_bytes_per_second",
    "received_bytes_per_second",
    "sent_bytes_per_second",
];
const LEVELS: [&str; 10] = [
    MEMORY,
    MEMORY_LIMIT,
    MEMORY_PEAK,
    LIMIT_REACHED,
    LIMIT_OOMS,
    MACHINE_MEMORY,
    CPU_LIMIT,
    OOM_KILLS,
    "gpus",
    "gpu_memory_bytes",
];

/// In the order of `names`. NaN marks a missing figure, at half the size of an `Option`.
#[derive(Clone, Copy)]
pub struct Figures([f64; RATES.len() + LEVELS.len()]);

impl Default for Figures {
    fn default() -> Figures {
        Figures([f64::NAN; _])
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    RATES.iter().chain(&LEVELS).copied()
}

fn index_of(name: &str) -> Option<usize> {
    names().position(|known| known == name)
}

/// When the readings behind `set` were taken. In a replay, that is not now.
pub fn time_of(set: &MetricSet) -> Option<f64> {
    let samples = set.families.iter().find(|samples| samples.family.name == TIME_FAMILY)?;
    Some(samples.get(0)?.1[0])
}

impl Figures {
    pub fn by_workload(set: &MetricSet) -> HashMap<WorkloadId, Figures> {
        let mut all = HashMap::<WorkloadId, Figures>::new();
        for samples in &set.families {
            let name = samples.family.name.strip_prefix(FAMILY_PREFIX);
            let Some(index) = name.and_then(index_of) else { continue };
            for (labels, values) in samples.iter() {
                if let Some(id) = labels.pairs().next().and_then(|(_, id)| id.parse().ok()) {
                    all.entry(id).or_default().0[index] = values[0];
                }
            }
        }
        all
    }

    pub fn get(&self, name: &str) -> Option<f64> {
        Some(self.0[index_of(name)?]).filter(|value| !value.is_nan())
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|value| value.is_nan())
    }

    /// Only the figures whose names `keeps` accepts.
    pub fn only(mut self, keeps: impl Fn(&str) -> bool) -> Figures {
        for (name, value) in names().zip(&mut self.0) {
            if !keeps(name) {
                *value = f64::NAN;
            }
        }
        self
    }

    pub fn to_map(self) -> BTreeMap<String, f64> {
        let known = names().zip(self.0).filter(|(_, value)| value.is_finite());
        known.map(|(name, value)| (name.to_owned(), value)).collect()
    }
}
