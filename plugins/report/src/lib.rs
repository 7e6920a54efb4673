//! A report for each workload that ends. `docs/reports.md` describes its keys.

mod identity;
mod ledger;
mod line;
mod record;
mod requests;
mod saved;
#[cfg(test)]
mod tests;

use gaugelet_sdk::{Output, Plugin, Result, Setup, Snapshot};
use serde::Deserialize;

use crate::identity::Kinds;
use crate::ledger::Ledger;
use crate::record::Meters;

#[derive(Deserialize)]
struct Settings {
    kinds: Vec<String>,
    gpus: bool,
    host_traffic: bool,
}

struct Report(Ledger);

impl Plugin for Report {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Report> {
        let meters = Meters::new(setup, settings.gpus, settings.host_traffic)?;
        Ok(Report(Ledger::new(Kinds(settings.kinds), meters)))
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        let ledger = &mut self.0;
        let is_first = ledger.resume(snapshot, output);
        ledger.note_oom_events(snapshot);
        ledger.report_ended(snapshot, output);
        // In a collection for an ending alone, the live workloads have nothing new.
        let is_tick = is_first || snapshot.is_for_timer() || snapshot.is_last();
        if is_tick {
            ledger.update_live(snapshot);
        }
        ledger.save(snapshot, is_tick);
        Ok(())
    }
}

gaugelet_sdk::export!(Report);
