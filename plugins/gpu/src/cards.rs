//! The driver, each card and each MIG instance.

use std::collections::BTreeMap;

use gaugelet_sdk::families::{Declared, declare};
use gaugelet_sdk::gpu::card;
use gaugelet_sdk::{
    Family, Labels, Measure, Output, Quantity, Rate, Reading, Result, Row, Setup, Snapshot,
};

use crate::Settings;
use crate::fields::{self, Scope};
use crate::holders::{HolderMap, Holders};

const NVLINK_KIB: Quantity = Quantity::sum(&[card("nvlink_tx_kib"), card("nvlink_rx_kib")]);

/// A card in this collection.
pub struct Card<'a> {
    pub row: Row<'a>,
    pub index: &'a str,
    pub labels: Labels,
    /// The label sets of its `DCGM_` series, which name its pod or its jobs too.
    pub held: Vec<Labels>,
}

/// By UUID.
pub type CardMap<'a> = BTreeMap<&'a str, Card<'a>>;

pub struct Cards {
    settings: Settings,
    no_labels: Labels,
    hostname: Reading<str>,
    driver: Health,
    driver_version: Reading<str>,
    health: Health,
    index: Reading<str>,
    name: Reading<str>,
    pci_bus_id: Reading<str>,
    minor: (Family, Reading<str>),
    holders: Holders,
    instance_card: Reading<str>,
    instance_id: Reading<str>,
    instance_name: Reading<str>,
    of_cards: Declared,
    of_instances: Declared,
    nvlink: (Family, Measure),
    nvlink_rates: BTreeMap<String, Rate>,
}

struct Health {
    family: Family,
    up: Reading<f64>,
    reason: Reading<str>,
}

impl Health {
    fn new(setup: &mut Setup, table: &str, name: &str, help: &str) -> Result<Health> {
        Ok(Health {
            family: setup.gauge(name, help)?,
            up: setup.reading(table, "up")?,
            reason: setup.reading(table, "reason")?,
        })
    }

    fn report(&self, row: Row<'_>, labels: &Labels, output: &mut Output) {
        output.set(
            self.family,
            &labels.with(&[("reason", row.get(&self.reason).unwrap_or_default())]),
            row.get(&self.up),
        );
    }
}

impl Cards {
    pub fn new(setup: &mut Setup, settings: Settings) -> Result<Cards> {
        Ok(Cards {
            no_labels: Labels::none(),
            hostname: setup.reading("machine:info", "hostname")?,
            driver: Health::new(
                setup,
                "gpu:driver",
                "gpu_driver_up",
                "1 if the driver answers, or 0 with the reason.",
            )?,
            driver_version: setup.reading("gpu:driver", "version")?,
            health: Health::new(
                setup,
                "gpu:devices",
                "gpu_up",
                "1 if the card answers, or 0 with the reason.",
            )?,
            index: setup.reading("gpu:devices", "index")?,
            name: setup.reading("gpu:devices", "name")?,
            pci_bus_id: setup.reading("gpu:devices", "pci_bus_id")?,
            minor: (
                setup.gauge("gpu_info", "Always 1, with the N of /dev/nvidiaN as minor_number.")?,
                setup.reading("gpu:devices", "minor")?,
            ),
            instance_card: setup.reading("gpu:instances", "gpu")?,
            instance_id: setup.reading("gpu:instances", "gpu_instance")?,
            instance_name: setup.reading("gpu:instances", "name")?,
            of_cards: declare(setup, &fields::chosen(Scope::Card, &settings.fields)?)?,
            of_instances: declare(setup, &fields::chosen(Scope::Instance, &settings.fields)?)?,
            nvlink: (
                setup.gauge(
                    fields::NVLINK_BANDWIDTH,
                    "NVLink data in both directions, in 1000 KiB a second.",
                )?,
                setup.measure(&NVLINK_KIB)?,
            ),
            nvlink_rates: BTreeMap::new(),
            holders: Holders::new(setup)?,
            settings,
        })
    }

    /// The family `gpu_up`.
    pub fn up(&self) -> Family {
        self.health.family
    }

