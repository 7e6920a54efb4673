//! A card's `gpm` has its figures by metric id, and under `instance_N` those of each GPU instance.
//! One that is not a number comes out as NaN.

use std::ptr::without_provenance_mut;
use std::sync::Mutex;

use nvml_wrapper_sys::bindings::*;
use serde_json::Value;

use crate::scenario::{self, INVALID_ARGUMENT, NOT_SUPPORTED, Outcome, field, now_micros};
use crate::{check_version, put};

/// The header asks for more than this between two samples.
const MIN_GAP_MICROS: u64 = 100_000;

#[derive(Clone, Default)]
struct Sample {
    micros: u64,
    figures: Value,
}

static SAMPLES: Mutex<Vec<Sample>> = Mutex::new(Vec::new());

fn take(sample: nvmlGpmSample_t, figures: Value) -> Outcome {
    put(&mut SAMPLES.lock().unwrap()[sample.addr() - 1], Sample { micros: now_micros(), figures })
}

export! {
    fn nvmlGpmQueryDeviceSupport(device: nvmlDevice_t, out: &mut nvmlGpmSupport_t) {
        check_version(out.version, NVML_GPM_SUPPORT_VERSION)?;
        put(&mut out.isSupportedDevice, (!scenario::card(device)?["gpm"].is_null()).into())
    }
    fn nvmlGpmSampleAlloc(out: &mut nvmlGpmSample_t) {
        let mut samples = SAMPLES.lock().unwrap();
        samples.push(Sample::default());
        put(out, without_provenance_mut(samples.len()))
    }
    fn nvmlGpmSampleFree(sample: nvmlGpmSample_t) { put(&mut SAMPLES.lock().unwrap()[sample.addr() - 1], Sample::default()) }
    fn nvmlGpmSampleGet(device: nvmlDevice_t, sample: nvmlGpmSample_t) { take(sample, field(device, "/gpm")?) }
    fn nvmlGpmMigSampleGet(device: nvmlDevice_t, instance: u32, sample: nvmlGpmSample_t) {
        field(device, "/gpm")?;
        take(sample, field(device, &format!("/gpm/instance_{instance}"))?)
    }
    fn nvmlGpmMetricsGet(request: &mut nvmlGpmMetricsGet_t) {
        check_version(request.version, NVML_GPM_METRICS_GET_VERSION)?;
        let [first, second] = [request.sample1, request.sample2].map(|sample| SAMPLES.lock().unwrap()[sample.addr() - 1].clone());
        if first.figures.is_null() || second.figures.is_null() {
            return Err(INVALID_ARGUMENT);
        }
        let is_too_soon = second.micros <= first.micros + MIN_GAP_MICROS;
        for metric in &mut request.metrics[..request.numMetrics as usize] {
            let figure = &second.figures[metric.metricId.to_string()];
            metric.value = figure.as_f64().filter(|_| !is_too_soon).unwrap_or(f64::NAN);
            metric.nvmlReturn = if figure.is_null() { NOT_SUPPORTED } else { nvmlReturn_enum_NVML_SUCCESS };
        }
        Ok(())
    }
}
