//! The NVML calls that nvml-wrapper lacks.
#![allow(unsafe_code, reason = "calls into NVML through the wrapper's own symbols")]

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::SampleValueType;
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{
    nvmlDevice_t, nvmlFieldValue_t, nvmlGridLicensableFeatures_t, nvmlMemory_t, nvmlReturn_t,
};
use serde_json::Value;

type Getter<T> = unsafe extern "C" fn(nvmlDevice_t, *mut T) -> nvmlReturn_t;

/// Calls a function that fills one plain C value.
fn get<T: Copy>(device: &Device<'_>, function: &Getter<T>) -> Result<T, NvmlError> {
    // SAFETY: each `T` here is a number or a C struct of numbers, for which zeros are valid. The
    // handle came from this library, and the function writes one `T`.
    unsafe {
        let mut value = std::mem::zeroed();
        nvml_try(function(device.handle(), &mut value)).map(|()| value)
    }
}

/// For drivers before 510. Its `used` includes what the driver reserves.
pub fn memory_v1(device: &Device<'_>) -> Result<nvmlMemory_t, NvmlError> {
    get(device, nvml_sym(device.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?)
}

pub fn gpu_instance(device: &Device<'_>) -> Result<u32, NvmlError> {
    get(device, nvml_sym(device.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref())?)
}

pub fn compute_instance(device: &Device<'_>) -> Result<u32, NvmlError> {
    get(device, nvml_sym(device.nvml().lib().nvmlDeviceGetComputeInstanceId.as_ref())?)
}

pub fn is_licensed(device: &Device<'_>) -> Result<bool, NvmlError> {
    let licences: nvmlGridLicensableFeatures_t = get(
        device,
        nvml_sym(device.nvml().lib().nvmlDeviceGetGridLicensableFeatures_v4.as_ref())?,
    )?;
    if licences.isGridLicenseSupported == 0 {
        return Err(NvmlError::NotSupported);
    }
    Ok(licences
        .gridLicensableFeatures
        .iter()
        .take(licences.licensableFeaturesCount as usize)
        .any(|feature| feature.featureState != 0))
}

/// The wrapper cannot set a scope, and so would give NVLink figures for the first link alone.
pub fn field_value(device: &Device<'_>, id: u32, scope: u32) -> Result<Value, NvmlError> {
    let function = nvml_sym(device.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    // SAFETY: zeros are a valid field, and the function is told that there is one.
    let field = unsafe {
        let mut field = nvmlFieldValue_t { fieldId: id, scopeId: scope, ..std::mem::zeroed() };
        nvml_try(function(device.handle(), 1, &mut field))?;
        field
    };
    nvml_try(field.nvmlReturn)?;
    Ok(
        match SampleValue::from_tag_and_union(
            &SampleValueType::try_from(field.valueType)?,
            field.value,
        ) {
            SampleValue::F64(value) => value.into(),
            SampleValue::U32(value) => value.into(),
            SampleValue::U64(value) => value.into(),
            SampleValue::I64(value) => value.into(),
        },
    )
}
