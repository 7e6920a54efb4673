//! The last lines of containers' logs, fetched on request for a later collection.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, WorkloadId};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::inventory::Tracked;
use crate::runtimes::docker::{Engines, TooLarge};

/// For one container, however many plugins ask and however often.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);
const TAIL_LIFETIME: Duration = Duration::from_secs(120);
const MAX_CONCURRENT_FETCHES: usize = 4;

pub struct Tails {
    engines: Engines,
    runtime: Handle,
    shared: Arc<Shared>,
}

/// What the source shares with its fetching tasks.
struct Shared {
    containers: Mutex<BTreeMap<WorkloadId, ContainerLog>>,
    fetches: Semaphore,
    health: Health,
}

#[derive(Default)]
struct ContainerLog {
    tail: Option<Tail>,
    /// When the last fetch ended. `None` while one is under way.
    tried_at: Option<Instant>,
}

struct Tail {
    text: Arc<String>,
    fetched_at: Instant,
}

impl Tails {
    pub fn new(engines: Engines, health: Health) -> Tails {
        let fetches = Semaphore::new(MAX_CONCURRENT_FETCHES);
        let shared = Arc::new(Shared { containers: Mutex::default(), fetches, health });
        Tails { engines, runtime: Handle::current(), shared }
    }

    /// A workload's cells, or none if it has no tail.
    pub fn cells(&self, workload: WorkloadId) -> Vec<(&'static str, Cell)> {
        let mut containers = self.shared.containers.lock();
        let Some(log) = containers.get_mut(&workload) else { return Vec::new() };
        log.tail.take_if(|tail| tail.fetched_at.elapsed() > TAIL_LIFETIME);
        let Some(tail) = &log.tail else { return Vec::new() };
        vec![
            ("tail", Cell::Text(tail.text.clone())),
            ("age_seconds", Cell::Float(tail.fetched_at.elapsed().as_secs_f64())),
        ]
    }

    pub fn request(&self, workload: &Tracked) {
        let Some(container_id) = workload.container_id().map(str::to_owned) else { return };
        let Some(engine) = self.engines.engine_of(&container_id) else { return };
        let workload = workload.id();
        if !self.shared.claim_fetch(workload) {
            return;
        }
        let shared = self.shared.clone();
        self.runtime.spawn(async move {
            let _permit = shared.fetches.acquire().await;
            let started = Instant::now();
            let fetched = engine.log_tail(&container_id).await;
            shared.store(workload, &container_id, started, fetched);
        });
    }

    pub fn forget(&self, workloads: &[WorkloadId]) {
        let mut containers = self.shared.containers.lock();
        containers.retain(|workload, _| workloads.binary_search(workload).is_err());
    }
}

impl Shared {
    /// Marks a fetch as under way. Returns false if one is already, or if the last was too recent.
    fn claim_fetch(&self, workload: WorkloadId) -> bool {
        let mut containers = self.containers.lock();
        let is_due =
            |log: &ContainerLog| log.tried_at.is_some_and(|at| at.elapsed() >= MIN_FETCH_INTERVAL);
        if !containers.get(&workload).is_none_or(is_due) {
            return false;
        }
        containers.entry(workload).or_default().tried_at = None;
        true
    }

    fn store(
        &self,
        workload: WorkloadId,
        container_id: &str,
        started: Instant,
        fetched: anyhow::Result<String>,
    ) {
        let mut containers = self.containers.lock();
        let count = containers.len();
        // The container has ended meanwhile, so a failure is expected.
        let Some(log) = containers.get_mut(&workload) else { return };
        log.tried_at = Some(Instant::now());
        // An oversized log is the container's doing, and no fault of the source.
        let is_too_large = fetched.as_ref().is_err_and(|error| error.is::<TooLarge>());
        self.health.count_cut(is_too_large.into());
        self.health.set_up(fetched.is_ok() || is_too_large);
        self.health.record_read(started.elapsed(), count);
        match fetched {
            Ok(text) => log.tail = Some(Tail { text: Arc::new(text), fetched_at: started }),
            Err(error) => {
                self.health.error(format_args!("container {container_id}: {}", error.root_cause()))
            }
        }
    }
}
