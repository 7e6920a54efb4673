//! NVIDIA GPUs. A child process samples them on a timer, and a collection takes its latest sample.

mod allocations;
pub mod child;
mod protocol;
mod state;
mod supervisor;
mod tables;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

pub use self::allocations::{Allocation, VISIBLE_DEVICES};
use self::state::State;
use super::health::{Health, SourceReport};
use super::inventory::Inventory;
use super::kubernetes::Kubelet;
use crate::snapshot::{Demand, GpuTable, Table, TableName};

/// The hidden subcommand that runs [`child::run`].
pub const CHILD_COMMAND: &str = "nvml-child";
pub const DEFAULT_LIBRARY: &str = "libnvidia-ml.so.1";

pub struct Settings {
    pub library: PathBuf,
    /// Between samples.
    pub period: Duration,
    /// How long a sample may take before the driver counts as hung.
    pub deadline: Duration,
}

impl Settings {
    fn is_default_library(&self) -> bool {
        self.library == Path::new(DEFAULT_LIBRARY)
    }
}

/// `None` inside when NVML is switched off.
#[derive(Clone)]
pub struct Gpus(Option<Arc<Shared>>);

struct Shared {
    settings: Settings,
    proc: PathBuf,
    state: Mutex<State>,
    /// Becomes true when the first attempt at a sample ends, however it ends.
    tried: watch::Sender<bool>,
    runtime: Handle,
    health: Health,
}

impl Gpus {
    pub fn new(settings: Option<Settings>, proc: PathBuf) -> Gpus {
        Gpus(settings.map(|settings| {
            let (tried, health) = (watch::Sender::new(false), Health::new("nvml"));
            Arc::new(Shared {
                settings,
                proc,
                state: Mutex::default(),
                tried,
                runtime: Handle::current(),
                health,
            })
        }))
    }

    /// Adds to what is sampled. The first demand for a `gpu:` table starts the child.
    pub fn want(&self, demand: &Demand) {
        let Some(shared) = &self.0 else { return };
        let wanted = &mut shared.state.lock().wanted;
        let was_idle = wanted.is_empty();
        for (name, keys) in &demand.tables {
            match name {
                TableName::Gpu(GpuTable::Devices | GpuTable::Instances) => {
                    wanted.extend(keys.iter().cloned())
                }
                TableName::Gpu(GpuTable::Processes) => {
                    wanted.extend([protocol::PROCESSES.to_owned()])
                }
                TableName::Gpu(_) => wanted.extend(["up".to_owned()]),
                _ => {}
            }
        }
        if was_idle && !wanted.is_empty() {
            shared.runtime.spawn(supervisor::supervise(shared.clone()));
        }
    }

    /// Returns when the first sample is in or has failed, or at once if none is wanted.
    pub async fn first_sample(&self) {
        if let Some(shared) =
            self.0.as_ref().filter(|shared| !shared.state.lock().wanted.is_empty())
        {
            drop(shared.tried.subscribe().wait_for(|tried| *tried).await);
        }
    }

    /// Whether there is a card that a container could have been given.
    pub fn has_cards(&self) -> bool {
        self.0.as_ref().is_some_and(|shared| !shared.state.lock().cards.is_empty())
    }

    pub fn read(
        &self,
        name: GpuTable,
        columns: &BTreeSet<String>,
        inventory: &Inventory,
        kubelet: Option<&Kubelet>,
    ) -> Table {
        let mut table = Table::new(columns);
        if let Some(shared) = &self.0 {
            tables::fill(&mut table, name, &shared.state.lock(), inventory, kubelet);
        }
        table
    }

    /// `None` while there is no driver.
    pub fn report(&self) -> Option<SourceReport> {
        self.0
            .as_ref()
            .filter(|shared| shared.state.lock().driver.is_some())
            .map(|shared| shared.health.report())
    }
}
