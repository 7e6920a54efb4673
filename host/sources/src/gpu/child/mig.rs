//! Finding and reading the MIG devices of a card.

use nvml_wrapper::Device;

use super::readings::Readings;
use super::{fields, raw};
use crate::gpu::protocol::{Instance, Keys};

/// A MIG device's handle, with what identifies the device.
pub struct MigDevice {
    slot: u32,
    uuid: String,
    pub gpu_instance: Option<u32>,
    pub device: Device<'static>,
}

pub fn sample(instance: &MigDevice, parent: &Device<'_>, wanted: &Keys) -> Instance {
    let mut readings = Readings::new(wanted);
    readings.record("name", instance.device.name());
    readings.record("compute_instance", raw::compute_instance(&instance.device));
    fields::memory(&mut readings, &instance.device);
    readings.fields.insert("index".to_owned(), instance.slot.into());
    if let Some(id) = instance.gpu_instance {
        readings.fields.insert("gpu_instance".to_owned(), id.into());
        readings.record("placement_start", raw::placement_start(parent, id));
    }
    Instance { uuid: instance.uuid.clone(), fields: readings.fields }
}

pub fn devices(parent: &Device<'static>) -> Vec<MigDevice> {
    let instances = (0..parent.mig_device_count().unwrap_or(0)).filter_map(|slot| {
        let device = parent.mig_device_by_index(slot).ok()?;
        let gpu_instance = raw::gpu_instance(&device).ok();
        Some(MigDevice { slot, uuid: device.uuid().ok()?, gpu_instance, device })
    });
    instances.collect()
}
