//! Which workload was given which GPU, and what each one uses.

use std::collections::BTreeMap;

use gaugelet_sdk::{Family, Labels, Output, Reading, Result, Row, Setup, Snapshot, Workload};

use crate::cards::CardMap;

pub struct Workloads {
    no_labels: Labels,
    processes: Place,
    memory: Reading<f64>,
    utilization: Reading<f64>,
    allocations: Place,
    /// Present only if the card's processes could be listed.
    process_count: Reading<u64>,
    card_utilization: Reading<f64>,
    allocated: Family,
    attributed: UseFamilies,
    unattributed: UseFamilies,
}

/// The readings that say which card, and which MIG instance of it, a row is about.
struct Place {
    card: Reading<str>,
    instance: Reading<str>,
}

impl Place {
    fn new(setup: &mut Setup, table: &str) -> Result<Place> {
        Ok(Place {
            card: setup.reading(table, "gpu")?,
            instance: setup.reading(table, "gpu_instance")?,
        })
    }

    fn rows<'a>(
        &self,
        workload: Workload<'a>,
    ) -> impl Iterator<Item = ((&'a str, &'a str), Row<'a>)> {
        workload.rows(&self.card).filter_map(|row| {
            Some(((row.get(&self.card)?, row.get(&self.instance).unwrap_or_default()), row))
        })
    }
}

struct UseFamilies {
    memory: Family,
    utilization: Family,
    processes: Family,
}

impl UseFamilies {
    fn new(setup: &mut Setup, prefix: &str, whose: &str) -> Result<UseFamilies> {
        Ok(UseFamilies {
            memory: setup.gauge(
                &format!("{prefix}_memory_used_bytes"),
                &format!("GPU memory held by {whose}."),
            )?,
            utilization: setup.gauge(
                &format!("{prefix}_utilization_ratio"),
                &format!("Share of the card's time used by {whose}."),
            )?,
            processes: setup.gauge(
                &format!("{prefix}_processes"),
                &format!("The number of {whose} on the card."),
            )?,
        })
    }
}

/// A sum is unknown if any of its parts is.
#[derive(Clone, Copy)]
struct Use {
    memory: Option<f64>,
    percent: Option<f64>,
    processes: f64,
}

const IDLE: Use = Use { memory: Some(0.0), percent: Some(0.0), processes: 0.0 };

/// By card and MIG instance.
type Uses<'a> = BTreeMap<(&'a str, &'a str), Use>;

impl Workloads {
    pub fn new(setup: &mut Setup) -> Result<Workloads> {
        Ok(Workloads {
            no_labels: Labels::none(),
            processes: Place::new(setup, "gpu:processes")?,
            memory: setup.reading("gpu:processes", "memory_bytes")?,
            utilization: setup.reading("gpu:processes", "utilization_percent")?,
            allocations: Place::new(setup, "gpu:allocations")?,
            process_count: setup.reading("gpu:devices", "processes")?,
            card_utilization: setup.reading("gpu:devices", "utilization_percent")?,
            allocated: setup
                .gauge("container_gpu_allocated", "1 for each GPU that the container was given.")?,
            attributed: UseFamilies::new(setup, "container_gpu", "the workload's processes")?,
            unattributed: UseFamilies::new(
                setup,
                "gpu_unattributed",
                "processes of no known workload",
            )?,
        })
    }

    pub fn report(&self, snapshot: &Snapshot, cards: &CardMap<'_>, output: &mut Output) {
        if cards.is_empty() {
            return;
        }
        let labels_of = |labels: &Labels, (uuid, instance): (&str, &str)| {
            labels.with(&[
                ("gpu", cards.get(uuid).map_or("", |card| card.index)),
                ("UUID", uuid),
                ("GPU_I_ID", instance),
            ])
        };
        let report_uses =
            |families: &UseFamilies, labels: &Labels, uses: &Uses<'_>, output: &mut Output| {
                for (place, used) in uses {
                    let labels = labels_of(labels, *place);
                    output.set(families.memory, &labels, used.memory);
                    output.set(
                        families.utilization,
                        &labels,
                        used.percent.map(|percent| (percent / 100.0).min(1.0)),
                    );
                    output.set(families.processes, &labels, used.processes);
                }
            };
        let unattributed = self.uses(snapshot.machine());
        report_uses(&self.unattributed, &self.no_labels, &unattributed, output);

        for workload in snapshot.workloads() {
            let mut uses = self.uses(workload);
            let given: BTreeMap<_, _> = self.allocations.rows(workload).collect();
            for (uuid, instance) in given.into_keys() {
                output.set(self.allocated, &labels_of(workload.labels(), (uuid, instance)), 1.0);
                // It is idle there only if every process on the card is known to be another's.
                let card = cards
                    .get(uuid)
                    .map(|card| card.row)
                    .filter(|card| card.get(&self.process_count).is_some());
                if let Some(card) =
                    card.filter(|_| !unattributed.keys().any(|(other, _)| *other == uuid))
                {
                    uses.entry((uuid, instance)).or_insert(Use {
                        percent: card.get(&self.card_utilization).and(IDLE.percent),
                        ..IDLE
                    });
                }
            }
            if !uses.is_empty() {
                report_uses(&self.attributed, workload.labels(), &uses, output);
            }
        }
    }

    fn uses<'a>(&self, workload: Workload<'a>) -> Uses<'a> {
        let add = |sum: Option<f64>, part: Option<f64>| Some(sum? + part?);
        let mut uses = Uses::new();
        for (place, row) in self.processes.rows(workload) {
            let used = uses.entry(place).or_insert(IDLE);
            used.memory = add(used.memory, row.get(&self.memory));
            used.percent = add(used.percent, row.get(&self.utilization));
            used.processes += 1.0;
        }
        uses
    }
}
