//! A card's identity and readings.

use std::ffi::c_char;

use nvml_wrapper_sys::bindings::field_id::*;
use nvml_wrapper_sys::bindings::*;
use serde_json::Value;

use crate::scenario::{
    self, INVALID_ARGUMENT, Outcome, deprecated, field, need_mig_monitor, number,
};
use crate::{check_version, put, put_text, version_of};

fn small(device: nvmlDevice_t, pointer: &str) -> Outcome<u32> {
    Ok(number(device, pointer)? as u32)
}

/// `used` is without what is `reserved`.
fn memory(device: nvmlDevice_t) -> Outcome<nvmlMemory_v2_t> {
    need_mig_monitor(device)?;
    let total = number(device, "/memory/total")?;
    let used = number(device, "/memory/used")?;
    let reserved = number(device, "/memory/reserved").unwrap_or(0);
    let version = version_of::<nvmlMemory_v2_t>(2);
    Ok(nvmlMemory_v2_t { version, total, reserved, used, free: total - used - reserved })
}

/// In `fields`, a list has one value for each link, and `{"type": T, "value": V}` has a type of its own.
/// Only the bytes of that type are written.
fn fill_field(device: nvmlDevice_t, out: &mut nvmlFieldValue_t) -> Outcome {
    let given = field(device, &format!("/fields/{}", out.fieldId))?;
    let value = match (&given, out.scopeId) {
        (Value::Array(links), u32::MAX) => links.iter().filter_map(Value::as_u64).sum(),
        (Value::Array(links), link) => {
            links.get(link as usize).and_then(Value::as_u64).ok_or(INVALID_ARGUMENT)?
        }
        (typed @ Value::Object(_), _) => typed["value"].as_u64().unwrap(),
        (plain, _) => plain.as_u64().unwrap(),
    };
    let usual = match out.fieldId {
        NVML_FI_DEV_MEMORY_TEMP | NVML_FI_DEV_REMAPPED_COR..=NVML_FI_DEV_REMAPPED_FAILURE => {
            nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT
        }
        _ => nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG,
    };
    out.valueType = given["type"].as_u64().map_or(usual, |tag| tag as u32);
    out.value.ullVal = u64::MAX;
    #[allow(non_upper_case_globals, reason = "they are bindgen's names")]
    match out.valueType {
        nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT
        | nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => out.value.uiVal = value as u32,
        nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_SHORT => out.value.usVal = value as u16,
        // As R545 does, it writes an integer even where it says double.
        _ => out.value.ullVal = value,
    }
    Ok(())
}

