//! NVIDIA GPUs. A child process samples them on a timer, and a collection takes its latest sample.

mod allocations;
mod bus;
pub mod child;
mod connection;
mod holdings;
mod interval;
mod job_mapping;
mod kernel_log;
mod owners;
mod protocol;
mod reporter;
mod selector;
mod slurm;
mod state;
mod supervisor;
mod tables;
mod usage;
mod wanted;
mod xids;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

pub use self::allocations::Allocation;
use self::state::State;
use self::tables::Tables;
use self::wanted::Wanted;
use super::inventory::Inventory;
use super::kubernetes::Kubelet;
use super::watch::Watch;
use gaugelet_model::health::{Health, SourceReport};
use gaugelet_model::snapshot::{Demand, Table};

/// The hidden subcommand that runs [`child::run`].
pub const CHILD_COMMAND: &str = "nvml-child";
pub const DEFAULT_LIBRARY: &str = "libnvidia-ml.so.1";

/// The attributes that tell which GPUs a workload was given.
pub const ATTRIBUTES: [&str; 5] = [
    allocations::VISIBLE_DEVICES,
    slurm::JOB_ID,
    slurm::JOB_GPUS,
    slurm::STEP_GPUS,
    slurm::CUDA_DEVICES,
];

pub struct Settings {
    pub library: PathBuf,
    pub root: PathBuf,
    /// Between samples.
    pub period: Duration,
    /// How long a sample may take before the driver counts as hung.
    pub deadline: Duration,
    pub job_mapping_dir: Option<PathBuf>,
    /// The one workload of a `gaugelet run`.
    pub watch: Option<Watch>,
    /// All that the loaded plugins subscribe to now. Without it, what was once wanted stays so.
    pub current_demand: Option<Box<dyn Fn() -> Demand + Send + Sync>>,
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
    wanted: Mutex<Wanted>,
    state: Mutex<State>,
    tables: Mutex<Tables>,
    /// Becomes true when the first attempt at a sample ends, however it ends.
    tried: watch::Sender<bool>,
    runtime: Handle,
    health: Health,
}

impl Gpus {
    pub fn new(settings: Option<Settings>) -> Gpus {
        Gpus(settings.map(|settings| {
            Arc::new(Shared {
                settings,
                wanted: Mutex::default(),
                state: Mutex::default(),
                tables: Mutex::default(),
                tried: watch::Sender::new(false),
                runtime: Handle::current(),
                health: Health::new("nvml"),
            })
        }))
    }

    /// Begins a collection, and adds to what is sampled. A demand for a `gpu:` table starts the child.
    pub fn want(&self, demand: &Demand) {
        let Some(shared) = &self.0 else { return };
        shared.tables.lock().begin_collection();
        let mut wanted = shared.wanted.lock();
        wanted.add(demand);
        if !wanted.is_empty() && !wanted.is_supervised {
            match supervisor::start(shared.clone()) {
                Ok(()) => wanted.is_supervised = true,
                Err(error) => shared.health.error(format_args!("cannot start a thread: {error}")),
            }
        }
    }

    /// Returns when the first sample is in or has failed, or at once if none is wanted.
    pub async fn first_sample(&self) {
        if let Some(shared) = self.0.as_ref().filter(|shared| shared.wanted.lock().is_supervised) {
            drop(shared.tried.subscribe().wait_for(|tried| *tried).await);
        }
    }

    /// Whether there is a card that a workload could have been given.
    pub fn has_cards(&self) -> bool {
        self.0.as_ref().is_some_and(|shared| !shared.state.lock().cards.is_empty())
    }

    pub fn read(
        &self,
        name: &str,
        columns: &BTreeSet<String>,
        inventory: &Inventory,
        kubelet: Option<&Kubelet>,
    ) -> Table {
        let mut table = Table::new(columns);
        if let Some(shared) = &self.0 {
            let mut tables = shared.tables.lock();
            tables.update(shared, inventory, kubelet);
            tables.fill(&mut table, name);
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
