//! A stand-in for `libnvidia-ml.so.1`, which acts out the scenario that `NVML_DOUBLE_SCENARIO` names.
//! Its types are bindgen's, from NVIDIA's header.
#![allow(unsafe_code, non_snake_case, reason = "it exports NVML's C functions")]

mod scenario;

use std::ffi::c_char;
use std::ptr::without_provenance_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use nvml_wrapper_sys::bindings::*;
use scenario::{Outcome, card_index, field, handle, misbehave, number};
use serde_json::Value;

/// Exports functions whose bodies give an [`Outcome`].
macro_rules! export {
    ($(fn $name:ident($($parameter:ident: $kind:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($parameter: $kind),*) -> nvmlReturn_t {
            fn body($($parameter: $kind),*) -> Outcome $body
            body($($parameter),*).err().unwrap_or(nvmlReturn_enum_NVML_SUCCESS)
        }
    )*};
}

/// Each event set's card, and how many of that card's XIDs are behind it.
static EVENT_SETS: Mutex<Vec<(usize, usize)>> = Mutex::new(Vec::new());
/// What each GPM sample was taken of.
static GPM_SAMPLES: Mutex<Vec<Value>> = Mutex::new(Vec::new());
static CLOCK: AtomicUsize = AtomicUsize::new(1);

fn put<T>(out: &mut T, value: T) -> Outcome {
    *out = value;
    Ok(())
}

fn put_text(out: *mut c_char, text: &Value) -> Outcome {
    let bytes = [text.as_str().unwrap().as_bytes(), b"\0"].concat();
    // SAFETY: every caller's buffer holds at least 32 bytes, and scenarios keep within each.
    unsafe { out.copy_from(bytes.as_ptr().cast(), bytes.len()) };
    Ok(())
}

/// NVML's two-call protocol: a buffer that is too small is told the size needed.
fn put_list<T>(out: *mut T, count: &mut u32, items: Vec<T>) -> Outcome {
    if (std::mem::replace(count, items.len() as u32) as usize) < items.len() {
        return Err(nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE);
    }
    // SAFETY: the caller said that there is room for this many.
    items.into_iter().enumerate().for_each(|(index, item)| unsafe { out.add(index).write(item) });
    Ok(())
}

fn processes(device: nvmlDevice_t, list: &str) -> Result<Vec<nvmlProcessInfo_t>, nvmlReturn_t> {
    let listed = scenario::device(device)?[list].as_array().cloned().unwrap_or_default();
    let each = listed.iter().map(|process| nvmlProcessInfo_t {
        pid: process["pid"].as_u64().unwrap() as u32,
        usedGpuMemory: process["memory"].as_u64().unwrap_or(u64::MAX),
        gpuInstanceId: process["gpu_instance"].as_u64().map_or(u32::MAX, |id| id as u32),
        computeInstanceId: u32::MAX,
    });
    Ok(each.collect())
}

fn xids(card: usize) -> Vec<Value> {
    scenario::read()["cards"][card]["xids"].as_array().cloned().unwrap_or_default()
}

fn take_gpm_sample(sample: nvmlGpmSample_t, figures: Value) -> Outcome {
    put(&mut GPM_SAMPLES.lock().unwrap()[sample.addr() - 1], figures)
}

export! {
    fn nvmlInit_v2() { misbehave(&scenario::read()) }
    fn nvmlSystemGetDriverVersion(out: *mut c_char, _length: u32) { put_text(out, &scenario::read()["driver"]) }
    fn nvmlDeviceGetCount_v2(out: &mut u32) {
        misbehave(&scenario::read())?;
        put(out, scenario::read()["cards"].as_array().unwrap().len() as u32)
    }
    fn nvmlDeviceGetHandleByIndex_v2(index: u32, out: &mut nvmlDevice_t) {
        scenario::device(handle(index as usize, None))?;
        put(out, handle(index as usize, None))
    }

    fn nvmlDeviceGetUUID(device: nvmlDevice_t, out: *mut c_char, _length: u32) { put_text(out, &field(device, "/uuid")?) }
    fn nvmlDeviceGetName(device: nvmlDevice_t, out: *mut c_char, _length: u32) { put_text(out, &field(device, "/name")?) }
    fn nvmlDeviceGetPciInfo_v3(device: nvmlDevice_t, out: &mut nvmlPciInfo_t) { put_text(out.busId.as_mut_ptr(), &field(device, "/pci")?) }
    fn nvmlDeviceGetMinorNumber(device: nvmlDevice_t, out: &mut u32) { put(out, number(device, "/minor")? as u32) }

    fn nvmlDeviceGetUtilizationRates(device: nvmlDevice_t, out: &mut nvmlUtilization_t) {
        put(out, nvmlUtilization_t { gpu: number(device, "/utilization/0")? as u32, memory: number(device, "/utilization/1")? as u32 })
    }
    fn nvmlDeviceGetMemoryInfo_v2(device: nvmlDevice_t, out: &mut nvmlMemory_v2_t) {
        let (total, used, reserved) = (number(device, "/memory/total")?, number(device, "/memory/used")?, number(device, "/memory/reserved").unwrap_or(0));
        put(out, nvmlMemory_v2_t { version: out.version, total, reserved, used, free: total - used - reserved })
    }
    fn nvmlDeviceGetMemoryInfo(device: nvmlDevice_t, out: &mut nvmlMemory_t) {
        let (total, used) = (number(device, "/memory/total")?, number(device, "/memory/used")? + number(device, "/memory/reserved").unwrap_or(0));
        put(out, nvmlMemory_t { total, used, free: total - used })
    }
    fn nvmlDeviceGetTemperature(device: nvmlDevice_t, _sensor: u32, out: &mut u32) { put(out, number(device, "/temperature")? as u32) }
    fn nvmlDeviceGetPowerUsage(device: nvmlDevice_t, out: &mut u32) { put(out, number(device, "/power")? as u32) }
    fn nvmlDeviceGetTotalEnergyConsumption(device: nvmlDevice_t, out: &mut u64) { put(out, number(device, "/energy")?) }
    fn nvmlDeviceGetClockInfo(device: nvmlDevice_t, clock: u32, out: &mut u32) { put(out, number(device, &format!("/clocks/{clock}"))? as u32) }
    fn nvmlDeviceGetPerformanceState(device: nvmlDevice_t, out: &mut u32) { put(out, number(device, "/pstate")? as u32) }
    fn nvmlDeviceGetCurrentClocksThrottleReasons(device: nvmlDevice_t, out: &mut u64) { put(out, number(device, "/throttle")?) }
    fn nvmlDeviceGetPcieReplayCounter(device: nvmlDevice_t, out: &mut u32) { put(out, number(device, "/pcie_replays")? as u32) }
    fn nvmlDeviceGetPcieThroughput(device: nvmlDevice_t, counter: u32, out: &mut u32) { put(out, number(device, &format!("/pcie/{counter}"))? as u32) }
    fn nvmlDeviceGetEncoderUtilization(device: nvmlDevice_t, out: &mut u32, _period: &mut u32) { put(out, number(device, "/encoder")? as u32) }
    fn nvmlDeviceGetDecoderUtilization(device: nvmlDevice_t, out: &mut u32, _period: &mut u32) { put(out, number(device, "/decoder")? as u32) }
    fn nvmlDeviceGetTotalEccErrors(device: nvmlDevice_t, kind: u32, counter: u32, out: &mut u64) { put(out, number(device, &format!("/ecc/{counter}/{kind}"))?) }
    fn nvmlDeviceGetViolationStatus(device: nvmlDevice_t, policy: u32, out: &mut nvmlViolationTime_t) {
        put(&mut out.violationTime, number(device, &format!("/violations/{policy}"))?)
    }
    fn nvmlDeviceGetGridLicensableFeatures_v4(device: nvmlDevice_t, out: &mut nvmlGridLicensableFeatures_t) {
        out.gridLicensableFeatures[0].featureState = number(device, "/licensed")? as u32;
        (out.isGridLicenseSupported, out.licensableFeaturesCount) = (1, 1);
        Ok(())
    }
    fn nvmlDeviceGetFieldValues(device: nvmlDevice_t, count: i32, out: &mut nvmlFieldValue_t) {
        assert_eq!(count, 1);
        // A list has one value for each link.
        let value = field(device, &format!("/fields/{}", out.fieldId)).map(|value| match (value.as_array(), out.scopeId) {
            (None, _) => value.as_u64().unwrap(),
            (Some(links), u32::MAX) => links.iter().filter_map(Value::as_u64).sum(),
            (Some(links), link) => links[link as usize].as_u64().unwrap(),
        });
        (out.valueType, out.value.ullVal) = (nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG, value.unwrap_or(0));
        put(&mut out.nvmlReturn, value.err().unwrap_or(nvmlReturn_enum_NVML_SUCCESS))
    }

    fn nvmlDeviceGetComputeRunningProcesses_v3(device: nvmlDevice_t, count: &mut u32, out: *mut nvmlProcessInfo_t) {
        let listed = processes(device, "processes")?;
        if scenario::read()["wide_process_struct"] != true {
            return put_list(out, count, listed);
        }
        // As one R535 release does, with a further field of eight bytes after each entry.
        put_list(out.cast(), count, listed.iter().map(|info| [info.pid.into(), info.usedGpuMemory, u64::MAX, 0u64]).collect())
    }
    fn nvmlDeviceGetComputeRunningProcesses_v2(device: nvmlDevice_t, count: &mut u32, out: *mut nvmlProcessInfo_t) {
        put_list(out, count, processes(device, "processes")?)
    }
    fn nvmlDeviceGetGraphicsRunningProcesses_v3(device: nvmlDevice_t, count: &mut u32, out: *mut nvmlProcessInfo_t) {
        put_list(out, count, processes(device, "graphics")?)
    }
    fn nvmlDeviceGetProcessUtilization(device: nvmlDevice_t, out: *mut nvmlProcessUtilizationSample_t, count: &mut u32, _since: u64) {
        field(device, "/utilization")?;
        let (listed, now) = (scenario::device(device)?["processes"].take(), CLOCK.fetch_add(1, Ordering::Relaxed) as u64);
        let samples = listed.as_array().into_iter().flatten().filter_map(|process| {
            let (pid, percent) = (process["pid"].as_u64()? as u32, process["percent"].as_u64()? as u32);
            Some(nvmlProcessUtilizationSample_t { pid, timeStamp: now, smUtil: percent, memUtil: 0, encUtil: 0, decUtil: 0 })
        });
        let samples: Vec<_> = samples.collect();
        if samples.is_empty() { Err(nvmlReturn_enum_NVML_ERROR_NOT_FOUND) } else { put_list(out, count, samples) }
    }

    fn nvmlDeviceGetMigMode(device: nvmlDevice_t, current: &mut u32, _pending: &mut u32) { field(device, "/mig").and_then(|_| put(current, 1)) }
    fn nvmlDeviceGetMaxMigDeviceCount(_device: nvmlDevice_t, out: &mut u32) { put(out, 7) }
    fn nvmlDeviceGetMigDeviceHandleByIndex(device: nvmlDevice_t, index: u32, out: &mut nvmlDevice_t) {
        field(device, &format!("/mig/{index}")).or(Err(nvmlReturn_enum_NVML_ERROR_NOT_FOUND))?;
        put(out, handle(card_index(device), Some(index as usize)))
    }
    fn nvmlDeviceGetGpuInstanceId(device: nvmlDevice_t, out: &mut u32) { put(out, number(device, "/gpu_instance")? as u32) }
    fn nvmlDeviceGetComputeInstanceId(device: nvmlDevice_t, out: &mut u32) { put(out, number(device, "/compute_instance")? as u32) }

    fn nvmlEventSetCreate(out: &mut nvmlEventSet_t) {
        let mut sets = EVENT_SETS.lock().unwrap();
        sets.push((0, 0));
        put(out, without_provenance_mut(sets.len()))
    }
    fn nvmlEventSetFree(_set: nvmlEventSet_t) { Ok(()) }
    fn nvmlDeviceRegisterEvents(device: nvmlDevice_t, _types: u64, set: nvmlEventSet_t) {
        field(device, "/xids")?;
        put(&mut EVENT_SETS.lock().unwrap()[set.addr() - 1], (card_index(device), xids(card_index(device)).len()))
    }
    fn nvmlEventSetWait_v2(set: nvmlEventSet_t, out: &mut nvmlEventData_t, _timeout: u32) {
        let (card, seen) = &mut EVENT_SETS.lock().unwrap()[set.addr() - 1];
        out.eventData = xids(*card).get(*seen).and_then(Value::as_u64).ok_or(nvmlReturn_enum_NVML_ERROR_TIMEOUT)?;
        (out.device, out.eventType) = (handle(*card, None), nvmlEventTypeXidCriticalError.into());
        *seen += 1;
        Ok(())
    }

    fn nvmlGpmQueryDeviceSupport(device: nvmlDevice_t, out: &mut nvmlGpmSupport_t) { put(&mut out.isSupportedDevice, field(device, "/gpm").is_ok().into()) }
    fn nvmlGpmSampleAlloc(out: &mut nvmlGpmSample_t) {
        let mut samples = GPM_SAMPLES.lock().unwrap();
        samples.push(Value::Null);
        put(out, without_provenance_mut(samples.len()))
    }
    fn nvmlGpmSampleFree(_sample: nvmlGpmSample_t) { Ok(()) }
    fn nvmlGpmSampleGet(device: nvmlDevice_t, sample: nvmlGpmSample_t) { take_gpm_sample(sample, field(device, "/gpm")?) }
    fn nvmlGpmMigSampleGet(device: nvmlDevice_t, instance: u32, sample: nvmlGpmSample_t) {
        take_gpm_sample(sample, field(device, &format!("/gpm/instance_{instance}"))?)
    }
    fn nvmlGpmMetricsGet(request: &mut nvmlGpmMetricsGet_t) {
        assert!(request.sample1.addr() < request.sample2.addr());
        let figures = GPM_SAMPLES.lock().unwrap()[request.sample2.addr() - 1].clone();
        for metric in &mut request.metrics[..request.numMetrics as usize] {
            let value = figures[metric.metricId.to_string()].as_f64();
            metric.value = value.unwrap_or(0.0);
            metric.nvmlReturn = value.map_or(nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED, |_| nvmlReturn_enum_NVML_SUCCESS);
        }
        Ok(())
    }
}
