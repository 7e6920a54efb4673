//! NVIDIA's cards on the PCI bus, which show whether or not a driver works.

use std::fs;
use std::path::Path;

use gaugelet_cgroupfs::files::{names_in, read_text};
use rustix::fs::{Access, access};

use super::protocol::Card;

const NVIDIA_VENDOR_ID: &str = "0x10de";
/// VGA and 3D controllers. The same vendor makes bridges and audio functions.
const GPU_CLASSES: [&str; 2] = ["0x0300", "0x0302"];
/// A driver with one of these in its name keeps a card for a virtual machine.
const PASSTHROUGH_DRIVERS: [&str; 3] = ["vfio", "pci-stub", "pciback"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address {
    domain: u32,
    bus: u32,
    device: u32,
}

impl Address {
    /// Parses sysfs's `0000:3b:00.0`, NVML's `00000000:3B:00.0` or the kernel log's `0000:3b:00`.
    pub fn parse(text: &str) -> Option<Address> {
        let mut parts = text.split([':', '.']).map(|part| u32::from_str_radix(part, 16).ok());
        Some(Address { domain: parts.next()??, bus: parts.next()??, device: parts.next()?? })
    }

    pub fn of(card: &Card) -> Option<Address> {
        Address::parse(card.pci_bus_id()?)
    }

    /// The address as NVML writes it.
    fn bus_id(self) -> String {
        format!("{:08X}:{:02X}:{:02X}.0", self.domain, self.bus, self.device)
    }
}

#[derive(Default)]
pub struct Bus {
    /// The cards that the driver should list, with as much identity as the kernel has.
    pub cards: Vec<Card>,
    passed_through: Vec<Address>,
}

impl Bus {
    pub fn scan(root: &Path) -> Bus {
        let mut bus = Bus::default();
        let devices = root.join("sys/bus/pci/devices");
        for name in names_in(&devices) {
            let device = devices.join(&name);
            let Some(address) = Address::parse(&name) else { continue };
            if !is_card(&device) {
                continue;
            }
            let link = fs::read_link(device.join("driver")).unwrap_or_default();
            let driver = link.file_name().unwrap_or_default().to_string_lossy();
            if PASSTHROUGH_DRIVERS.iter().any(|name| driver.contains(name)) {
                bus.passed_through.push(address);
                continue;
            }
            let driver_files = root.join("proc/driver/nvidia/gpus");
            let information = read_text(driver_files.join(&name).join("information")).ok();
            let card = parse_information(address, information.as_deref().unwrap_or_default());
            // Inside a container or a job that was given some cards, the others are hidden and must not count as down.
            let is_masked = information.is_none() && driver_files.is_dir();
            if driver != "nvidia" || !(is_masked || is_inaccessible(&card)) {
                bus.cards.push(card);
            }
        }
        bus
    }

    pub fn is_passed_through(&self, card: &Card) -> bool {
        Address::of(card).is_some_and(|address| self.passed_through.contains(&address))
    }
}

/// A virtual function, which has a `physfn` link, is only part of a card.
fn is_card(device: &Path) -> bool {
    let text = |file| read_text(device.join(file)).unwrap_or_default();
    text("vendor").trim() == NVIDIA_VENDOR_ID
        && GPU_CLASSES.iter().any(|class| text("class").starts_with(class))
        && !device.join("physfn").exists()
}

/// Whether the card's device file is absent or forbidden here. Unlike `open`, `access` does not wake the card.
fn is_inaccessible(card: &Card) -> bool {
    card.minor()
        .is_some_and(|minor| access(format!("/dev/nvidia{minor}"), Access::READ_OK).is_err())
}

/// Parses lines such as `GPU UUID: GPU-926ecdb0-...` and `Device Minor: 0`. The driver writes question marks for a
/// value that it could not read from the card.
fn parse_information(address: Address, information: &str) -> Card {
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
