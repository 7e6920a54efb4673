//! The node's GPUs, and each job's.

mod amd;
mod families;
mod misuse;

use std::collections::BTreeSet;

use gaugelet_sdk::{Family, Labels, Output, Reading, Result, Row, Setup, Snapshot};

use self::amd::Amd;
use self::families::{Families, NODE_NAME, Series};
use self::misuse::Misuse;
use crate::roles::Container;
use crate::{Dialect, Settings};

/// NVML's bits, in the order that nvidia-smi lists them.
const THROTTLE_REASONS: [(u64, &str); 9] = [
    (0x1, "gpu_idle"),
    (0x2, "applications_clocks_setting"),
    (0x4, "sw_power_cap"),
    (0x8, "hw_slowdown"),
    (0x40, "hw_thermal_slowdown"),
    (0x80, "hw_power_brake_slowdown"),
    (0x10, "sync_boost"),
    (0x20, "sw_thermal_slowdown"),
    (0x100, "display_clocks_setting"),
];

pub struct Gpus {
    dialect: Dialect,
    node_name: Option<String>,
    hostname: Reading<str>,
    configured_count: Option<i64>,
    /// What `minor_number` holds.
    number: Reading<str>,
    up: Reading<u64>,
    driver_up: Reading<u64>,
    /// Upstream leaves out a card that lacks either.
    required: [Reading<f64>; 2],
    allocated_card: Reading<str>,
    allocated_by: Reading<str>,
    families: Families,
    configured: Family,
    attached: Option<Family>,
    performance: Option<(Family, Reading<f64>, Reading<u64>)>,
    misuse: Option<Misuse>,
    amd: Option<Amd>,
}

/// A card that is up.
struct Card<'a> {
    row: Row<'a>,
    number: &'a str,
    /// Empty in the dialects that have no such label.
    uuid_label: &'a str,
    is_complete: bool,
}

impl Card<'_> {
    fn labelled(&self, labels: &Labels) -> Labels {
        labels.with(&[("minor_number", self.number), ("uuid", self.uuid_label)])
    }

    fn report(&self, all: &[Series], labels: &Labels, node_name: &str, output: &mut Output) {
        let labels = self.labelled(labels);
        for series in all.iter().filter(|series| self.is_complete || series.is_dcgm) {
            let more: Vec<_> = series
                .labels
                .iter()
                .map(|&(label, value)| (label, if label == NODE_NAME { node_name } else { value }))
                .collect();
            output.set(series.family, &labels.with(&more), self.row.get(&series.measure));
        }
    }
}

impl Gpus {
    pub fn new(setup: &mut Setup, settings: &Settings) -> Result<Gpus> {
        let dialect = settings.dialect;
        let performance = |setup: &mut Setup| -> Result<_> {
            let family = setup.gauge(
                "nvidiasmi_performance_state",
                "Performance state, from 0 (fastest) to 15.",
            )?;
            Ok((
                family,
                setup.reading("gpu:devices", "performance_state")?,
                setup.reading("gpu:devices", "throttle_reasons")?,
            ))
        };
        let families = Families::new(setup, dialect)?;
        Ok(Gpus {
            amd: (dialect == Dialect::Current).then(|| Amd::new(setup, &families)).transpose()?,
            dialect,
            node_name: settings.node_name.clone(),
            hostname: setup.reading("machine:info", "hostname")?,
            configured_count: settings.configured_gpu_count,
            number: setup.reading(
                "gpu:devices",
                if settings.launcher_type == "k8s" { "index" } else { "minor" },
            )?,
            up: setup.reading("gpu:devices", "up")?,
            driver_up: setup.reading("gpu:driver", "up")?,
            required: [
                setup.reading("gpu:devices", "utilization_percent")?,
                setup.reading("gpu:devices", "memory_total_bytes")?,
            ],
            allocated_card: setup.reading("gpu:allocations", "gpu")?,
            allocated_by: setup.reading("gpu:allocations", "by")?,
            families,
            configured: setup.gauge("configured_gpu_count", "GPUs that the node should have.")?,
            attached: (dialect == Dialect::Classic)
                .then(|| setup.gauge("nvidiasmi_attached_gpus", "GPUs that answer."))
                .transpose()?,
            performance: (dialect == Dialect::Current).then(|| performance(setup)).transpose()?,
            misuse: (dialect != Dialect::Classic)
                .then(|| Misuse::new(setup, settings.leak_threshold))
                .transpose()?,
        })
    }