    /// The label that names the host.
    pub fn on_host(&self, snapshot: &Snapshot) -> Labels {
        let hostname = self.settings.hostname.as_deref().or(snapshot.machine().get(&self.hostname));
        self.no_labels.with(&[(&self.settings.hostname_label, hostname.unwrap_or_default())])
    }

    pub fn report<'a>(&mut self, snapshot: &'a Snapshot, output: &mut Output) -> CardMap<'a> {
        let machine = snapshot.machine();
        let on_host = self.on_host(snapshot);
        self.driver.report(machine.row(""), &on_host, output);

        let holders = self.holders.find(snapshot);
        let mut cards = CardMap::new();
        for row in machine.rows(&self.index) {
            let text = |reading| row.get(reading).unwrap_or_default();
            let index = text(&self.index);
            // dcgm-exporter puts the index here, though it looks like a device file.
            let device = row.get(&self.index).map(|index| format!("nvidia{index}"));
            let labels = on_host.with(&[
                ("gpu", index),
                ("UUID", row.key()),
                ("pci_bus_id", text(&self.pci_bus_id)),
                ("device", &device.unwrap_or_default()),
                ("modelName", text(&self.name)),
                ("DCGM_FI_DRIVER_VERSION", machine.get(&self.driver_version).unwrap_or_default()),
            ]);
            self.health.report(row, &labels, output);
            output.set(self.minor.0, &labels.with(&[("minor_number", text(&self.minor.1))]), 1.0);
            let held = holders.labels_of(&[row.key()], &labels);
            set_all(&self.of_cards, row, &held, output);

            let rate = self.nvlink_rates.entry(row.key().to_owned()).or_default();
            let kib_per_second =
                rate.update(snapshot.read_time(&self.index), row.get(&self.nvlink.1));
            for labels in &held {
                output.set(self.nvlink.0, labels, kib_per_second.map(|rate| rate / 1e3));
            }
            let card = Card { row, index, labels, held };
            self.report_instances(snapshot, &card, &holders, output);
            cards.insert(row.key(), card);
        }
        cards
    }

    /// Memory and profiling: of each MIG instance if there are any, so that sums stay right.
    fn report_instances(
        &self,
        snapshot: &Snapshot,
        card: &Card<'_>,
        holders: &HolderMap<'_>,
        output: &mut Output,
    ) {
        // The compute instances of one GPU instance share its memory and its figures.
        let mut instances = BTreeMap::<&str, Vec<Row<'_>>>::new();
        for row in snapshot.machine().rows(&self.instance_card) {
            if row.get(&self.instance_card) == Some(card.row.key())
                && let Some(id) = row.get(&self.instance_id)
            {
                instances.entry(id).or_default().push(row);
            }
        }
        if instances.is_empty() {
            set_all(&self.of_instances, card.row, &card.held, output);
        }
        for (id, rows) in instances {
            let name = rows[0].get(&self.instance_name).unwrap_or_default();
            let labels = card.labels.with(&[("GPU_I_ID", id), ("GPU_I_PROFILE", profile(name))]);
            let devices: Vec<_> = rows.iter().map(|row| row.key()).collect();
            set_all(&self.of_instances, rows[0], &holders.labels_of(&devices, &labels), output);
        }
    }
}

/// A workload's or the machine's labels, with those that say which card and MIG instance is meant.
pub fn place_labels(cards: &CardMap<'_>, labels: &Labels, uuid: &str, instance: &str) -> Labels {
    let index = cards.get(uuid).map_or("", |card| card.index);
    labels.with(&[("gpu", index), ("UUID", uuid), ("GPU_I_ID", instance)])
}

fn set_all(families: &Declared, row: Row<'_>, label_sets: &[Labels], output: &mut Output) {
    for labels in label_sets {
        for (family, measure) in families {
            output.set(*family, labels, row.get(measure));
        }
    }
}

/// `3g.40gb` from `NVIDIA A100 MIG 3g.40gb`, or from `... MIG 1c.3g.40gb` for one of its compute instances.
fn profile(name: &str) -> &str {
    let profile = name.rsplit_once("MIG ").map_or("", |(_, profile)| profile);
    profile.split_once("c.").map_or(profile, |(_, whole)| whole)
}
