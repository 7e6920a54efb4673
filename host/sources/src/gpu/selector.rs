//! Matching a selector to the cards and MIG devices that it names.

use super::protocol::{Card, Fault, Instance};
use crate::runtimes::{CardOrder, GpuSelector, normalize_profile};

/// A whole card, or one of a card's MIG devices.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Device {
    /// The card's key.
    pub card: String,
    /// The MIG device's UUID, or the card's key.
    pub key: String,
    pub gpu_instance: Option<u32>,
}

impl Device {
    fn new(card: &Card, instance: Option<&Instance>) -> Device {
        Device {
            card: card.key(),
            key: instance.map_or_else(|| card.key(), |instance| instance.uuid.clone()),
            gpu_instance: instance.and_then(Instance::gpu_instance),
        }
    }
}

pub fn resolve(selector: &GpuSelector, cards: &[Card]) -> Vec<Device> {
    if let GpuSelector::Position { number, order } = selector {
        return devices_in_order(cards, *order).into_iter().skip(*number).take(1).collect();
    }
    let mut devices = Vec::new();
    for card in cards {
        if names_card(selector, card) {
            devices.push(Device::new(card, None));
        }
        for instance in &card.instances {
            if names_instance(selector, card, instance) {
                devices.push(Device::new(card, Some(instance)));
            }
        }
    }
    devices
}

fn names_card(selector: &GpuSelector, card: &Card) -> bool {
    // A card that the driver no longer lists has lost its index to another card.
    let index = if card.is_down_as(Fault::MISSING) { None } else { card.index };
    match selector {
        GpuSelector::All => card.index.is_some(),
        GpuSelector::First(count) => index.is_some_and(|index| (index as usize) < *count),
        GpuSelector::Minor(minor) => card.minor() == Some(*minor),
        GpuSelector::Named(name) => {
            let uuid = card.uuid.as_deref().unwrap_or_default();
            let is_index = index.is_some() && name.parse().ok() == index;
            let is_uuid_prefix = name.len() > "GPU-".len() && uuid.starts_with(name.as_str());
            is_index || is_uuid_prefix
        }
        _ => false,
    }
}

fn names_instance(selector: &GpuSelector, card: &Card, instance: &Instance) -> bool {
    match selector {
        GpuSelector::Named(name) => {
            let number = |key| instance.number(key).map(|n| n.to_string()).unwrap_or_default();
            let by_slot = format!("{}:{}", card.index.unwrap_or_default(), number("index"));
            let by_ids = format!(
                "MIG-{}/{}/{}",
                card.key(),
                number("gpu_instance"),
                number("compute_instance")
            );
            [&instance.uuid, &by_slot, &by_ids].contains(&name)
        }
        GpuSelector::InstanceByMinor { minor, gpu_instance } => {
            card.minor() == Some(*minor) && instance.gpu_instance() == Some(*gpu_instance)
        }
        GpuSelector::InstanceByIndex { index, gpu_instance } => {
            card.index == Some(*index) && instance.gpu_instance() == Some(*gpu_instance)
        }
        GpuSelector::Placement { minor, start, profile } if card.minor() == Some(*minor) => {
            match instance.number("placement_start") {
                Some(actual_start) => actual_start == *start,
                // Reading a placement needs a privilege. Without it, only a unique profile identifies an instance.
                None => is_only_instance_with(profile, card, instance),
            }
        }
        _ => false,
    }
}

/// A scheduler keeps the numbers that it gave out when it started, so a missing card keeps its position.
fn devices_in_order(cards: &[Card], order: CardOrder) -> Vec<Device> {
    let mut cards: Vec<_> = cards.iter().filter(|card| card.index.is_some()).collect();
    if order == CardOrder::Minor {
        cards.sort_by_key(|card| card.minor());
    } else if cards.iter().any(|card| card.is_down_as(Fault::MISSING)) {
        cards.sort_by_key(|card| card.pci_bus_id());
    }
    let devices_of = |card: &Card| match card.instances.as_slice() {
        [] => vec![Device::new(card, None)],
        instances => instances.iter().map(|instance| Device::new(card, Some(instance))).collect(),
    };
    cards.into_iter().flat_map(devices_of).collect()
}

fn is_only_instance_with(profile: &str, card: &Card, instance: &Instance) -> bool {
    let has_profile = |instance: &Instance| {
        let name = instance.fields.get("name").and_then(|name| name.as_str()).unwrap_or_default();
        name.rsplit_once("MIG ").is_some_and(|(_, actual)| normalize_profile(actual) == profile)
    };
    has_profile(instance) && card.instances.iter().filter(|other| has_profile(other)).count() == 1
}
