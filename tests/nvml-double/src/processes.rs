//! The lists of processes, and the samples of their use.
//!
//! | Key of a card | Meaning |
//! |---|---|
//! | `processes`, `graphics`, `mps` | Each has `pid`, `memory` and `gpu_instance`. One in the first with a `percent` is busy. |
//! | `ended` | Processes that have samples and are in no list. |
//! | `garbage` | There is one more sample, of nonsense. |
//! | `sampled_by` | `newer` if only the newer call has samples, or `nothing`. |

use nvml_wrapper_sys::bindings::*;
use serde_json::Value;

use crate::scenario::{
    self, NOT_FOUND, NOT_SUPPORTED, Outcome, items, mig_index, need_mig_monitor, now_micros,
};
use crate::{check_version, put_list, version_of};

/// The driver samples about six times a second.
const SAMPLE_MICROS: u64 = 166_667;

/// The driver leaves out the processes that the caller's pid namespace does not hold.
fn visible(list: &Value) -> impl Iterator<Item = &Value> {
    let own = std::fs::read_link("/proc/self/ns/pid").unwrap();
    let sees_them =
        scenario::read()["pid_namespace"].as_str().is_none_or(|theirs| own.as_os_str() == theirs);
    items(list).filter(move |_| sees_them)
}

fn listed(device: nvmlDevice_t, list: &str) -> Outcome<Vec<nvmlProcessInfo_t>> {
    need_mig_monitor(device)?;
    let card = scenario::card(device)?;
    let instance = mig_index(device).map(|index| &card["mig"][index]["gpu_instance"]);
    let own = visible(&card[list])
        .filter(|process| instance.is_none_or(|id| process["gpu_instance"] == *id));
    let infos = own.map(|process| nvmlProcessInfo_t {
        pid: process["pid"].as_u64().unwrap() as u32,
        usedGpuMemory: process["memory"].as_u64().unwrap_or(u64::MAX),
        gpuInstanceId: process["gpu_instance"].as_u64().map_or(u32::MAX, |id| id as u32),
        computeInstanceId: if process["gpu_instance"].is_null() { u32::MAX } else { 0 },
    });
    Ok(infos.collect())
}

/// Early R535 writes a further eight bytes after each entry, and so runs over a buffer of the stated size.
fn put_v3(out: *mut nvmlProcessInfo_t, count: &mut u32, infos: Vec<nvmlProcessInfo_t>) -> Outcome {
    if scenario::read()["wide_process_struct"] != true {
        return put_list(out, count, infos);
    }
    let wide = infos.iter().map(|info| [info.pid.into(), info.usedGpuMemory, u64::MAX, 0u64]);
    put_list(out.cast(), count, wide.collect())
}

/// Only those that are newer than `since`.
fn samples(
    device: nvmlDevice_t,
    since: u64,
    call: &str,
) -> Outcome<Vec<nvmlProcessUtilizationSample_t>> {
    let card = scenario::card(device)?;
    if card["mig"].is_array() || card["utilization"].is_null() {
        return Err(NOT_SUPPORTED);
    }
    let time = now_micros() / SAMPLE_MICROS * SAMPLE_MICROS;
    let has_any = time > since && card["sampled_by"].as_str().is_none_or(|only| only == call);
    let busy = visible(&card["processes"]).chain(visible(&card["ended"])).filter(|_| has_any);
    let sample = |pid, timeStamp, smUtil| nvmlProcessUtilizationSample_t {
        pid,
        timeStamp,
        smUtil,
        memUtil: 0,
        encUtil: 0,
        decUtil: 0,
    };
    let valid = busy.filter_map(|process| {
        Some(sample(process["pid"].as_u64()? as u32, time, process["percent"].as_u64()? as u32))
    });
    let garbage = (card["garbage"] == true).then(|| sample(32_767, u64::MAX / 3, 21_845));
    Some(valid.chain(garbage).collect::<Vec<_>>()).filter(|all| !all.is_empty()).ok_or(NOT_FOUND)
}

export! {
    fn nvmlDeviceGetComputeRunningProcesses_v2(device: nvmlDevice_t, count: &mut u32, out: *mut nvmlProcessInfo_t) { put_list(out, count, listed(device, "processes")?) }
    fn nvmlDeviceGetComputeRunningProcesses_v3(device: nvmlDevice_t, count: &mut u32, out: *mut nvmlProcessInfo_t) { put_v3(out, count, listed(device, "processes")?) }
    fn nvmlDeviceGetGraphicsRunningProcesses_v2(device: nvmlDevice_t, count: &mut u32, out: *mut nvmlProcessInfo_t) { put_list(out, count, listed(device, "graphics")?) }
    fn nvmlDeviceGetGraphicsRunningProcesses_v3(device: nvmlDevice_t, count: &mut u32, out: *mut nvmlProcessInfo_t) { put_v3(out, count, listed(device, "graphics")?) }
    fn nvmlDeviceGetMPSComputeRunningProcesses_v2(device: nvmlDevice_t, count: &mut u32, out: *mut nvmlProcessInfo_t) { put_list(out, count, listed(device, "mps")?) }
    fn nvmlDeviceGetMPSComputeRunningProcesses_v3(device: nvmlDevice_t, count: &mut u32, out: *mut nvmlProcessInfo_t) { put_v3(out, count, listed(device, "mps")?) }

    fn nvmlDeviceGetProcessUtilization(device: nvmlDevice_t, out: *mut nvmlProcessUtilizationSample_t, count: &mut u32, since: u64) {
        put_list(out, count, samples(device, since, "older")?)
    }
    fn nvmlDeviceGetProcessesUtilizationInfo(device: nvmlDevice_t, request: &mut nvmlProcessesUtilizationInfo_t) {
        check_version(request.version, version_of::<nvmlProcessesUtilizationInfo_t>(1))?;
        let infos = samples(device, request.lastSeenTimeStamp, "newer")?.into_iter().map(|sample| {
            let nvmlProcessUtilizationSample_t { pid, timeStamp, smUtil, memUtil, encUtil, decUtil } = sample;
            nvmlProcessUtilizationInfo_v1_t { pid, timeStamp, smUtil, memUtil, encUtil, decUtil, jpgUtil: 0, ofaUtil: 0 }
        });
        put_list(request.procUtilArray, &mut request.processSamplesCount, infos.collect())
    }
}
