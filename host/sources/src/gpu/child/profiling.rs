//! The figures of NVML's GPU Performance Monitoring (GPM), each a difference of two samples.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::gpm::gpm_metrics_get;
use nvml_wrapper::{Device, GpmSample};

use super::readings::Readings;
use crate::gpu::protocol::{Fields, Instance};

const METRICS: [(&str, GpmMetricId); 12] = [
    ("gpm_graphics_percent", GpmMetricId::GraphicsUtil),
    ("gpm_sm_percent", GpmMetricId::SmUtil),
    ("gpm_sm_occupancy_percent", GpmMetricId::SmOccupancy),
    ("gpm_tensor_percent", GpmMetricId::AnyTensorUtil),
    ("gpm_fp16_percent", GpmMetricId::Fp16Util),
    ("gpm_fp32_percent", GpmMetricId::Fp32Util),
    ("gpm_fp64_percent", GpmMetricId::Fp64Util),
    ("gpm_dram_percent", GpmMetricId::DramBwUtil),
    ("gpm_pcie_tx_mib_per_second", GpmMetricId::PcieTxPerSec),
    ("gpm_pcie_rx_mib_per_second", GpmMetricId::PcieRxPerSec),
    ("gpm_nvlink_tx_mib_per_second", GpmMetricId::NvlinkTotalTxPerSec),
    ("gpm_nvlink_rx_mib_per_second", GpmMetricId::NvlinkTotalRxPerSec),
];
/// NVML needs more than 100 ms between two samples.
const MIN_INTERVAL: Duration = Duration::from_millis(120);

pub fn keys() -> [&'static str; METRICS.len()] {
    METRICS.map(|(key, _)| key)
}

#[derive(Default)]
pub struct Profiler {
    /// The last sample of each card or MIG device, by its UUID.
    earlier: HashMap<String, GpmSample<'static>>,
    last_taken: Option<Instant>,
}

impl Profiler {
    /// Adds the figures to each MIG instance, or to the card if it has no instances. A device with no earlier sample
    /// is sampled twice, so that a new child leaves no gap in the series.
    pub fn read(
        &mut self,
        device: &Device<'static>,
        uuid: &str,
        readings: &mut Readings<'_>,
        instances: &mut [Instance],
    ) {
        let support = device.gpm_support();
        readings.record_if_denied("profiling", &support);
        if !support.unwrap_or(false) {
            return;
        }
        let mut targets: Vec<_> = instances
            .iter()
            .filter_map(|instance| Some((instance.uuid.clone(), Some(instance.gpu_instance()?))))
            .collect();
        if instances.is_empty() {
            targets.push((uuid.to_owned(), None));
        }
        let mut take_sample = |gpu_instance: Option<u32>| {
            let sample = match gpu_instance {
                Some(id) => device.gpm_mig_sample(id),
                None => device.gpm_sample(),
            };
            readings.record_if_denied("profiling", &sample);
            readings.check(&[], sample)
        };

        let mut earlier = std::mem::take(&mut self.earlier);
        for (uuid, gpu_instance) in &targets {
            if !earlier.contains_key(uuid)
                && let Some(sample) = take_sample(*gpu_instance)
            {
                earlier.insert(uuid.clone(), sample);
                self.last_taken = Some(Instant::now());
            }
        }
        if let Some(last_taken) = self.last_taken
            && !earlier.is_empty()
        {
            thread::sleep(MIN_INTERVAL.saturating_sub(last_taken.elapsed()));
        }
        let mut figures = HashMap::new();
        for (uuid, gpu_instance) in targets {
            let Some(first) = earlier.remove(&uuid) else { continue };
            let Some(second) = take_sample(gpu_instance) else { continue };
            figures.insert(uuid.clone(), figures_between(&first, &second));
            self.earlier.insert(uuid, second);
        }
        self.last_taken = Some(Instant::now());

        readings.fields.extend(figures.remove(uuid).unwrap_or_default());
        for instance in instances {
            instance.fields.extend(figures.remove(&instance.uuid).unwrap_or_default());
        }
    }
}

/// Leaves out figures that are not finite, because NVML can return NaN from a call that succeeds.
fn figures_between(first: &GpmSample<'static>, second: &GpmSample<'static>) -> Fields {
    let results = gpm_metrics_get(first.nvml(), first, second, &METRICS.map(|(_, id)| id));
    let mut figures = Fields::new();
    for (key, result) in keys().into_iter().zip(results.unwrap_or_default()) {
        if let Ok(metric) = result
            && metric.value.is_finite()
        {
            figures.insert(key.to_owned(), metric.value.into());
        }
    }
    figures
}
