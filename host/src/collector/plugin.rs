//! A loaded plugin, as the rest of the daemon sees it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};

use super::worker::{CollectJob, RouteJob};
use crate::metrics::{Dropped, MetricSet};
use crate::sandbox::manifest::Occasion;
use crate::sandbox::{Blueprint, Failure, Reason, Reasons, Reply};
use crate::snapshot::Demand;

pub struct Plugin {
    pub blueprint: Arc<Blueprint>,
    pub(super) status: watch::Sender<Status>,
    pub(super) collections: mpsc::UnboundedSender<CollectJob>,
    pub(super) routes: mpsc::Sender<RouteJob>,
}

#[derive(Clone, Default)]
pub struct Status {
    /// What the running instance subscribes to. `None` while it waits to restart.
    pub(super) demand: Option<Arc<Demand>>,
    /// The collections asked for and not yet finished: at most one for each reason.
    pub(super) awaited: Reasons,
    /// When the machine was read for the last collection that finished.
    pub(super) read_at: Option<Instant>,
    /// The awaited collection has been counted as late.
    pub(super) is_late: bool,
    /// `None` when its series are withdrawn.
    pub set: Option<Arc<MetricSet>>,
    pub last_failure: Option<Failure>,
    pub duration: Option<Duration>,
    pub memory_bytes: Option<usize>,
    pub restarts: u64,
    pub dropped: Dropped,
    errors: [u64; Reason::ALL.len()],
}

impl Status {
    pub fn errors(&self) -> impl Iterator<Item = (Reason, u64)> {
        Reason::ALL.into_iter().map(|reason| (reason, self.errors[reason as usize]))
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
        self.awaited != Reasons::default()
    }

    /// Whether its last try failed in a way that is likely to take long again.
    pub(super) fn is_stalling(&self) -> bool {
        self.set.is_none()
            && self.last_failure.as_ref().is_some_and(|failure| failure.reason == Reason::Time)
    }
}

impl Plugin {
    pub fn name(&self) -> &str {
        &self.blueprint.name
    }

    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    pub fn runs_on(&self, occasion: Occasion) -> bool {
        self.blueprint.manifest.runs.contains(&occasion)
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
