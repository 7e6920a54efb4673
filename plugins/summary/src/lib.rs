//! Plain figures that mean the same on every cgroup version, and for a bare process tree.

mod now;
mod pressure;
mod processes;
#[cfg(test)]
mod tests;
mod totals;

use gaugelet_figures::{gpu, storage, traffic};
use gaugelet_sdk::{Output, Plugin, Result, Setup, Snapshot};
use serde::Deserialize;

use crate::now::Now;
use crate::totals::Totals;

#[derive(Deserialize)]
struct Settings {
    figures: Figures,
    processes: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Figures {
    Totals,
    Now,
}

enum Summary {
    Totals(Box<Totals>),
    Now(Box<Now>),
}

impl Plugin for Summary {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Summary> {
        Ok(match settings.figures {
            Figures::Totals => Summary::Totals(Totals::new(setup)?.into()),
            Figures::Now => Summary::Now(Now::new(setup, settings.processes)?.into()),
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        match self {
            Summary::Totals(totals) => totals.report(snapshot, output),
            Summary::Now(now) => now.report(snapshot, output),
        }
        Ok(())
    }
}

gaugelet_sdk::export!(Summary);
