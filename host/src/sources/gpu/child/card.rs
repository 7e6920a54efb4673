//! Sampling one card, and what must be remembered between its samples.

use std::collections::HashMap;

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::gpm_metrics_get;
use nvml_wrapper::{Device, EventSet, GpmSample, Nvml};

use super::fields::Gatherer;
use super::{fault, processes, raw};
use crate::sources::gpu::protocol::{Card, Fault, Instance, PROCESSES, Request};

const GPM: [(&str, GpmMetricId); 9] = [
    ("gpm_graphics_percent", GpmMetricId::GraphicsUtil),
    ("gpm_sm_percent", GpmMetricId::SmUtil),
    ("gpm_sm_occupancy_percent", GpmMetricId::SmOccupancy),
    ("gpm_tensor_percent", GpmMetricId::AnyTensorUtil),
    ("gpm_dram_percent", GpmMetricId::DramBwUtil),
    ("gpm_pcie_tx_mib_per_second", GpmMetricId::PcieTxPerSec),
    ("gpm_pcie_rx_mib_per_second", GpmMetricId::PcieRxPerSec),
    ("gpm_nvlink_tx_mib_per_second", GpmMetricId::NvlinkTotalTxPerSec),
    ("gpm_nvlink_rx_mib_per_second", GpmMetricId::NvlinkTotalRxPerSec),
];
/// A failing card can raise events without end.
const MOST_EVENTS: usize = 4096;
/// What NVML reports for an XID that it cannot name.
const UNKNOWN_XID: u64 = 999;

#[derive(Default)]
pub struct CardState<'a> {
    /// A set for each card, since the wrapper frees the whole set when one registration fails.
    events: Option<EventSet<'a>>,
    utilization_seen_until: u64,
    /// GPM figures are differences of two samples. By the UUID of the card or MIG device.
    gpm_samples: HashMap<String, GpmSample<'a>>,
}

impl<'a> CardState<'a> {
    pub fn sample(&mut self, nvml: &'a Nvml, index: u32, wanted: &Request) -> Card {
        let mut card = Card { index, ..Card::default() };
        if let Err(fault) = self.read(nvml, &mut card, wanted) {
            card = Card {
                index,
                uuid: card.uuid,
                identity: card.identity,
                fault: Some(fault),
                ..Card::default()
            };
        }
        // Even from a lost card, whose last event says why.
        card.xids = self.events.as_ref().map(|events| {
            let waiting = std::iter::from_fn(|| events.wait(0).ok())
                .take(MOST_EVENTS)
                .filter_map(|event| event.event_data);
            waiting
                .map(|xid| if let XidError::Value(code) = xid { code } else { UNKNOWN_XID })
                .collect()
        });
        card
    }

    fn read(&mut self, nvml: &'a Nvml, card: &mut Card, wanted: &Request) -> Result<(), Fault> {
        let device = nvml.device_by_index(card.index).map_err(|error| fault(&error))?;
        let uuid = card.uuid.insert(device.uuid().map_err(|error| fault(&error))?).clone();
        let mut found = Gatherer::new(wanted);
        found.always("name", device.name());
        found.always("minor", device.minor_number());
        found.always("pci_bus_id", device.pci_info().map(|pci| pci.bus_id));
        card.identity = std::mem::take(&mut found.fields);

        if self.events.is_none() {
            self.events = nvml
                .create_event_set()
                .ok()
                .and_then(|set| device.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok());
        }
        found.card(&device);
        if found.wants_any(&[PROCESSES]) {
            let listed = found
                .check(&[PROCESSES], processes::read(&device, &mut self.utilization_seen_until));
            found
                .fields
                .extend(listed.as_ref().map(|listed| (PROCESSES.to_owned(), listed.len().into())));
            card.processes = listed.unwrap_or_default();
        }

        let mut earlier = std::mem::take(&mut self.gpm_samples);
        let has_gpm =
            found.wants_any(&GPM.map(|(key, _)| key)) && device.gpm_support().unwrap_or(false);
        let mut gpm =
            |found: &mut Gatherer<'_>, uuid: &str, sample: Result<GpmSample<'a>, NvmlError>| {
                let Some(sample) = found.check(&[], sample) else { return };
                let figures = earlier.remove(uuid).and_then(|earlier| {
                    gpm_metrics_get(nvml, &earlier, &sample, &GPM.map(|(_, id)| id)).ok()
                });
                for ((key, _), figure) in GPM.into_iter().zip(figures.into_iter().flatten()) {
                    found.one(key, || figure.map(|figure| figure.value));
                }
                self.gpm_samples.insert(uuid.to_owned(), sample);
            };
        let instances = mig_devices(&device);
        if has_gpm && instances.is_empty() {
            gpm(&mut found, &uuid, device.gpm_sample());
        }
        for (slot, uuid, instance) in instances {
            let mut own = Gatherer::new(wanted);
            own.always("name", instance.name());
            own.always("gpu_instance", raw::gpu_instance(&instance));
            own.always("compute_instance", raw::compute_instance(&instance));
            own.memory(&instance);
            if let Some(id) =
                own.fields.get("gpu_instance").and_then(|id| id.as_u64()).filter(|_| has_gpm)
            {
                gpm(&mut own, &uuid, device.gpm_mig_sample(id as u32));
            }
            own.fields.insert("index".to_owned(), slot.into());
            card.instances.push(Instance { uuid, fields: own.fields });
        }

        if let Some(error) = found.fatal {
            return Err(fault(&error));
        }
        // As when a container loses its device files: every call fails, and none says why.
        if !found.fields.is_empty() && found.fields.values().all(|value| value.is_null()) {
            return Err(fault(&NvmlError::Unknown));
        }
        card.fields = found.fields;
        Ok(())
    }
}

/// Each with its index and its UUID.
fn mig_devices<'a>(device: &Device<'a>) -> Vec<(u32, String, Device<'a>)> {
    let is_enabled = device.mig_mode().is_ok_and(|mode| mode.current == 1);
    let slots = if is_enabled { device.mig_device_count().unwrap_or(0) } else { 0 };
    let instances = (0..slots).filter_map(|slot| {
        let instance = device.mig_device_by_index(slot).ok()?;
        Some((slot, instance.uuid().ok()?, instance))
    });
    instances.collect()
}
