//! The driver's samples of each process's use of a card.

use std::collections::BTreeMap;

use gaugelet_model::snapshot::unix_nanos;
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::raw::{self, UseSample};
use crate::gpu::protocol::{Fields, UTILIZATION};

/// The keys of a sample's figures, in order.
const KEYS: [&str; 4] =
    [UTILIZATION, "memory_utilization_percent", "encoder_percent", "decoder_percent"];
pub const MAX_PID: u32 = 1 << 22;
/// How far a sample's time may lie ahead of the host's clock.
const MAX_CLOCK_LEAD_MICROS: u64 = 1_000_000;

/// The figures of each sample, by pid. The driver keeps none for a process that was idle.
pub type Samples = BTreeMap<u32, Vec<[u32; 4]>>;

#[derive(Default)]
pub struct Utilization {
    /// The time of the last sample that has been used, in microseconds since the epoch.
    seen_until: u64,
}

impl Utilization {
    /// Returns the samples since the last call, or `None` if the card keeps none.
    pub fn read(&mut self, device: &Device<'_>) -> Option<Samples> {
        let now = || unix_nanos() / 1000;
        // The clock may have been set back.
        let since = self.seen_until.min(now());
        // Some cards answer only the newer call.
        let older = valid_samples(raw::use_samples(device, since), now());
        let samples = match older {
            Some(samples) if !samples.is_empty() => samples,
            older => valid_samples(raw::newer_use_samples(device, since), now()).or(older)?,
        };
        self.seen_until = samples.iter().map(|sample| sample.micros).fold(since, u64::max);
        let mut by_pid = Samples::new();
        for sample in samples {
            by_pid.entry(sample.pid).or_default().push(sample.percents);
        }
        Some(by_pid)
    }
}

/// Drops the garbage samples that drivers sometimes give. A time in the future would hide all later samples.
fn valid_samples(result: Result<Vec<UseSample>, NvmlError>, now: u64) -> Option<Vec<UseSample>> {
    let mut samples = match result {
        Ok(samples) => samples,
        // Nothing ran since the last call.
        Err(NvmlError::NotFound) => Vec::new(),
        Err(_) => return None,
    };
    samples.retain(|sample| {
        (1..=MAX_PID).contains(&sample.pid)
            && sample.micros <= now + MAX_CLOCK_LEAD_MICROS
            && sample.percents.iter().all(|percent| *percent <= 100)
    });
    Some(samples)
}

/// The mean of a process's samples, which is 0 if there are none.
pub fn mean(samples: &[[u32; 4]]) -> Fields {
    let means = KEYS.into_iter().enumerate().map(|(index, key)| {
        let sum: u32 = samples.iter().map(|percents| percents[index]).sum();
        (key.to_owned(), (f64::from(sum) / samples.len().max(1) as f64).into())
    });
    means.collect()
}
