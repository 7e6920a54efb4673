//! The processes on a card, with their memory and their share of its time.

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::{ProcessInfo, ProcessUtilizationSample};

use crate::sources::gpu::protocol::{Fields, Process};

const LARGEST_PID: u32 = 1 << 22;
const LARGEST_MEMORY: u64 = 1 << 44;
const LARGEST_INSTANCE_ID: u32 = 1 << 10;

type List = Result<Vec<ProcessInfo>, NvmlError>;

/// `seen_until` is the time of the last utilisation sample that has been used.
pub fn read(device: &Device<'_>, seen_until: &mut u64) -> Result<Vec<Process>, NvmlError> {
    let compute =
        either(device.running_compute_processes(), || device.running_compute_processes_v2())?;
    let graphics = match either(device.running_graphics_processes(), || {
        device.running_graphics_processes_v2()
    }) {
        Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_)) => Vec::new(),
        other => other?,
    };
    let samples = match device.process_utilization_stats(*seen_until) {
        Ok(samples) => Some(samples),
        // Nothing ran since the last call.
        Err(NvmlError::NotFound) => Some(Vec::new()),
        Err(_) => None,
    };
    *seen_until =
        samples.iter().flatten().map(|sample| sample.timestamp).fold(*seen_until, u64::max);

    // A process that both computes and draws is in both lists, with the same memory.
    let distinct: BTreeMap<_, _> = graphics
        .into_iter()
        .chain(compute)
        .map(|info| ((info.pid, info.gpu_instance_id), info))
        .collect();
    let processes = distinct.into_values().map(|info| {
        let mut fields =
            samples.as_deref().map(|samples| utilization(samples, info.pid)).unwrap_or_default();
        if let UsedGpuMemory::Used(bytes) = info.used_gpu_memory {
            fields.insert("memory_bytes".to_owned(), bytes.into());
        }
        Process { pid: info.pid, gpu_instance: info.gpu_instance_id, fields, memberships: None }
    });
    Ok(processes.collect())
}

/// Old drivers lack the newer call. One release of R535 has it with a larger struct, which reads as nonsense.
fn either(newer: List, older: impl FnOnce() -> List) -> List {
    let is_sane = |info: &ProcessInfo| {
        info.pid <= LARGEST_PID
            && info.gpu_instance_id < Some(LARGEST_INSTANCE_ID)
            && !matches!(info.used_gpu_memory, UsedGpuMemory::Used(LARGEST_MEMORY..))
    };
    match newer {
        Ok(list) if list.iter().all(|info| is_sane(info) && info.pid != 0) => Ok(list),
        Ok(_) | Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => older()
            .and_then(
                |list| if list.iter().all(is_sane) { Ok(list) } else { Err(NvmlError::Unknown) },
            ),
        Err(error) => Err(error),
    }
}

/// The mean of a process's samples. The driver keeps none for one that was idle.
fn utilization(samples: &[ProcessUtilizationSample], pid: u32) -> Fields {
    let own = samples
        .iter()
        .filter(|sample| sample.pid == pid)
        .map(|sample| [sample.sm_util, sample.mem_util, sample.enc_util, sample.dec_util]);
    let own: Vec<_> =
        own.filter(|percents| percents.iter().all(|percent| *percent <= 100)).collect();
    let mean = |index: usize| {
        own.iter().fold(0.0, |sum, percents| sum + f64::from(percents[index]))
            / own.len().max(1) as f64
    };
    let keys =
        ["utilization_percent", "memory_utilization_percent", "encoder_percent", "decoder_percent"];
    keys.into_iter().enumerate().map(|(index, key)| (key.to_owned(), mean(index).into())).collect()
}
