//! The driver, each card and each MIG instance.

use std::collections::BTreeMap;

use gaugelet_sdk::families::{Declared, declare};
use gaugelet_sdk::gpu::card;
use gaugelet_sdk::{
    Family, Labels, Measure, Output, Quantity, Rate, Reading, Result, Row, Setup, Snapshot,
};

use crate::Settings;
use crate::fields::{self, Scope};

const NVLINK_KIB: Quantity = Quantity::sum(&[card("nvlink_tx_kib"), card("nvlink_rx_kib")]);

/// A card in this collection.
pub struct Card<'a> {
    pub row: Row<'a>,
    pub index: &'a str,
    pub labels: Labels,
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
    allocated: Reading<str>,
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
                    "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL",
                    "NVLink data in both directions, in 1000 KiB a second.",
                )?,
                setup.measure(&NVLINK_KIB)?,
            ),
            nvlink_rates: BTreeMap::new(),
            allocated: setup.reading("gpu:allocations", "gpu")?,
            settings,
        })
    }

    pub fn report<'a>(&mut self, snapshot: &'a Snapshot, output: &mut Output) -> CardMap<'a> {
        let machine = snapshot.machine();
        let hostname =
            self.settings.hostname.as_deref().or(machine.get(&self.hostname)).unwrap_or_default();
        let on_host = self.no_labels.with(&[(&self.settings.hostname_label, hostname)]);
        self.driver.report(machine.row(""), &on_host, output);

        let holders = self.holders(snapshot);
        let mut cards = CardMap::new();
        for row in machine.rows(&self.index) {
            let text = |reading| row.get(reading).unwrap_or_default();
            let index = text(&self.index);
            let labels = on_host.with(&[
                ("gpu", index),
                ("UUID", row.key()),
                ("pci_bus_id", text(&self.pci_bus_id)),
                // dcgm-exporter puts the index here, though it looks like a device file.
                ("device", &format!("nvidia{index}")),
                ("modelName", text(&self.name)),
                ("DCGM_FI_DRIVER_VERSION", machine.get(&self.driver_version).unwrap_or_default()),
            ]);
            self.health.report(row, &labels, output);
            output.set(self.minor.0, &labels.with(&[("minor_number", text(&self.minor.1))]), 1.0);
            let held = |device: &str, labels: &Labels| {
                holders
                    .get(device)
                    .and_then(Option::as_ref)
                    .map_or(labels.clone(), |holder| labels.with(holder))
            };
            set_all(&self.of_cards, row, &held(row.key(), &labels), output);
            self.report_instances(snapshot, row, &labels, &held, output);

            let rate = self.nvlink_rates.entry(row.key().to_owned()).or_default();
            let kib_per_second =
                rate.update(snapshot.read_time(&self.index), row.get(&self.nvlink.1));
            output.set(self.nvlink.0, &labels, kib_per_second.map(|rate| rate / 1e3));
            cards.insert(row.key(), Card { row, index, labels });
        }
        cards
    }

    /// The pod of each card or MIG device, as dcgm-exporter has it. One that several share has none.
    fn holders<'a>(
        &self,
        snapshot: &'a Snapshot,
    ) -> BTreeMap<&'a str, Option<Vec<(&'static str, &'a str)>>> {
        let mut holders = BTreeMap::new();
        for container in snapshot.containers() {
            for device in container.rows(&self.allocated) {
                let own = Some(container.scheduler_pairs().collect());
                holders
                    .entry(device.key())
                    .and_modify(|other| *other = own.clone().filter(|_| *other == own))
                    .or_insert(own);
            }
        }
        holders
    }

    /// Memory and profiling: of each MIG instance if there are any, so that sums stay right.
    fn report_instances(
        &self,
        snapshot: &Snapshot,
        card: Row<'_>,
        labels: &Labels,
        held: &dyn Fn(&str, &Labels) -> Labels,
        output: &mut Output,
    ) {
        let own = snapshot
            .machine()
            .rows(&self.instance_card)
            .filter(|row| row.get(&self.instance_card) == Some(card.key()));
        // Compute instances share their GPU instance's memory, so one of them stands for it.
        let instances: BTreeMap<&str, Row<'_>> =
            own.filter_map(|row| Some((row.get(&self.instance_id)?, row))).collect();
        if instances.is_empty() {
            set_all(&self.of_instances, card, &held(card.key(), labels), output);
        }
        for (id, row) in instances {
            let labels = labels.with(&[
                ("GPU_I_ID", id),
                ("GPU_I_PROFILE", profile(row.get(&self.instance_name).unwrap_or_default())),
            ]);
            set_all(&self.of_instances, row, &held(row.key(), &labels), output);
        }
    }
}

fn set_all(families: &Declared, row: Row<'_>, labels: &Labels, output: &mut Output) {
    for (family, measure) in families {
        output.set(*family, labels, row.get(measure));
    }
}

/// `3g.40gb` from `NVIDIA A100 MIG 3g.40gb`, or from `... MIG 1c.3g.40gb` for one of its compute instances.
fn profile(name: &str) -> &str {
    let profile = name.rsplit_once("MIG ").map_or("", |(_, profile)| profile);
    profile.split_once("c.").map_or(profile, |(_, whole)| whole)
}
