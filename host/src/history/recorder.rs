//! Passing the snapshot of each tick to the history's writer.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use gaugelet_collector::{Collection, Registry, Subscription};
use gaugelet_history::Writer;
use gaugelet_model::snapshot::{Demand, Frame, TableName};
use gaugelet_recording::{Redactor, check_tables};
use gaugelet_sources::catalogue;
use gaugelet_util::panics;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

use super::demand::{Wanted, container_rows};
use crate::config::{Config, HistoryConfig};

/// The task takes each snapshot at once, so this is only for a starved process.
const QUEUED_SNAPSHOTS: usize = 4;
/// How long a stop waits for the disk.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Recorder {
    config: HistoryConfig,
    state_dir: PathBuf,
    writer: Writer,
    /// Dropping the sender ends the task.
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

struct Task {
    registry: Arc<Registry>,
    snapshots: Subscription,
    wanted: Wanted,
    /// What the subscription has been told.
    demand: Demand,
    /// The configured tables, until the first snapshot has shown whether the machine has them.
    unchecked: Vec<TableName>,
    redactor: Redactor,
    writer: Writer,
}

impl Recorder {
    /// `None` if history is off or has no directory. The file is opened on the writer's own thread.
    pub fn open(config: &Config) -> Option<Recorder> {
        let (config, state_dir) = config.history.clone().zip(config.state_dir.clone())?;
        let writer = Writer::open(&state_dir, config.retention(), catalogue());
        Some(Recorder { config, state_dir, writer, running: None })
    }

    pub fn writer(&self) -> Writer {
        self.writer.clone()
    }

    pub fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    /// Keeps each tick from now on.
    pub fn start(&mut self, registry: Arc<Registry>) {
        let wanted = Wanted::new(catalogue(), &self.config);
        let demand = wanted.beside(registry.plugin_demand());
        let task = Task {
            snapshots: registry.subscribe(demand.clone(), QUEUED_SNAPSHOTS),
            registry,
            wanted,
            demand,
            unchecked: self.config.tables.clone(),
            redactor: Redactor::new(catalogue(), self.config.grants()),
            writer: self.writer(),
        };
        let (stop, stopped) = oneshot::channel();
        self.running = Some((stop, tokio::spawn(panics::essential(task.run(stopped)))));
    }

    /// Commits everything that has been collected.
    pub async fn finish(self) {
        if let Some((stop, task)) = self.running {
            drop(stop);
            _ = task.await;
        }
        _ = spawn_blocking(move || self.writer.close(CLOSE_TIMEOUT)).await;
    }
}

impl Task {
    async fn run(mut self, mut stopped: oneshot::Receiver<()>) {
        loop {
            tokio::select! {
                // The snapshots that wait are kept before a stop is seen.
                biased;
                collection = self.snapshots.next() => self.keep(collection),
                _ = &mut stopped => return,
            }
        }
    }

    fn keep(&mut self, Collection { snapshot, ended, .. }: Collection) {
        let unchecked = std::mem::take(&mut self.unchecked);
        if let Err(error) = check_tables(&catalogue(), &unchecked, &snapshot) {
            tracing::warn!("history.tables: {error}");
        }
        let rows = container_rows(&snapshot, &self.wanted.on_request());
        if !rows.is_empty() {
            self.snapshots.request_rows(rows);
        }
        self.redactor.export_labels(self.registry.shared.exported_labels());
        self.writer.append(self.redactor.redact(&Frame { snapshot, ended }));

        // Plugins come and go with reloads, and may subscribe to more at any time.
        let demand = self.wanted.beside(self.registry.plugin_demand());
        if demand != self.demand {
            self.snapshots.set_demand(demand.clone());
            self.demand = demand;
        }
    }
}
