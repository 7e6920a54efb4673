//! A card's `mig` is its list of MIG devices by slot, with null for an empty one.

use nvml_wrapper_sys::bindings::*;

use crate::put;
use crate::scenario::{
    NOT_FOUND, Outcome, card_index, field, handle, items, need_mig_monitor, number,
};

export! {
    fn nvmlDeviceGetMigMode(device: nvmlDevice_t, current: &mut u32, _pending: &mut u32) { field(device, "/mig").and_then(|_| put(current, 1)) }
    fn nvmlDeviceGetMaxMigDeviceCount(_device: nvmlDevice_t, out: &mut u32) { put(out, 7) }
    fn nvmlDeviceGetMigDeviceHandleByIndex(device: nvmlDevice_t, index: u32, out: &mut nvmlDevice_t) {
        field(device, &format!("/mig/{index}")).or(Err(NOT_FOUND))?;
        put(out, handle(card_index(device), Some(index as usize)))
    }
    fn nvmlDeviceGetGpuInstanceId(device: nvmlDevice_t, out: &mut u32) { put(out, number(device, "/gpu_instance")? as u32) }
    fn nvmlDeviceGetComputeInstanceId(device: nvmlDevice_t, out: &mut u32) { put(out, number(device, "/compute_instance")? as u32) }
    // A GPU instance's handle is that of its first MIG device.
    fn nvmlDeviceGetGpuInstanceById(device: nvmlDevice_t, id: u32, out: &mut nvmlGpuInstance_t) {
        need_mig_monitor(device)?;
        let slot = items(&field(device, "/mig")?).position(|instance| instance["gpu_instance"] == id);
        put(out, handle(card_index(device), Some(slot.ok_or(NOT_FOUND)?)).cast())
    }
    fn nvmlGpuInstanceGetInfo(instance: nvmlGpuInstance_t, out: &mut nvmlGpuInstanceInfo_t) {
        put(&mut out.placement.start, number(instance.cast(), "/start")? as u32)
    }
}
