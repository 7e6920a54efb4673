//! Sampling one card.

use std::mem::take;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::errors::to_fault;
use super::events::Listeners;
use super::mig::{self, MigDevice};
use super::profiling::{self, Profiler};
use super::readings::Readings;
use super::utilization::Utilization;
use super::{fields, processes};
use crate::gpu::protocol::{Card, Fault, Keys, PROCESSES, UTILIZATION};

/// Holds what must be remembered between a card's samples.
pub struct Sampler {
    nvml: &'static Nvml,
    index: u32,
    listeners: Listeners,
    utilization: Utilization,
    profiler: Profiler,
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
        let device = self.nvml.device_by_index(self.index).map_err(|error| to_fault(&error))?;
        let uuid = device.uuid().map_err(|error| to_fault(&error))?;
        card.uuid = Some(uuid.clone());
        let mut readings = Readings::new(wanted);
        let listening = self.listeners.ensure(&device, &uuid);
        readings.record_if_denied("XID events", &listening);
        card.reports_xids = listening.is_ok();
        readings.record("name", device.name());
        readings.record("minor", device.minor_number());
        readings.record("pci_bus_id", device.pci_info().map(|pci| pci.bus_id));
        card.identity = take(&mut readings.fields);

        fields::of_card(&mut readings, &device);
        let is_mig = device.mig_mode().is_ok_and(|mode| mode.current == 1);
        let instances = if is_mig { mig::devices(&device) } else { Vec::new() };
        if readings.wants_any(&[PROCESSES]) {
            let instances = if is_mig { Some(instances.as_slice()) } else { None };
            self.read_processes(card, &mut readings, &device, instances);
        }
        card.instances =
            instances.iter().map(|instance| mig::sample(instance, &device, wanted)).collect();
        if readings.wants_any(&profiling::keys()) {
            self.profiler.read(&device, &uuid, &mut readings, &mut card.instances);
        }

        if let Some(error) = readings.fatal {
            return Err(to_fault(&error));
        }
        // When a container loses its device files, every call fails and none says why.
        if !readings.fields.is_empty() && readings.fields.values().all(|value| value.is_null()) {
            return Err(to_fault(&NvmlError::Unknown));
        }
        card.fields = readings.fields;
        card.refused = readings.refused;
        Ok(())
    }

    /// `instances` is `None` unless the card is in MIG mode.
    fn read_processes(
        &mut self,
        card: &mut Card,
        readings: &mut Readings<'_>,
        device: &Device<'static>,
        instances: Option<&[MigDevice]>,
    ) {
        // The samples are read before the list, so a sampled process that is not listed has left the card. The driver
        // keeps no samples under MIG.
        let samples = if instances.is_none() { self.utilization.read(device) } else { None };
        let listed = match (processes::list(device), instances) {
            (refusal @ Err(NvmlError::NoPermission), Some(instances)) => {
                readings.record_if_denied("the XIDs of MIG instances", &refusal);
                processes::list_by_instance(instances)
            }
            (listed, _) => listed,
        };
        let card_percent = readings.fields.get(UTILIZATION).and_then(|percent| percent.as_u64());
        // Some drivers keep no samples on some cards, so an empty result means idle only if the card itself was idle.
        let samples = samples.filter(|samples| !samples.is_empty() || card_percent == Some(0));
        let listed = readings.check(&[PROCESSES], listed);
        card.has_unknown_use = samples.is_none() || listed.is_none();
        if let Some(listed) = listed {
            readings.fields.insert(PROCESSES.to_owned(), listed.len().into());
            card.processes = processes::with_utilization(listed, samples);
        }
    }
}
