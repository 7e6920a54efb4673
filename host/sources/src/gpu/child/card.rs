//! Sampling one card, and what must be remembered between its samples.

use std::mem::take;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::events::Listeners;
use super::gatherer::Gatherer;
use super::profiling::{self, Profiler};
use super::utilization::Utilization;
use super::{fault, fields, processes, raw};
use crate::gpu::protocol::{Card, Fault, Instance, Keys, PROCESSES, UTILIZATION};

pub struct Sampler {
    nvml: &'static Nvml,
    index: u32,
    listeners: Listeners,
    utilization: Utilization,
    profiler: Profiler,
}

pub struct MigDevice {
    slot: u32,
    uuid: String,
    pub gpu_instance: Option<u32>,
    pub device: Device<'static>,
}

impl Sampler {
    pub fn new(nvml: &'static Nvml, index: u32, listeners: Listeners) -> Sampler {
        let utilization = Utilization::default();
        Sampler { nvml, index, listeners, utilization, profiler: Profiler::default() }
    }

    pub fn sample(&mut self, wanted: &Keys) -> Card {
        let mut card = Card { index: Some(self.index), ..Card::default() };
        match self.read(&mut card, wanted) {
            Ok(()) => card,
            Err(fault) => card.down(fault),
        }
    }

    fn read(&mut self, card: &mut Card, wanted: &Keys) -> Result<(), Fault> {
        let device = self.nvml.device_by_index(self.index).map_err(|error| fault(&error))?;
        let uuid = card.uuid.insert(device.uuid().map_err(|error| fault(&error))?).clone();
        let mut found = Gatherer::new(wanted);
        let listening = self.listeners.ensure(&device, &uuid);
        found.note_refusal("XID events", &listening);
        card.reports_xids = listening.is_ok();
        found.always("name", device.name());
        found.always("minor", device.minor_number());
        found.always("pci_bus_id", device.pci_info().map(|pci| pci.bus_id));
        card.identity = take(&mut found.fields);

        fields::of_card(&mut found, &device);
        let is_mig = device.mig_mode().is_ok_and(|mode| mode.current == 1);
        let instances = if is_mig { mig_devices(&device) } else { Vec::new() };
        if found.wants_any(&[PROCESSES]) {
            self.read_processes(card, &mut found, &device, is_mig.then_some(instances.as_slice()));
        }
        card.instances = instances.iter().map(|one| describe(one, &device, wanted)).collect();
        if found.wants_any(&profiling::keys()) {
            self.profiler.read(&device, &uuid, &mut found, &mut card.instances);
        }

        if let Some(error) = found.fatal {
            return Err(fault(&error));
        }
        // As when a container loses its device files: every call fails, and none says why.
        if !found.fields.is_empty() && found.fields.values().all(|value| value.is_null()) {
            return Err(fault(&NvmlError::Unknown));
        }
        card.fields = found.fields;
        card.refused = found.refused;
        Ok(())
    }

    /// `instances` is `None` unless the card is in MIG mode.
    fn read_processes(
        &mut self,
        card: &mut Card,
        found: &mut Gatherer<'_>,
        device: &Device<'static>,
        instances: Option<&[MigDevice]>,
    ) {
        // Samples come first, so that a process which has one and is not listed has left. MIG has none.
        let samples = if instances.is_none() { self.utilization.read(device) } else { None };
        let listed = match (processes::list(device), instances) {
            (refusal @ Err(NvmlError::NoPermission), Some(instances)) => {
                found.note_refusal("the XIDs of MIG instances", &refusal);
                processes::list_each(instances)
            }
            (listed, _) => listed,
        };
        let card_percent = found.fields.get(UTILIZATION).and_then(|percent| percent.as_u64());
        // No sample means idle only if the card was idle too. Some drivers keep none on some cards.
        let samples = samples.filter(|samples| !samples.is_empty() || card_percent == Some(0));
        let listed = found.check(&[PROCESSES], listed);
        card.has_unknown_use = samples.is_none() || listed.is_none();
        if let Some(listed) = listed {
            found.fields.insert(PROCESSES.to_owned(), listed.len().into());
            card.processes = processes::join(listed, samples);
        }
    }
}

fn describe(instance: &MigDevice, parent: &Device<'_>, wanted: &Keys) -> Instance {
    let mut found = Gatherer::new(wanted);
    found.always("name", instance.device.name());
    found.always("compute_instance", raw::compute_instance(&instance.device));
    fields::memory(&mut found, &instance.device);
    found.fields.insert("index".to_owned(), instance.slot.into());
    if let Some(id) = instance.gpu_instance {
        found.fields.insert("gpu_instance".to_owned(), id.into());
        found.always("placement_start", raw::placement_start(parent, id));
    }
    Instance { uuid: instance.uuid.clone(), fields: found.fields }
}

fn mig_devices(parent: &Device<'static>) -> Vec<MigDevice> {
    let instances = (0..parent.mig_device_count().unwrap_or(0)).filter_map(|slot| {
        let device = parent.mig_device_by_index(slot).ok()?;
        let gpu_instance = raw::gpu_instance(&device).ok();
        Some(MigDevice { slot, uuid: device.uuid().ok()?, gpu_instance, device })
    });
    instances.collect()
}
