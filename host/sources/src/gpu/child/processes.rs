//! The processes on a card, with their memory and their share of its time.

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::nvmlProcessInfo_t;

use super::card::MigDevice;
use super::gatherer::{Outcome, is_missing_call};
use super::raw::{self, ProcessKind};
use super::utilization::{MAX_PID, Samples, mean};
use crate::gpu::protocol::Process;

const MAX_MEMORY: u64 = 1 << 44;
const MAX_INSTANCE_ID: u32 = 1 << 10;
const UNKNOWN_MEMORY: u64 = u64::MAX;
const NO_INSTANCE: u32 = u32::MAX;

pub struct Entry {
    memory_bytes: Option<u64>,
    /// The driver charges an MPS client's work to the MPS server.
    is_mps_client: bool,
}

/// By pid and GPU instance. A process can be in several of the driver's lists, with the same memory.
pub type Listed = BTreeMap<(u32, Option<u32>), Entry>;

pub fn list(device: &Device<'_>) -> Outcome<Listed> {
    let mut listed = Listed::new();
    for kind in [ProcessKind::Graphics, ProcessKind::Compute, ProcessKind::Mps] {
        let infos = match raw::processes(device, kind) {
            Err(error) if kind != ProcessKind::Compute && is_unsupported(&error) => continue,
            infos => infos?,
        };
        if !infos.iter().all(is_sane) {
            return Err(NvmlError::Unknown);
        }
        for info in infos {
            let instance = Some(info.gpuInstanceId).filter(|id| *id != NO_INSTANCE);
            let entry = Entry {
                memory_bytes: Some(info.usedGpuMemory).filter(|bytes| *bytes != UNKNOWN_MEMORY),
                is_mps_client: kind == ProcessKind::Mps,
            };
            listed.insert((info.pid, instance), entry);
        }
    }
    Ok(listed)
}

/// A MIG card's own list takes the `mig/monitor` capability, and those of its devices do not.
pub fn list_each(instances: &[MigDevice]) -> Outcome<Listed> {
    let mut listed = Listed::new();
    for instance in instances {
        let own = list(&instance.device)?.into_iter();
        listed.extend(own.map(|((pid, _), entry)| ((pid, instance.gpu_instance), entry)));
    }
    Ok(listed)
}

/// The listed processes, and those that have left the card since they were sampled.
pub fn join(listed: Listed, mut samples: Option<Samples>) -> Vec<Process> {
    let mut processes = Vec::new();
    for ((pid, gpu_instance), entry) in listed {
        let own = samples.as_mut().map(|samples| samples.remove(&pid).unwrap_or_default());
        let own = own.filter(|own| !entry.is_mps_client || !own.is_empty());
        let mut fields = own.as_deref().map(mean).unwrap_or_default();
        fields.extend(entry.memory_bytes.map(|bytes| ("memory_bytes".to_owned(), bytes.into())));
        processes.push(Process { pid, gpu_instance, fields, ..Process::default() });
    }
    for (pid, own) in samples.into_iter().flatten() {
        let mut fields = mean(&own);
        fields.insert("memory_bytes".to_owned(), 0.into());
        processes.push(Process { pid, has_ended: true, fields, ..Process::default() });
    }
    processes
}

fn is_unsupported(error: &NvmlError) -> bool {
    matches!(error, NvmlError::NotSupported | NvmlError::InvalidArg) || is_missing_call(error)
}

/// Entries of another size read as nonsense.
fn is_sane(info: &nvmlProcessInfo_t) -> bool {
    info.pid <= MAX_PID
        && (info.gpuInstanceId < MAX_INSTANCE_ID || info.gpuInstanceId == NO_INSTANCE)
        && (info.usedGpuMemory < MAX_MEMORY || info.usedGpuMemory == UNKNOWN_MEMORY)
}
