//! The processes on a card, with their memory and their share of its time.

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::nvmlProcessInfo_t;

use super::errors::{NvmlResult, is_missing_call};
use super::mig::MigDevice;
use super::raw::{self, ProcessKind};
use super::utilization::{MAX_PID, Samples, mean};
use crate::gpu::protocol::{Fields, Process};

const MAX_MEMORY_BYTES: u64 = 1 << 44;
const MAX_INSTANCE_ID: u32 = 1 << 10;
const UNKNOWN_MEMORY: u64 = u64::MAX;
const NO_INSTANCE: u32 = u32::MAX;

pub struct Entry {
    memory_bytes: Option<u64>,
    is_mps_client: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessKey {
    pid: u32,
    gpu_instance: Option<u32>,
}

/// A process can be in several of the driver's lists, with the same memory in each. It has one entry here.
pub type ProcessList = BTreeMap<ProcessKey, Entry>;

pub fn list(device: &Device<'_>) -> NvmlResult<ProcessList> {
    let mut listed = ProcessList::new();
    for kind in [ProcessKind::Graphics, ProcessKind::Compute, ProcessKind::Mps] {
        let infos = match raw::processes(device, kind) {
            Err(error) if kind != ProcessKind::Compute && is_unsupported(&error) => continue,
            infos => infos?,
        };
        if !infos.iter().all(is_plausible) {
            return Err(NvmlError::Unknown);
        }
        for info in infos {
            let gpu_instance = Some(info.gpuInstanceId).filter(|id| *id != NO_INSTANCE);
            let entry = Entry {
                memory_bytes: Some(info.usedGpuMemory).filter(|bytes| *bytes != UNKNOWN_MEMORY),
                is_mps_client: kind == ProcessKind::Mps,
            };
            listed.insert(ProcessKey { pid: info.pid, gpu_instance }, entry);
        }
    }
    Ok(listed)
}

/// Listing a MIG card's processes needs the `mig/monitor` capability, but listing each MIG device's does not.
pub fn list_by_instance(instances: &[MigDevice]) -> NvmlResult<ProcessList> {
    let mut listed = ProcessList::new();
    for instance in instances {
        for (key, entry) in list(&instance.device)? {
            listed.insert(ProcessKey { gpu_instance: instance.gpu_instance, ..key }, entry);
        }
    }
    Ok(listed)
}

/// Returns the listed processes, and the sampled processes that have since left the card.
pub fn with_utilization(listed: ProcessList, mut samples: Option<Samples>) -> Vec<Process> {
    let mut processes = Vec::new();
    for (ProcessKey { pid, gpu_instance }, entry) in listed {
        let mut fields = Fields::new();
        if let Some(samples) = &mut samples {
            let of_process = samples.remove(&pid).unwrap_or_default();
            // An MPS client with no samples may not be idle, because the driver charges its work to the MPS server.
            if !entry.is_mps_client || !of_process.is_empty() {
                fields = mean(&of_process);
            }
        }
        if let Some(bytes) = entry.memory_bytes {
            fields.insert("memory_bytes".to_owned(), bytes.into());
        }
        processes.push(Process { pid, gpu_instance, fields, ..Process::default() });
    }
    for (pid, of_process) in samples.unwrap_or_default() {
        let mut fields = mean(&of_process);
        fields.insert("memory_bytes".to_owned(), 0.into());
        processes.push(Process { pid, has_ended: true, fields, ..Process::default() });
    }
    processes
}

fn is_unsupported(error: &NvmlError) -> bool {
    matches!(error, NvmlError::NotSupported | NvmlError::InvalidArg) || is_missing_call(error)
}

/// A driver that writes entries of an unexpected size gives values that fail this check.
fn is_plausible(info: &nvmlProcessInfo_t) -> bool {
    info.pid <= MAX_PID
        && (info.gpuInstanceId < MAX_INSTANCE_ID || info.gpuInstanceId == NO_INSTANCE)
        && (info.usedGpuMemory < MAX_MEMORY_BYTES || info.usedGpuMemory == UNKNOWN_MEMORY)
}
