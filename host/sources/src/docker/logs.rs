//! The last lines of containers' logs, fetched on request for a later collection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::runtimes::docker::{Engines, TooLarge};
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, Table, WorkloadId};

/// However many plugins ask, and however often.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);
const TAIL_TTL: Duration = Duration::from_secs(120);
const FETCHES_AT_ONCE: usize = 4;

pub struct Logs {
    engines: Engines,
    tails: Arc<Mutex<BTreeMap<WorkloadId, Tail>>>,
    turns: Arc<Semaphore>,
    runtime: Handle,
    health: Health,
}

#[derive(Default)]
struct Tail {
    text: Option<(Instant, Arc<String>)>,
    /// `None` while a fetch is under way.
    tried_at: Option<Instant>,
}

impl Logs {
    pub fn new(engines: Engines, health: Health) -> Logs {
        Logs {
            engines,
            tails: Arc::default(),
            turns: Arc::new(Semaphore::new(FETCHES_AT_ONCE)),
            runtime: Handle::current(),
            health,
        }
    }

    pub fn request(&self, workload: WorkloadId, container_id: &str) {
        let Some(engine) = self.engines.engine_of(container_id) else { return };
        {
            let mut tails = self.tails.lock();
            if tails.get(&workload).is_some_and(|tail| {
                tail.tried_at.is_none_or(|at| at.elapsed() < MIN_FETCH_INTERVAL)
            }) {
                return;
            }
            tails.entry(workload).or_default().tried_at = None;
        }
        let (tails, turns, health, id) =
            (self.tails.clone(), self.turns.clone(), self.health.clone(), container_id.to_owned());
        self.runtime.spawn(async move {
            let _turn = turns.acquire().await;
            let started = Instant::now();
            let fetched = engine.log_tail(&id).await;
            let mut tails = tails.lock();
            let count = tails.len();
            // Without an entry its container has ended, and a failure is no news.
            let Some(tail) = tails.get_mut(&workload) else { return };
            tail.tried_at = Some(Instant::now());
            // That is the container's doing, and no fault of the source.
            let is_too_large = fetched.as_ref().is_err_and(|error| error.is::<TooLarge>());
            health.count_cut(is_too_large.into());
            health.set_up(fetched.is_ok() || is_too_large);
            health.record_read(started.elapsed(), count);
            match fetched {
                Ok(text) => tail.text = Some((started, Arc::new(text))),
                Err(error) => health.error(format_args!("container {id}: {}", error.root_cause())),
            }
        });
    }

    pub fn read(&self, columns: &BTreeSet<String>) -> Table {
        let mut table = Table::new(columns);
        for (workload, tail) in self.tails.lock().iter_mut() {
            tail.text.take_if(|(fetched_at, _)| fetched_at.elapsed() > TAIL_TTL);
            if let Some((fetched_at, text)) = &tail.text {
                let age = Cell::Float(fetched_at.elapsed().as_secs_f64());
                table.push_named(
                    *workload,
                    "",
                    [("tail", Cell::Text(text.clone())), ("age_seconds", age)],
                );
            }
        }
        table
    }

    pub fn forget(&self, workloads: &[WorkloadId]) {
        self.tails.lock().retain(|workload, _| workloads.binary_search(workload).is_err());
    }
}
