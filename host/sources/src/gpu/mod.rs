//! NVIDIA GPUs. A child process samples them on a timer, and a collection takes its latest sample.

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
mod shared;
mod slurm;
mod state;
mod supervisor;
mod tables;
mod usage;
mod wanted;
mod xids;

use std::sync::Arc;

use gaugelet_model::health::SourceReport;
use gaugelet_model::snapshot::Demand;

pub use self::protocol::CHILD_COMMAND;
use self::shared::Shared;
pub use self::shared::{DEFAULT_LIBRARY, Settings};
pub(crate) use self::tables::GpuTables;
use crate::inventory::Inventory;
use crate::runtimes::Kubelet;

/// The attributes that tell which GPUs a workload was given.
pub const ATTRIBUTES: [&str; 5] = [
    holdings::VISIBLE_DEVICES,
    slurm::JOB_ID,
    slurm::JOB_GPUS,
    slurm::STEP_GPUS,
    slurm::CUDA_DEVICES,
];

/// A handle on the sampling of the GPUs. It holds `None` when NVML is switched off.
#[derive(Clone)]
pub struct Gpus(Option<Arc<Shared>>);

impl Gpus {
    pub fn new(settings: Option<Settings>) -> Gpus {
        Gpus(settings.map(|settings| Arc::new(Shared::new(settings))))
    }

    /// Adds to what is sampled. The first demand for a `gpu:` table starts the child.
    pub fn want(&self, demand: &Demand) {
        let Some(shared) = &self.0 else { return };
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
            shared.first_attempt.wait().await;
        }
    }

    /// Whether there is a card that a workload could have been given.
    pub fn has_cards(&self) -> bool {
        self.0.as_ref().is_some_and(|shared| !shared.state.lock().cards.is_empty())
    }

    /// Puts the latest sample in `tables`, joined to the workloads.
    pub(crate) fn take_sample(
        &self,
        tables: &mut GpuTables,
        inventory: &Inventory,
        kubelet: Option<&Kubelet>,
    ) {
        if let Some(shared) = &self.0 {
            tables.update(shared, inventory, kubelet);
        }
    }

    /// `None` while there is no driver.
    pub fn report(&self) -> Option<SourceReport> {
        let shared = self.0.as_ref()?;
        let has_driver = shared.state.lock().driver.is_some();
        has_driver.then(|| shared.health.report())
    }
}
