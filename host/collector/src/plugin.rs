//! A loaded plugin, as the rest of the daemon sees it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, oneshot, watch};

use super::MAX_COLLECTION_AGE;
use super::reader::PendingEnded;
use super::worker::{Change, CollectJob, RouteJob};
use gaugelet_manifest::Occasion;
use gaugelet_model::metrics::{Dropped, MetricSet};
use gaugelet_model::snapshot::Demand;
use gaugelet_sandbox::{Denials, Failure, FailureKind, Instance, PreparedPlugin, Reply, Triggers};

pub struct Plugin {
    pub(super) name: String,
    /// A replacement changes it.
    pub(super) prepared: RwLock<Arc<PreparedPlugin>>,
    pub denials: Denials,
    pub(super) status: watch::Sender<Status>,
    pub(super) pending_ended: Mutex<PendingEnded>,
    pub(super) collections: mpsc::UnboundedSender<CollectJob>,
    pub(super) routes: mpsc::Sender<RouteJob>,
    /// Each with whom to tell when it is made.
    pub(super) changes: mpsc::UnboundedSender<(Change, oneshot::Sender<()>)>,
}

#[derive(Clone, Default)]
pub struct Status {
    /// What the running instance subscribes to. `None` while it waits to restart.
    pub(super) demand: Option<Arc<Demand>>,
    /// The collections asked for and not yet finished: at most one for each reason.
    pub(super) awaited: Triggers,
    /// When the machine was read for the last collection that finished.
    pub(super) read_at: Option<Instant>,
    /// Until when requests are served from that collection.
    pub(super) fresh_until: Option<Instant>,
    pub(super) begun_at: Option<Instant>,
    /// The awaited collection has been counted as late.
    pub(super) is_late: bool,
    /// `None` when its series are withdrawn.
    pub set: Option<Arc<MetricSet>>,
    pub last_failure: Option<Failure>,
    pub duration: Option<Duration>,
    pub memory_bytes: Option<usize>,
    pub restarts: u64,
    pub dropped: Dropped,
    errors: [u64; FailureKind::ALL.len()],
}

impl Status {
    pub fn errors(&self) -> impl Iterator<Item = (FailureKind, u64)> {
        FailureKind::ALL.into_iter().map(|reason| (reason, self.errors[reason as usize]))
    }

    /// `None` for one that has just been loaded, and has neither collected nor failed.
    pub fn is_up(&self) -> Option<bool> {
        let is_tried = self.last_failure.is_some() || self.read_at.is_some() || self.is_late;
        (self.set.is_some() || is_tried).then_some(self.set.is_some())
    }

    pub(super) fn begin(&mut self, instance: &Instance) {
        self.demand = Some(instance.demand());
        self.memory_bytes = Some(instance.memory_bytes());
        (self.read_at, self.begun_at) = (None, Some(Instant::now()));
        self.fresh_until = None;
    }

    /// Notes the end of a collection whose read began at `read_at`.
    pub(super) fn finish(&mut self, read_at: Instant) {
        self.read_at = Some(read_at);
        // A slow collection would be too old when it ends, and one eager client would leave no pause.
        let rested = Instant::now() + read_at.elapsed().min(MAX_COLLECTION_AGE);
        self.fresh_until = Some(rested.max(read_at + MAX_COLLECTION_AGE));
    }

    /// The clash that keeps it from restarting, if one does.
    pub fn clash(self) -> Option<Failure> {
        self.last_failure
            .filter(|failure| self.demand.is_none() && failure.reason == FailureKind::Clash)
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.fresh_until.is_some_and(|until| Instant::now() <= until)
    }

    /// Whether an earlier instance's set stands while the new one's first collection is on its way.
    pub(super) fn is_taking_over(&self) -> bool {
        self.read_at.is_none() && self.set.is_some() && self.is_collecting()
    }

    pub(super) fn count(&mut self, failure: Failure) {
        self.errors[failure.reason as usize] += 1;
        self.last_failure = Some(failure);
    }

    pub(super) fn withdraw(&mut self, failure: Failure) {
        self.set = None;
        self.count(failure);
    }

    /// Withdraws the set that an overdue collection was to replace. True the first time for each.
    pub(super) fn mark_late(&mut self, failure: Failure) -> bool {
        let is_news = self.is_collecting() && !self.is_late;
        if is_news {
            self.is_late = true;
            self.withdraw(failure);
        }
        is_news
    }

    pub(super) fn is_collecting(&self) -> bool {
        self.awaited != Triggers::default()
    }

    /// Whether its last try failed in a way that is likely to take long again.
    pub(super) fn is_stalling(&self) -> bool {
        self.set.is_none()
            && self.last_failure.as_ref().is_some_and(|failure| failure.reason == FailureKind::Time)
    }
}

impl Plugin {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn prepared(&self) -> Arc<PreparedPlugin> {
        self.prepared.read().clone()
    }

    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    pub fn runs_on(&self, occasion: Occasion) -> bool {
        self.prepared.read().manifest.runs.contains(&occasion)
    }

    /// All the reasons for which it runs, bar samples.
    pub(super) fn own_triggers(&self) -> Triggers {
        Triggers {
            request: self.runs_on(Occasion::Request),
            timer: self.runs_on(Occasion::Timer),
            sample: false,
        }
    }

    pub(super) async fn idle(&self) {
        // The sender lives in `self`, so the wait cannot fail.
        drop(self.status.subscribe().wait_for(|status| !status.is_collecting()).await);
    }

    /// The plugin's answer on one of its routes, or why it cannot give one now.
    pub(super) async fn respond(&self, path: &str, query: &str) -> Result<Reply, String> {
        let (reply, replied) = oneshot::channel();
        let job = RouteJob { path: path.to_owned(), query: query.to_owned(), reply };
        self.routes.try_send(job).map_err(|_| "too many requests are waiting for it".to_owned())?;
        replied.await.unwrap_or_else(|_| Err("it has stopped".to_owned()))
    }
}
