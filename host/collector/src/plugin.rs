//! A loaded plugin as other threads see it, and the jobs that they send to its thread.

use std::sync::Arc;
use std::time::Duration;

use gaugelet_model::report::{PluginStatus, RouteReply};
use gaugelet_sandbox::{Denials, Failure, Instance, PreparedPlugin};
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};

use crate::scheduler::{Collection, Id, Results};

pub struct Plugin {
    pub(crate) id: Id,
    pub(crate) name: String,
    /// An internal plugin gets snapshots, but its series are not exported.
    pub(crate) is_internal: bool,
    /// The running version. A replacement changes it.
    pub(crate) prepared: RwLock<Arc<PreparedPlugin>>,
    pub denials: Denials,
    /// This queue stays short, because the scheduler awaits the answer to each order.
    pub(crate) jobs: mpsc::UnboundedSender<Job>,
    pub(crate) routes: mpsc::Sender<RouteJob>,
}

pub enum Job {
    Collect(Collection),
    Restart,
    Replace(Replacement),
    /// End the thread, and say when the plugin's state has been written.
    Retire(oneshot::Sender<()>),
}

/// A new version of a plugin, with an instance that has been started from it.
pub struct Replacement {
    pub prepared: Arc<PreparedPlugin>,
    pub instance: Box<Instance>,
    pub done: oneshot::Sender<()>,
}

pub struct RouteJob {
    pub path: String,
    pub query: String,
    pub reply: oneshot::Sender<Result<RouteReply, RouteError>>,
}

/// Why a plugin cannot answer on a route.
#[derive(Debug, thiserror::Error)]
pub enum RouteError {
    #[error("too many requests are waiting for it")]
    QueueFull,
    #[error("it was busy for {0:?}")]
    Busy(Duration),
    #[error("it has stopped")]
    Removed,
    #[error("it no longer has this route")]
    RouteRemoved,
    #[error("this route failed and is switched off for a while")]
    SwitchedOff,
    #[error("it has no current collection")]
    NoCollection(#[source] Option<Failure>),
    #[error(transparent)]
    Failed(Failure),
}

impl Plugin {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn prepared(&self) -> Arc<PreparedPlugin> {
        self.prepared.read().clone()
    }

    /// Asks for the plugin's answer on one of its routes, and waits as long as that takes.
    pub async fn respond(&self, path: &str, query: &str) -> Result<RouteReply, RouteError> {
        let (reply, replied) = oneshot::channel();
        let job = RouteJob { path: path.to_owned(), query: query.to_owned(), reply };
        self.routes.try_send(job).map_err(|_| RouteError::QueueFull)?;
        replied.await.unwrap_or(Err(RouteError::Removed))
    }

    pub(crate) fn send(&self, job: Job) {
        if self.jobs.send(job).is_err() {
            tracing::debug!("the thread of plugin {} has ended", self.name);
        }
    }

    pub(crate) fn status(&self, results: Results) -> PluginStatus {
        let prepared = self.prepared();
        let lacking_files = self.denials.files_grant(&prepared.config.grants);
        PluginStatus {
            name: self.name.clone(),
            version: prepared.manifest.version.clone(),
            description: prepared.manifest.description.clone(),
            origin: prepared.origin.clone(),
            sha256: prepared.sha256.clone(),
            runs: prepared.manifest.runs.clone(),
            tables: prepared.manifest.tables.clone(),
            routes: prepared.routes.clone(),
            grants: prepared.config.grants.clone(),
            withheld_grants: prepared.withheld.iter().cloned().chain(lacking_files).collect(),
            withheld_labels: self.denials.withheld_labels(),
            is_up: results.is_up(),
            memory_bytes: results.memory_bytes(),
            set: results.set,
            duration: results.duration,
            restarts: results.restarts,
            last_error: results.last_failure.map(|failure| failure.message),
        }
    }
}
