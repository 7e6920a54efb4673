//! The counters to bill by: each workload's time and energy on each GPU, and what is left of the card's.

use gaugelet_sdk::families::{Declared, Definition, counter, declare};
use gaugelet_sdk::{Family, Labels, Output, Quantity, Reading, Result, Setup, Snapshot, Workload};

use crate::cards::{CardMap, place_labels};

const BUSY: Quantity = Quantity::raw("gpu:usage", "busy_seconds");
const JOULES: Quantity = Quantity::raw("gpu:usage", "energy_millijoules").per(1e3);

const OF_WORKLOADS: [Definition; 3] = [
    counter(
        "container_gpu_busy_seconds_total",
        "Time in which the card ran the workload's processes.",
        BUSY,
    ),
    counter(
        "container_gpu_held_seconds_total",
        "Time in which the workload was given the GPU or had a process on it.",
        Quantity::raw("gpu:usage", "held_seconds"),
    ),
    counter(
        "container_gpu_energy_joules_total",
        "The workload's part of the card's energy.",
        JOULES,
    ),
];
const OF_THE_REST: [Definition; 3] = [
    counter(
        "gpu_unattributed_busy_seconds_total",
        "Time in which the card ran processes of no known workload.",
        BUSY,
    ),
    counter(
        "gpu_unattributed_energy_joules_total",
        "The part of the card's energy that no workload was charged.",
        JOULES,
    ),
    counter(
        "gpu_ended_workloads_energy_joules_total",
        "The part of the card's energy that was charged to workloads which have ended.",
        Quantity::raw("gpu:usage", "ended_energy_millijoules").per(1e3),
    ),
];

pub struct Totals {
    no_labels: Labels,
    card: Reading<str>,
    instance: Reading<str>,
    of_workloads: Declared,
    of_the_rest: Declared,
}

impl Totals {
    pub fn new(setup: &mut Setup) -> Result<Totals> {
        Ok(Totals {
            no_labels: Labels::none(),
            card: setup.reading("gpu:usage", "gpu")?,
            instance: setup.reading("gpu:usage", "gpu_instance")?,
            of_workloads: declare(setup, &OF_WORKLOADS)?,
            of_the_rest: declare(setup, &OF_THE_REST)?,
        })
    }

    /// The families of the workloads' busy time, and of the unattributed.
    pub fn busy_families(&self) -> [Family; 2] {
        [self.of_workloads[0].0, self.of_the_rest[0].0]
    }

    pub fn report(&self, snapshot: &Snapshot, cards: &CardMap<'_>, output: &mut Output) {
        let mut report = |families: &Declared, workload: Workload<'_>, labels: &Labels| {
            for row in workload.rows(&self.card) {
                let text = |reading| row.get(reading).unwrap_or_default();
                let labels = place_labels(cards, labels, text(&self.card), text(&self.instance));
                for (family, measure) in families {
                    output.set(*family, &labels, row.get(measure));
                }
            }
        };
        report(&self.of_the_rest, snapshot.machine(), &self.no_labels);
        for workload in snapshot.workloads().filter(|one| one.rows(&self.card).next().is_some()) {
            report(&self.of_workloads, workload, workload.labels());
        }
    }
}
