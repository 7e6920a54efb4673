//! The many ways in which runtimes and schedulers name a GPU.

use super::protocol::{Card, Fault, Instance};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    All,
    First(usize),
    /// An index, a UUID or the start of one, or `CARD:SLOT` for a MIG device.
    Named(String),
    /// The number in `/dev/nvidiaN`, which need not be the index.
    Minor(u64),
    InstanceByMinor {
        minor: u64,
        gpu_instance: u32,
    },
    InstanceByIndex {
        index: u32,
        gpu_instance: u32,
    },
    /// The MIG instance that begins at this slice of a card. The profile is as in `1g10gb`.
    Placement {
        minor: u64,
        start: u64,
        profile: String,
    },
    /// A position among all the devices, where a MIG card counts once for each of its own.
    Position {
        number: usize,
        order: Order,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Order {
    #[default]
    Index,
    Minor,
}

/// A whole card, or one MIG device of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Device {
    /// The card's key.
    pub card: String,
    /// Its own UUID, or the card's key.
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

impl Selector {
    /// A name that NVIDIA's container toolkit takes, plain or as CDI has it: `0`, `gpu0`, `mig0:1`,
    /// `nvidia.com/gpu=GPU-8f6...` or `all`.
    pub fn of_toolkit(name: &str) -> Selector {
        let name = name.split_once("nvidia.com/gpu=").map_or(name, |(_, name)| name);
        let typed = name.strip_prefix("gpu").or(name.strip_prefix("mig"));
        match typed.filter(|rest| rest.starts_with(|first: char| first.is_ascii_digit())) {
            Some(index) => Selector::Named(index.to_owned()),
            None if name == "all" => Selector::All,
            None => Selector::Named(name.to_owned()),
        }
    }

    /// An id that the kubelet has from a device plugin or from DRA.
    pub fn of_kubelet(id: &str) -> Selector {
        // A shared card is listed once for each share, as `UUID::N`.
        let named = || Selector::Named(id.split("::").next().unwrap_or(id).to_owned());
        Selector::of_gke(id).or_else(|| Selector::of_dra(id)).unwrap_or_else(named)
    }

    /// `nvidia1` or `nvidia1/gi2`, and either with `/vgpu3` for a share.
    fn of_gke(id: &str) -> Option<Selector> {
        let mut parts = id.strip_prefix("nvidia")?.split('/');
        let minor = parts.next()?.parse().ok()?;
        Some(match parts.next().and_then(|part| part.strip_prefix("gi")) {
            Some(id) => Selector::InstanceByMinor { minor, gpu_instance: id.parse().ok()? },
            None => Selector::Minor(minor),
        })
    }

    /// `gpu-1`, or `gpu-1-mig-PROFILE-ID-START`. Earlier releases have `gpu-1-mig-ID-START-SIZE`.
    fn of_dra(id: &str) -> Option<Selector> {
        let rest = id.strip_prefix("gpu-")?;
        let Some((minor, instance)) = rest.split_once("-mig-") else {
            return Some(Selector::Minor(rest.parse().ok()?));
        };
        let mut parts = instance.rsplitn(3, '-');
        let (last, middle, profile) = (parts.next()?, parts.next()?, parts.next()?);
        let start = if profile.parse::<u32>().is_ok() { middle } else { last };
        Some(Selector::Placement {
            minor: minor.parse().ok()?,
            start: start.parse().ok()?,
            profile: letters_and_digits(profile),
        })
    }

    pub fn resolve(&self, cards: &[Card]) -> Vec<Device> {
        if let Selector::Position { number, order } = self {
            return in_order(cards, *order).into_iter().skip(*number).take(1).collect();
        }
        let mut devices = Vec::new();
        for card in cards {
            if self.names_card(card) {
                devices.push(Device::new(card, None));
            }
            let named = card.instances.iter().filter(|own| self.names_instance(card, own));
            devices.extend(named.map(|instance| Device::new(card, Some(instance))));
        }
        devices
    }

    fn names_card(&self, card: &Card) -> bool {
        let index = current_index(card);
        match self {
            Selector::All => card.index.is_some(),
            Selector::First(count) => index.is_some_and(|index| (index as usize) < *count),
            Selector::Minor(minor) => card.minor() == Some(*minor),
            Selector::Named(name) => {
                let uuid = card.uuid.as_deref().unwrap_or_default();
                (index.is_some() && name.parse().ok() == index)
                    || (name.len() > "GPU-".len() && uuid.starts_with(name.as_str()))
            }
            _ => false,
        }
    }

    fn names_instance(&self, card: &Card, instance: &Instance) -> bool {
        match self {
            Selector::Named(name) => {
                let number = |key| instance.number(key).map(|n| n.to_string()).unwrap_or_default();
                let by_slot = format!("{}:{}", card.index.unwrap_or_default(), number("index"));
                let ids = format!("{}/{}", number("gpu_instance"), number("compute_instance"));
                [&instance.uuid, &by_slot, &format!("MIG-{}/{ids}", card.key())].contains(&name)
            }
            Selector::InstanceByMinor { minor, gpu_instance } => {
                card.minor() == Some(*minor) && instance.gpu_instance() == Some(*gpu_instance)
            }
            Selector::InstanceByIndex { index, gpu_instance } => {
                card.index == Some(*index) && instance.gpu_instance() == Some(*gpu_instance)
            }
            Selector::Placement { minor, start, profile } => {
                card.minor() == Some(*minor)
                    && match instance.number("placement_start") {
                        Some(own) => own == *start,
                        // Reading a placement takes a privilege.
                        None => is_only_one_of(profile, card, instance),
                    }
            }
            _ => false,
        }
    }
}

/// A card that the driver no longer lists has given its index to another.
fn current_index(card: &Card) -> Option<u32> {
    card.index.filter(|_| !card.is_down_as(Fault::MISSING))
}

/// A scheduler keeps the numbers that it gave out at its start, so a card that is missing keeps its place.
fn in_order(cards: &[Card], order: Order) -> Vec<Device> {
    let mut cards: Vec<_> = cards.iter().filter(|card| card.index.is_some()).collect();
    if order == Order::Minor {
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

fn is_only_one_of(profile: &str, card: &Card, instance: &Instance) -> bool {
    let has_profile = |instance: &Instance| {
        let name = instance.fields.get("name").and_then(|name| name.as_str()).unwrap_or_default();
        name.rsplit_once("MIG ").is_some_and(|(_, own)| letters_and_digits(own) == profile)
    };
    has_profile(instance) && card.instances.iter().filter(|other| has_profile(other)).count() == 1
}

fn letters_and_digits(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).collect()
}
