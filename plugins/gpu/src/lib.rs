//! NVIDIA GPUs under dcgm-exporter's names, AMD and Intel GPUs, and each workload's use of them.

mod cards;
mod drm;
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
use crate::drm::Drm;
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
    drm: Drm,
}

impl Plugin for Gpu {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Gpu> {
        let cards = Cards::new(setup, settings)?;
        let xids = Xids::new(setup)?;
        let workloads = Workloads::new(setup)?;
        let totals = Totals::new(setup)?;
        let drm = Drm::new(setup, &cards, &workloads, &totals)?;
        Ok(Gpu { cards, xids, workloads, totals, drm })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        let cards = self.cards.report(snapshot, output);
        if !cards.is_empty() {
            self.xids.report(snapshot, &cards, output);
            self.workloads.report(snapshot, &cards, output);
            self.totals.report(snapshot, &cards, output);
        }
        self.drm.report(snapshot, &self.cards.on_host(snapshot), output);
        Ok(())
    }
}

gaugelet_sdk::export!(Gpu);