export! {
    fn nvmlDeviceGetUUID(device: nvmlDevice_t, out: *mut c_char, length: u32) { put_text(out, length, &field(device, "/uuid")?) }
    fn nvmlDeviceGetName(device: nvmlDevice_t, out: *mut c_char, length: u32) { put_text(out, length, &field(device, "/name")?) }
    fn nvmlDeviceGetPciInfo_v3(device: nvmlDevice_t, out: &mut nvmlPciInfo_t) {
        put_text(out.busId.as_mut_ptr(), NVML_DEVICE_PCI_BUS_ID_BUFFER_SIZE, &field(device, "/pci")?)
    }
    fn nvmlDeviceGetMinorNumber(device: nvmlDevice_t, out: &mut u32) { put(out, small(device, "/minor")?) }

    fn nvmlDeviceGetUtilizationRates(device: nvmlDevice_t, out: &mut nvmlUtilization_t) {
        put(out, nvmlUtilization_t { gpu: small(device, "/utilization/0")?, memory: small(device, "/utilization/1")? })
    }
    fn nvmlDeviceGetMemoryInfo_v2(device: nvmlDevice_t, out: &mut nvmlMemory_v2_t) {
        check_version(out.version, version_of::<nvmlMemory_v2_t>(2))?;
        put(out, memory(device)?)
    }
    fn nvmlDeviceGetMemoryInfo(device: nvmlDevice_t, out: &mut nvmlMemory_t) {
        let nvmlMemory_v2_t { total, free, .. } = memory(device)?;
        put(out, nvmlMemory_t { total, used: total - free, free })
    }
    fn nvmlDeviceGetTemperature(device: nvmlDevice_t, _sensor: u32, out: &mut u32) {
        deprecated()?;
        put(out, small(device, "/temperature")?)
    }
    fn nvmlDeviceGetTemperatureV(device: nvmlDevice_t, out: &mut nvmlTemperature_t) {
        check_version(out.version, version_of::<nvmlTemperature_t>(1))?;
        put(&mut out.temperature, small(device, "/temperature")? as i32)
    }
    fn nvmlDeviceGetPowerUsage(device: nvmlDevice_t, out: &mut u32) { put(out, small(device, "/power")?) }
    fn nvmlDeviceGetEnforcedPowerLimit(device: nvmlDevice_t, out: &mut u32) { put(out, small(device, "/power_limit")?) }
    fn nvmlDeviceGetTotalEnergyConsumption(device: nvmlDevice_t, out: &mut u64) { put(out, number(device, "/energy")?) }
    fn nvmlDeviceGetClockInfo(device: nvmlDevice_t, clock: u32, out: &mut u32) { put(out, small(device, &format!("/clocks/{clock}"))?) }
    fn nvmlDeviceGetPerformanceState(device: nvmlDevice_t, out: &mut u32) { put(out, small(device, "/pstate")?) }
    fn nvmlDeviceGetCurrentClocksThrottleReasons(device: nvmlDevice_t, out: &mut u64) {
        deprecated()?;
        put(out, number(device, "/throttle")?)
    }
    fn nvmlDeviceGetCurrentClocksEventReasons(device: nvmlDevice_t, out: &mut u64) { put(out, number(device, "/throttle")?) }
    fn nvmlDeviceGetPcieReplayCounter(device: nvmlDevice_t, out: &mut u32) { put(out, small(device, "/pcie_replays")?) }
    fn nvmlDeviceGetCurrPcieLinkGeneration(device: nvmlDevice_t, out: &mut u32) { put(out, small(device, "/pcie_generation")?) }
    fn nvmlDeviceGetCurrPcieLinkWidth(device: nvmlDevice_t, out: &mut u32) { put(out, small(device, "/pcie_width")?) }
    fn nvmlDeviceGetPcieThroughput(device: nvmlDevice_t, counter: u32, out: &mut u32) { put(out, small(device, &format!("/pcie/{counter}"))?) }
    fn nvmlDeviceGetEncoderUtilization(device: nvmlDevice_t, out: &mut u32, _period: &mut u32) { put(out, small(device, "/encoder")?) }
    fn nvmlDeviceGetDecoderUtilization(device: nvmlDevice_t, out: &mut u32, _period: &mut u32) { put(out, small(device, "/decoder")?) }
    fn nvmlDeviceGetTotalEccErrors(device: nvmlDevice_t, kind: u32, counter: u32, out: &mut u64) { put(out, number(device, &format!("/ecc/{counter}/{kind}"))?) }
    fn nvmlDeviceGetViolationStatus(device: nvmlDevice_t, policy: u32, out: &mut nvmlViolationTime_t) {
        deprecated()?;
        put(&mut out.violationTime, number(device, &format!("/violations/{policy}"))?)
    }
    fn nvmlDeviceGetNvLinkErrorCounter(device: nvmlDevice_t, link: u32, counter: u32, out: &mut u64) {
        if link >= NVML_NVLINK_MAX_LINKS {
            return Err(INVALID_ARGUMENT);
        }
        put(out, number(device, &format!("/link_errors/{link}/{counter}"))?)
    }
    // `"licensed": false` is a card that has no licensing.
    fn nvmlDeviceGetGridLicensableFeatures_v4(device: nvmlDevice_t, out: &mut nvmlGridLicensableFeatures_t) {
        if let Some(state) = field(device, "/licensed")?.as_u64() {
            out.gridLicensableFeatures[0].featureState = state as u32;
            out.isGridLicenseSupported = 1;
            out.licensableFeaturesCount = 1;
        }
        Ok(())
    }
    fn nvmlDeviceGetFieldValues(device: nvmlDevice_t, count: i32, out: *mut nvmlFieldValue_t) {
        scenario::card(device)?;
        // SAFETY: the caller said that there are this many.
        for field in unsafe { std::slice::from_raw_parts_mut(out, count as usize) } {
            field.nvmlReturn = fill_field(device, field).err().unwrap_or(nvmlReturn_enum_NVML_SUCCESS);
        }
        Ok(())
    }
}
