//! AMD and Intel cards, and each workload's use of them, from kernel files alone.

mod clients;
mod figures;
mod kfd;
#[cfg(test)]
mod tests;
mod uses;

use gaugelet_sdk::{Family, Labels, Output, Result, Setup, Snapshot};

use self::figures::Figures;
use self::uses::Uses;
use crate::cards::Cards;
use crate::totals::Totals;
use crate::workloads::Workloads;

pub struct Drm {
    cards: gaugelet_drm::Cards,
    up: Family,
    figures: Figures,
    uses: Uses,
}

impl Drm {
    /// The other three have the families that every vendor's cards share.
    pub fn new(
        setup: &mut Setup,
        nvidia: &Cards,
        workloads: &Workloads,
        totals: &Totals,
    ) -> Result<Drm> {
        Ok(Drm {
            cards: gaugelet_drm::Cards::new(setup)?,
            up: nvidia.up(),
            figures: Figures::new(setup)?,
            uses: Uses::new(setup, workloads, totals)?,
        })
    }

    pub fn report(&mut self, snapshot: &Snapshot, on_host: &Labels, output: &mut Output) {
        let cards = self.cards.list(snapshot);
        for (index, card) in cards.iter().enumerate() {
            let labels = card_labels(on_host, index, card.pci_address)
                .with(&[("pci_bus_id", card.pci_address), ("vendor", card.vendor)]);
            output.set(self.up, &labels, 1.0);
            self.figures.report(snapshot, card, &labels, output);
        }
        if !cards.is_empty() {
            let addresses: Vec<_> = cards.iter().map(|card| card.pci_address).collect();
            self.uses.report(snapshot, &addresses, output);
        }
    }
}

/// Few of these cards have an id of their own, so the address stands for one.
fn card_labels(labels: &Labels, index: usize, pci_address: &str) -> Labels {
    labels.with(&[("gpu", &index.to_string()), ("UUID", &format!("pci-{pci_address}"))])
}