    pub fn report(
        &self,
        snapshot: &Snapshot,
        containers: &[Container<'_>],
        zombies: &BTreeSet<u64>,
        no_labels: &Labels,
        output: &mut Output,
    ) {
        let machine = snapshot.machine();
        let node_name =
            self.node_name.as_deref().or(machine.get(&self.hostname)).unwrap_or_default();
        let cards: Vec<Card<'_>> =
            machine.rows(&self.up).filter_map(|row| self.card(row)).collect();

        // The two vendors' numbers would clash, so NVIDIA's cards come first, as upstream has it.
        let count = match (machine.rows(&self.up).count(), &self.amd) {
            (0, Some(amd)) => amd.report(snapshot, containers, no_labels, output),
            (count, _) => count,
        };
        let ever_listed = Some(count).filter(|count| *count > 0);
        output.set(
            self.configured,
            no_labels,
            self.configured_count
                .map(|count| count as f64)
                .or(ever_listed.map(|count| count as f64)),
        );
        if let Some(attached) = self.attached.filter(|_| machine.get(&self.driver_up) == Some(1)) {
            output.set(attached, no_labels, cards.len() as f64);
        }
        for card in &cards {
            card.report(&self.families.of_cards, no_labels, node_name, output);
            self.report_performance(card, no_labels, node_name, output);
        }
        let mut reported = BTreeSet::new();
        for job in containers.iter().filter(|container| container.role.is_job) {
            for card in cards.iter().filter(|card| {
                self.is_given(card, job) && reported.insert((&job.role.key, card.number))
            }) {
                card.report(&self.families.of_jobs, &job.role.labels, node_name, output);
            }
        }
        if let Some(misuse) = &self.misuse {
            misuse.report(snapshot, &cards, zombies, no_labels, output);
        }
    }

    fn card<'a>(&self, row: Row<'a>) -> Option<Card<'a>> {
        Some(Card {
            number: row.get(&self.number).filter(|_| row.get(&self.up) == Some(1))?,
            uuid_label: if self.dialect == Dialect::Dlts { row.key() } else { "" },
            is_complete: self.required.iter().all(|reading| row.get(reading).is_some()),
            row,
        })
    }

    /// By the job's own list, as upstream has it, or with none by what Docker was asked for.
    fn is_given(&self, card: &Card<'_>, job: &Container<'_>) -> bool {
        if job.role.gpu_ids.is_empty() {
            let mut requested = job
                .workload
                .rows(&self.allocated_card)
                .filter(|row| row.get(&self.allocated_by) != Some("environment"));
            return requested.any(|row| row.get(&self.allocated_card) == Some(card.row.key()));
        }
        job.role.gpu_ids.iter().any(|id| id == card.number || id == card.row.key())
    }

    fn report_performance(
        &self,
        card: &Card<'_>,
        no_labels: &Labels,
        node_name: &str,
        output: &mut Output,
    ) {
        let Some((family, state, reasons)) = self.performance.as_ref().filter(|_| card.is_complete)
        else {
            return;
        };
        let bits = card.row.get(reasons).unwrap_or(0);
        let active = THROTTLE_REASONS
            .iter()
            .filter(|(bit, _)| bits & bit != 0)
            .map(|(_, name)| format!("clocks_throttle_reason_{name}"));
        let labels = card.labelled(no_labels).with(&[
            (NODE_NAME, node_name),
            ("clocks_throttle_reasons", &active.collect::<Vec<_>>().join(",")),
        ]);
        output.set(*family, &labels, card.row.get(state));
    }
}
