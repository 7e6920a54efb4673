//! The NVML calls that nvml-wrapper lacks, or makes in a way that some drivers do not bear.
#![allow(unsafe_code, reason = "calls into NVML through the wrapper's own symbols")]

use std::mem::zeroed;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::*;
use serde_json::Value;

use super::gatherer::{Outcome, or_other};

/// Room to begin with. A list that needs more says so.
const FIRST_LIST_LENGTH: u32 = 128;
const MAX_LIST_LENGTH: u32 = 1 << 16;

type Getter<T> = unsafe extern "C" fn(nvmlDevice_t, *mut T) -> nvmlReturn_t;

/// Calls a function that fills one plain C value.
fn get<T: Copy>(device: &Device<'_>, function: &Getter<T>) -> Outcome<T> {
    // SAFETY: each `T` here is a number or a C struct of numbers, for which zeros are valid. The
    // handle came from this library, and the function writes one `T`.
    unsafe {
        let mut value = zeroed();
        nvml_try(function(device.handle(), &mut value)).map(|()| value)
    }
}

/// Calls a function that takes a buffer and its length, and sets the length that it used or needs.
fn get_list<T: Copy>(call: impl Fn(*mut T, &mut u32) -> nvmlReturn_t) -> Outcome<Vec<T>> {
    let mut room = FIRST_LIST_LENGTH;
    while room <= MAX_LIST_LENGTH {
        // Twice what the call is told of, since early R535 writes entries that are a third too large.
        // SAFETY: each `T` here is a C struct of numbers, for which zeros are valid.
        let mut items = vec![unsafe { zeroed::<T>() }; 2 * room as usize];
        let mut count = room;
        match nvml_try(call(items.as_mut_ptr(), &mut count)) {
            Err(NvmlError::InsufficientSize(_)) => room = count.max(room).saturating_mul(2),
            outcome => {
                items.truncate(count.min(room) as usize);
                return outcome.map(|()| items);
            }
        }
    }
    Err(NvmlError::InsufficientSize(None))
}

/// The `version` of a struct that is passed to NVML.
fn version_of<T>(number: u32) -> u32 {
    size_of::<T>() as u32 | (number << 24)
}

/// For drivers before 510. Its `used` includes what the driver reserves.
pub fn memory_v1(device: &Device<'_>) -> Outcome<nvmlMemory_t> {
    get(device, nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?)
}

pub fn gpu_instance(device: &Device<'_>) -> Outcome<u32> {
    get(device, nvml_sym(device.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref())?)
}

pub fn compute_instance(device: &Device<'_>) -> Outcome<u32> {
    get(device, nvml_sym(device.nvml().lib().nvmlDeviceGetComputeInstanceId.as_ref())?)
}

pub fn clocks_event_reasons(device: &Device<'_>) -> Outcome<u64> {
    get(device, nvml_sym(device.nvml().lib().nvmlDeviceGetCurrentClocksEventReasons.as_ref())?)
}

pub fn temperature(device: &Device<'_>) -> Outcome<i32> {
    let function = nvml_sym(device.nvml().lib().nvmlDeviceGetTemperatureV.as_ref())?;
    let mut reading = nvmlTemperature_t {
        version: version_of::<nvmlTemperature_t>(1),
        sensorType: nvmlTemperatureSensors_enum_NVML_TEMPERATURE_GPU,
        temperature: 0,
    };
    // SAFETY: the handle came from this library, and the struct is of the version that it states.
    nvml_try(unsafe { function(device.handle(), &mut reading) })?;
    Ok(reading.temperature)
}

/// The first of the card's slices that a GPU instance has.
pub fn placement_start(parent: &Device<'_>, gpu_instance: u32) -> Outcome<u32> {
    let library = parent.nvml().lib();
    let find = nvml_sym(library.nvmlDeviceGetGpuInstanceById.as_ref())?;
    let describe = nvml_sym(library.nvmlGpuInstanceGetInfo.as_ref())?;
    // SAFETY: both handles come from this library, and zeros are valid for all that the calls fill.
    unsafe {
        let mut handle = zeroed();
        let mut info: nvmlGpuInstanceInfo_t = zeroed();
        nvml_try(find(parent.handle(), gpu_instance, &mut handle))?;
        nvml_try(describe(handle, &mut info))?;
        Ok(info.placement.start)
    }
}

/// False on a card that has no licensing, as in DCGM.
pub fn is_licensed(device: &Device<'_>) -> Outcome<bool> {
    let function = nvml_sym(device.nvml().lib().nvmlDeviceGetGridLicensableFeatures_v4.as_ref())?;
    let licences: nvmlGridLicensableFeatures_t = get(device, function)?;
    let count = licences.licensableFeaturesCount as usize;
    let mut features = licences.gridLicensableFeatures.iter().take(count);
    Ok(licences.isGridLicenseSupported != 0 && features.any(|feature| feature.featureState != 0))
}

