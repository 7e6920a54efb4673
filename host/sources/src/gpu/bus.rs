//! NVIDIA's cards on the PCI bus, which show whether or not a driver works.

use std::fs;
use std::path::Path;

use rustix::fs::{Access, access};

use super::protocol::Card;
use gaugelet_cgroupfs::files::{names_in, read_text};

const NVIDIA: &str = "0x10de";
/// VGA and 3D controllers. The same vendor makes bridges and audio functions.
const CLASSES: [&str; 2] = ["0x0300", "0x0302"];
/// A driver with one of these in its name keeps a card for a virtual machine.
const PASSTHROUGH_DRIVERS: [&str; 3] = ["vfio", "pci-stub", "pciback"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address {
    domain: u32,
    bus: u32,
    device: u32,
}

impl Address {
    /// From sysfs's `0000:3b:00.0`, NVML's `00000000:3B:00.0` or the kernel log's `0000:3b:00`.
    pub fn parse(text: &str) -> Option<Address> {
        let mut parts = text.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok());
        Some(Address { domain: parts.next()??, bus: parts.next()??, device: parts.next()?? })
    }

    pub fn of(card: &Card) -> Option<Address> {
        Address::parse(card.pci_bus_id()?)
    }

    /// As NVML writes it.
    fn bus_id(self) -> String {
        format!("{:08X}:{:02X}:{:02X}.0", self.domain, self.bus, self.device)
    }
}

#[derive(Default)]
pub struct Bus {
    /// Those that the driver should list, with as much identity as the kernel has.
    pub cards: Vec<Card>,
    passed_through: Vec<Address>,
}

impl Bus {
    pub fn scan(root: &Path) -> Bus {
        let mut bus = Bus::default();
        let devices = root.join("sys/bus/pci/devices");
        for name in names_in(&devices) {
            let device = devices.join(&name);
            let Some(address) = Address::parse(&name).filter(|_| is_card(&device)) else {
                continue;
            };
            let link = fs::read_link(device.join("driver")).unwrap_or_default();
            let driver = link.file_name().unwrap_or_default().to_string_lossy();
            if PASSTHROUGH_DRIVERS.iter().any(|name| driver.contains(name)) {
                bus.passed_through.push(address);
                continue;
            }
            let described = root.join("proc/driver/nvidia/gpus");
            let information = read_text(described.join(&name).join("information")).ok();
            let card = card_at(address, information.as_deref().unwrap_or_default());
            // A container or a job that was given some cards cannot tell how the others are.
            let is_masked = information.is_none() && described.is_dir();
            if driver != "nvidia" || !(is_masked || is_withheld(&card)) {
                bus.cards.push(card);
            }
        }
        bus
    }

    pub fn is_passed_through(&self, card: &Card) -> bool {
        Address::of(card).is_some_and(|address| self.passed_through.contains(&address))
    }
}

/// A virtual function is only a part of one.
fn is_card(device: &Path) -> bool {
    let text = |file| read_text(device.join(file)).unwrap_or_default();
    text("vendor").trim() == NVIDIA
        && CLASSES.iter().any(|class| text("class").starts_with(class))
        && !device.join("physfn").exists()
}

/// Whether its device file is absent or forbidden here. Unlike opening it, asking does not wake the card.
fn is_withheld(card: &Card) -> bool {
    card.minor()
        .is_some_and(|minor| access(format!("/dev/nvidia{minor}"), Access::READ_OK).is_err())
}

/// From lines such as `GPU UUID: GPU-926ecdb0-...` and `Device Minor: 0`. What the driver could not
/// ask the card is question marks.
fn card_at(address: Address, information: &str) -> Card {
    let value = |key: &str| {
        let value = information.lines().find_map(|line| line.strip_prefix(key))?;
        Some(value.trim()).filter(|value| !value.contains('?'))
    };
    let minor = value("Device Minor:").and_then(|minor| minor.parse::<u64>().ok());
    let mut card = Card { uuid: value("GPU UUID:").map(str::to_owned), ..Card::default() };
    card.identity.insert("pci_bus_id".to_owned(), address.bus_id().into());
    card.identity.extend(value("Model:").map(|name| ("name".to_owned(), name.into())));
    card.identity.extend(minor.map(|minor| ("minor".to_owned(), minor.into())));
    card
}
