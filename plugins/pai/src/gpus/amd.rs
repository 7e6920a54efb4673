//! AMD cards, which only the dialect `current` has. They are numbered in the order of their PCI addresses.

use std::collections::BTreeSet;

use gaugelet_drm::{Card, Cards};
use gaugelet_sdk::{Family, Labels, Output, Result, Setup, Snapshot};

use super::families::Families;
use crate::roles::Container;

pub struct Amd {
    cards: Cards,
    temperature: Family,
    /// Each pair is for how busy a card is, and how full.
    own: [Family; 2],
    of_any_vendor: [Family; 2],
    of_jobs: [Family; 2],
}

impl Amd {
    pub fn new(setup: &mut Setup, shared: &Families) -> Result<Amd> {
        Ok(Amd {
            cards: Cards::new(setup)?,
            temperature: setup
                .gauge("rocmsmi_temperature", "Temperature at the edge, in Celsius.")?,
            own: [
                setup.gauge(
                    "rocmsmi_utilization_gpu",
                    "Percent of the time that the card is busy.",
                )?,
                setup
                    .gauge("rocmsmi_utilization_memory", "Percent of the card's memory in use.")?,
            ],
            of_any_vendor: [shared.named("gpu_utilization")?, shared.named("gpu_mem_utilization")?],
            of_jobs: [shared.named("task_gpu_percent")?, shared.named("task_gpu_mem_percent")?],
        })
    }

    /// Returns how many cards there are.
    pub fn report(
        &self,
        snapshot: &Snapshot,
        containers: &[Container<'_>],
        no_labels: &Labels,
        output: &mut Output,
    ) -> usize {
        let mut cards = self.cards.list(snapshot);
        cards.retain(|card| card.vendor == "amd");
        for (index, card) in cards.iter().enumerate() {
            let number = index.to_string();
            let numbered = |labels: &Labels| labels.with(&[("minor_number", &number)]);
            let labels = numbered(no_labels);
            let edge = card.sensors("temp").find(|(sensor, _)| *sensor == "edge");
            output.set(self.temperature, &labels, edge.map(|(_, millis)| millis / 1e3));
            set_both(self.own, card, &labels, output);
            set_both(self.of_any_vendor, card, &labels.with(&[("vender", "amd")]), output);
            let mut reported = BTreeSet::new();
            for role in containers.iter().map(|container| &container.role) {
                if role.is_job && role.amd_gpu_ids.contains(&number) && reported.insert(&role.key) {
                    set_both(self.of_jobs, card, &numbered(&role.labels), output);
                }
            }
        }
        cards.len()
    }
}

fn set_both([busy, full]: [Family; 2], card: &Card<'_>, labels: &Labels, output: &mut Output) {
    let total = card.number("mem_info_vram_total").filter(|bytes| *bytes > 0.0);
    let percent =
        card.number("mem_info_vram_used").zip(total).map(|(used, total)| 100.0 * used / total);
    output.set(busy, labels, card.number("gpu_busy_percent"));
    output.set(full, labels, percent);
}