/// The wrapper cannot set a scope, and so would give NVLink figures for the first link alone.
fn tagged_field(device: &Device<'_>, id: u32, scope: u32) -> Outcome<nvmlFieldValue_t> {
    let function = nvml_sym(device.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    // SAFETY: zeros are a valid field, and the function is told that there is one.
    let field = unsafe {
        let mut field = nvmlFieldValue_t { fieldId: id, scopeId: scope, ..zeroed() };
        nvml_try(function(device.handle(), 1, &mut field))?;
        field
    };
    nvml_try(field.nvmlReturn).map(|()| field)
}

#[allow(non_upper_case_globals, reason = "they are bindgen's names")]
pub fn field(device: &Device<'_>, id: u32, scope: u32) -> Outcome<Value> {
    let nvmlFieldValue_t { valueType: tag, value, .. } = tagged_field(device, id, scope)?;
    // SAFETY: the union began as zeros, and any bits are valid for each of its numbers.
    Ok(unsafe {
        match tag {
            nvmlValueType_enum_NVML_VALUE_TYPE_DOUBLE => value.dVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => value.uiVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG => value.ulVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => value.ullVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG => value.sllVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => value.siVal.into(),
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_SHORT => value.usVal.into(),
            other => return Err(NvmlError::UnexpectedVariant(other)),
        }
    })
}

/// Whatever its tag says: R545 calls the memory's temperature a double, and writes an integer.
pub fn field_as_u32(device: &Device<'_>, id: u32) -> Outcome<u32> {
    // SAFETY: the union began as zeros, and any bits are a valid integer.
    tagged_field(device, id, 0).map(|field| unsafe { field.value.uiVal })
}

#[derive(Clone, Copy, PartialEq)]
pub enum ProcessKind {
    Compute,
    Graphics,
    Mps,
}

/// `_v2` comes first. It has the same entries as `_v3`, which early R535 gets wrong.
pub fn processes(device: &Device<'_>, kind: ProcessKind) -> Outcome<Vec<nvmlProcessInfo_t>> {
    let library = device.nvml().lib();
    let versions = match kind {
        ProcessKind::Compute => [
            &library.nvmlDeviceGetComputeRunningProcesses_v2,
            &library.nvmlDeviceGetComputeRunningProcesses_v3,
        ],
        ProcessKind::Graphics => [
            &library.nvmlDeviceGetGraphicsRunningProcesses_v2,
            &library.nvmlDeviceGetGraphicsRunningProcesses_v3,
        ],
        ProcessKind::Mps => [
            &library.nvmlDeviceGetMPSComputeRunningProcesses_v2,
            &library.nvmlDeviceGetMPSComputeRunningProcesses_v3,
        ],
    };
    let call = |version: usize| {
        let function = nvml_sym(versions[version].as_ref())?;
        // SAFETY: the handle came from this library, and the buffer has room for `count` entries.
        get_list(|buffer, count| unsafe { function(device.handle(), count, buffer) })
    };
    or_other(call(0), || call(1))
}

pub struct UseSample {
    pub pid: u32,
    /// Since the epoch.
    pub micros: u64,
    /// Of the SMs, the memory, the encoder and the decoder.
    pub percents: [u32; 4],
}

pub fn use_samples(device: &Device<'_>, since: u64) -> Outcome<Vec<UseSample>> {
    let samples = device.process_utilization_stats(since)?.into_iter().map(|it| UseSample {
        pid: it.pid,
        micros: it.timestamp,
        percents: [it.sm_util, it.mem_util, it.enc_util, it.dec_util],
    });
    Ok(samples.collect())
}

pub fn newer_use_samples(device: &Device<'_>, since: u64) -> Outcome<Vec<UseSample>> {
    let function = nvml_sym(device.nvml().lib().nvmlDeviceGetProcessesUtilizationInfo.as_ref())?;
    let samples = get_list(|buffer, count| {
        let mut request = nvmlProcessesUtilizationInfo_t {
            version: version_of::<nvmlProcessesUtilizationInfo_t>(1),
            processSamplesCount: *count,
            lastSeenTimeStamp: since,
            procUtilArray: buffer,
        };
        // SAFETY: the handle came from this library, and the buffer has room for `count` entries.
        let code = unsafe { function(device.handle(), &mut request) };
        *count = request.processSamplesCount;
        code
    })?;
    let samples = samples.into_iter().map(|it| UseSample {
        pid: it.pid,
        micros: it.timeStamp,
        percents: [it.smUtil, it.memUtil, it.encUtil, it.decUtil],
    });
    Ok(samples.collect())
}
