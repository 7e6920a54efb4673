//! The NVML calls that nvml-wrapper lacks, or makes in a way that some drivers do not support.
#![allow(unsafe_code, reason = "calls into NVML through the wrapper's own symbols")]

use std::mem::zeroed;

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::*;
use serde_json::Value;

use super::errors::{NvmlResult, or_if_missing};

/// The length of a list's first buffer. The driver says so if it needs more.
const INITIAL_LIST_LENGTH: u32 = 128;
const MAX_LIST_LENGTH: u32 = 1 << 16;

type Getter<T> = unsafe extern "C" fn(nvmlDevice_t, *mut T) -> nvmlReturn_t;

/// Calls a function that fills one plain C value.
fn get<T: Copy>(device: &Device<'_>, function: &Getter<T>) -> NvmlResult<T> {
    // SAFETY: each `T` here is a number or a C struct of numbers, for which zeros are valid. The
    // handle came from this library, and the function writes one `T`.
    unsafe {
        let mut value = zeroed();
        nvml_try(function(device.handle(), &mut value)).map(|()| value)
    }
}

/// Calls a function that takes a buffer and its length, and sets the length that it used or needs.
fn get_list<T: Copy>(call: impl Fn(*mut T, &mut u32) -> nvmlReturn_t) -> NvmlResult<Vec<T>> {
    let mut capacity = INITIAL_LIST_LENGTH;
    while capacity <= MAX_LIST_LENGTH {
        // The buffer is twice as long as the driver is told, because early R535 writes entries that are a third too large.
        // SAFETY: each `T` here is a C struct of numbers, for which zeros are valid.
        let mut items = vec![unsafe { zeroed::<T>() }; 2 * capacity as usize];
        let mut count = capacity;
        match nvml_try(call(items.as_mut_ptr(), &mut count)) {
            Err(NvmlError::InsufficientSize(_)) => capacity = count.max(capacity).saturating_mul(2),
            outcome => {
                items.truncate(count.min(capacity) as usize);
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

/// The memory call of drivers before 510. Its `used` includes what the driver reserves.
pub fn memory_v1(device: &Device<'_>) -> NvmlResult<nvmlMemory_t> {
    get(device, nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?)
}

pub fn gpu_instance(device: &Device<'_>) -> NvmlResult<u32> {
    get(device, nvml_sym(device.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref())?)
}

pub fn compute_instance(device: &Device<'_>) -> NvmlResult<u32> {
    get(device, nvml_sym(device.nvml().lib().nvmlDeviceGetComputeInstanceId.as_ref())?)
}

pub fn clocks_event_reasons(device: &Device<'_>) -> NvmlResult<u64> {
    get(device, nvml_sym(device.nvml().lib().nvmlDeviceGetCurrentClocksEventReasons.as_ref())?)
}

pub fn temperature(device: &Device<'_>) -> NvmlResult<i32> {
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

/// The first slice of the card that a GPU instance occupies.
pub fn placement_start(parent: &Device<'_>, gpu_instance: u32) -> NvmlResult<u32> {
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
pub fn is_licensed(device: &Device<'_>) -> NvmlResult<bool> {
    let function = nvml_sym(device.nvml().lib().nvmlDeviceGetGridLicensableFeatures_v4.as_ref())?;
    let licences: nvmlGridLicensableFeatures_t = get(device, function)?;
    let count = licences.licensableFeaturesCount as usize;
    let mut features = licences.gridLicensableFeatures.iter().take(count);
    Ok(licences.isGridLicenseSupported != 0 && features.any(|feature| feature.featureState != 0))
}

/// The wrapper cannot set a scope, and so would give NVLink figures for the first link alone.
fn tagged_field(device: &Device<'_>, id: u32, scope: u32) -> NvmlResult<nvmlFieldValue_t> {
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
pub fn field(device: &Device<'_>, id: u32, scope: u32) -> NvmlResult<Value> {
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

/// Ignores the field's type tag, because R545 tags the memory's temperature as a double and writes an integer.
pub fn field_as_u32(device: &Device<'_>, id: u32) -> NvmlResult<u32> {
    // SAFETY: the union began as zeros, and any bits are a valid integer.
    tagged_field(device, id, 0).map(|field| unsafe { field.value.uiVal })
}

#[derive(Clone, Copy, PartialEq)]
pub enum ProcessKind {
    Compute,
    Graphics,
    Mps,
}

/// Tries `_v2` first. It has the same entries as `_v3`, and early R535 gets those of `_v3` wrong.
pub fn processes(device: &Device<'_>, kind: ProcessKind) -> NvmlResult<Vec<nvmlProcessInfo_t>> {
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
    or_if_missing(call(0), || call(1))
}

pub struct UseSample {
    pub pid: u32,
    /// The sample's time since the epoch.
    pub micros: u64,
    /// The use of the SMs, the memory, the encoder and the decoder.
    pub percents: [u32; 4],
}

pub fn use_samples(device: &Device<'_>, since: u64) -> NvmlResult<Vec<UseSample>> {
    let samples = device.process_utilization_stats(since)?.into_iter().map(|sample| UseSample {
        pid: sample.pid,
        micros: sample.timestamp,
        percents: [sample.sm_util, sample.mem_util, sample.enc_util, sample.dec_util],
    });
    Ok(samples.collect())
}

pub fn newer_use_samples(device: &Device<'_>, since: u64) -> NvmlResult<Vec<UseSample>> {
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
    let samples = samples.into_iter().map(|sample| UseSample {
        pid: sample.pid,
        micros: sample.timeStamp,
        percents: [sample.smUtil, sample.memUtil, sample.encUtil, sample.decUtil],
    });
    Ok(samples.collect())
}
