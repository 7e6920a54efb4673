//! AMD and Intel cards, from their files in sysfs.
//! <https://docs.kernel.org/gpu/amdgpu/thermal.html>

use std::collections::BTreeMap;

use gaugelet_sdk::{Reading, Result, Setup, Snapshot};

const DEVICE: &str = "file:/sys/class/drm/card*/device/{uevent,gpu_busy_percent,mem_busy_percent,mem_info_vram_used,mem_info_vram_total,mem_info_gtt_used,pcie_replay_count}";
const SENSORS: &str = "file:/sys/class/drm/card*/device/hwmon/*/{temp*_input,temp*_label,freq*_input,freq*_label,energy*_input,energy*_label,power1_average,power1_input,power1_cap,power1_max}";

const VENDORS: [(&str, &str); 3] = [("amdgpu", "amd"), ("i915", "intel"), ("xe", "intel")];

pub struct Cards {
    device: Reading<str>,
    sensors: Reading<str>,
}

/// A card in one collection.
pub struct Card<'a> {
    /// Such as `card1`. It can change at a boot.
    pub name: &'a str,
    pub pci_address: &'a str,
    pub vendor: &'static str,
    /// The device's files and its sensors', by name.
    files: BTreeMap<&'a str, &'a str>,
}

impl Cards {
    pub fn new(setup: &mut Setup) -> Result<Cards> {
        Ok(Cards {
            device: setup.reading(DEVICE, "#text")?,
            sensors: setup.reading(SENSORS, "#text")?,
        })
    }

    /// In the order of their PCI addresses.
    pub fn list<'a>(&self, snapshot: &'a Snapshot) -> Vec<Card<'a>> {
        let mut by_card = BTreeMap::<&str, BTreeMap<&str, &str>>::new();
        for reading in [&self.device, &self.sensors] {
            for row in snapshot.machine().rows(reading) {
                if let Some((card, rest)) = row.key().split_once('/')
                    && let Some((file, text)) = rest.rsplit('/').next().zip(row.get(reading))
                {
                    by_card.entry(card).or_default().insert(file, text);
                }
            }
        }
        let mut cards: Vec<_> = by_card.into_iter().filter_map(Card::new).collect();
        cards.sort_by_key(|card| card.pci_address);
        cards
    }
}

impl<'a> Card<'a> {
    /// `None` for another vendor's card, and for a connector such as `card0-DP-1`, which has no driver.
    fn new((name, files): (&'a str, BTreeMap<&'a str, &'a str>)) -> Option<Card<'a>> {
        let uevent = *files.get("uevent")?;
        let value = |key| uevent.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        let driver = value("DRIVER")?;
        let (_, vendor) = VENDORS.into_iter().find(|(own, _)| *own == driver)?;
        Some(Card { name, pci_address: value("PCI_SLOT_NAME")?, vendor, files })
    }

    /// The number in one of its files, in the kernel's unit.
    pub fn number(&self, file: &str) -> Option<f64> {
        self.files.get(file)?.parse().ok()
    }

    /// The label and the number of each sensor of a kind, such as `temp`. One with no label goes by its own name.
    pub fn sensors(&self, kind: &str) -> impl Iterator<Item = (&'a str, f64)> {
        self.files.iter().filter_map(move |(file, text)| {
            let sensor = file.strip_suffix("_input").filter(|sensor| sensor.starts_with(kind))?;
            let label = self.files.get(format!("{sensor}_label").as_str());
            Some((label.copied().unwrap_or(sensor), text.parse().ok()?))
        })
    }
}
