//! The GPU source's settings, and the state that collections share with the thread that supervises the NVML child.

use std::path::{Path, PathBuf};
use std::time::Duration;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::Demand;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::state::GpuState;
use super::wanted::Wanted;
use crate::run::TargetHandle;
use crate::runtimes::FirstAttempt;

pub const DEFAULT_LIBRARY: &str = "libnvidia-ml.so.1";

pub struct Settings {
    pub library: PathBuf,
    pub root: PathBuf,
    /// The time between samples.
    pub period: Duration,
    /// How long a sample may take before the driver counts as hung.
    pub deadline: Duration,
    pub job_mapping_dir: Option<PathBuf>,
    /// The target of `gaugelet run`.
    pub run_target: Option<TargetHandle>,
    /// Returns what the loaded plugins subscribe to now. Without this, a key that was wanted once stays wanted.
    pub current_demand: Option<Box<dyn Fn() -> Demand + Send + Sync>>,
}

impl Settings {
    pub(super) fn is_default_library(&self) -> bool {
        self.library == Path::new(DEFAULT_LIBRARY)
    }
}

pub struct Shared {
    pub settings: Settings,
    pub wanted: Mutex<Wanted>,
    pub state: Mutex<GpuState>,
    pub first_attempt: FirstAttempt,
    pub runtime: Handle,
    pub health: Health,
}

impl Shared {
    pub fn new(settings: Settings) -> Shared {
        Shared {
            settings,
            wanted: Mutex::default(),
            state: Mutex::default(),
            first_attempt: FirstAttempt::default(),
            runtime: Handle::current(),
            health: Health::new("nvml"),
        }
    }
}
