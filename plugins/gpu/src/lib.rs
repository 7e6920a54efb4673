//! NVIDIA GPUs under dcgm-exporter's names, and each workload's use of them.

mod cards;
mod fields;
mod holders;
#[cfg(test)]
mod tests;
mod totals;
mod workloads;
mod xid_messages;
mod xids;

use gaugelet_sdk::{Output, Plugin, Result, Setup, Snapshot};
use serde::Deserialize;

use crate::cards::Cards;
use crate::totals::Totals;
use crate::workloads::Workloads;
use crate::xids::Xids;

#[derive(Deserialize)]
struct Settings {
    fields: Vec<String>,
    hostname_label: String,
    hostname: Option<String>,
}

struct Gpu {
    cards: Cards,
    xids: Xids,
    workloads: Workloads,
    totals: Totals,
}

impl Plugin for Gpu {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Gpu> {
        Ok(Gpu {
            cards: Cards::new(setup, settings)?,
            xids: Xids::new(setup)?,
            workloads: Workloads::new(setup)?,
            totals: Totals::new(setup)?,
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        let cards = self.cards.report(snapshot, output);
        if !cards.is_empty() {
            self.xids.report(snapshot, &cards, output);
            self.workloads.report(snapshot, &cards, output);
            self.totals.report(snapshot, &cards, output);
        }
        Ok(())
    }
}

gaugelet_sdk::export!(Gpu);
