//! A collection on its way to a plugin or a subscriber: first queued, then being read.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use gaugelet_model::report::Triggers;
use gaugelet_model::snapshot::{Ended, Snapshot};

use super::messages::Collection;

/// Beyond this many ended workloads the oldest batches are dropped. The newest batch is always kept.
pub const MAX_PENDING_ENDED: usize = 10_000;

/// A read of the machine that has finished.
pub struct Read {
    pub snapshot: Arc<Snapshot>,
    pub ended: Option<Arc<Ended>>,
    pub began: Instant,
}

#[derive(Default)]
pub struct Inbox {
    /// The triggers that wait for the next read.
    pub queued: Triggers,
    /// The triggers that the read under way is for.
    reading: Triggers,
    ended: PendingEnded,
}

impl Inbox {
    /// The triggers that have no snapshot yet.
    pub fn unread(&self) -> Triggers {
        self.queued | self.reading
    }

    pub fn join_read(&mut self) {
        self.reading = std::mem::take(&mut self.queued);
    }

    /// Notes the workloads that have ended, and returns a collection if this inbox joined the read.
    pub fn receive(&mut self, read: &Read) -> Option<Collection> {
        if let Some(ended) = &read.ended {
            self.ended.push(ended.clone());
        }
        if self.reading.is_empty() {
            return None;
        }
        Some(Collection {
            snapshot: read.snapshot.clone(),
            ended: self.ended.take(),
            triggers: std::mem::take(&mut self.reading),
            read_at: read.began,
        })
    }

    /// Drops the triggers, and keeps the ended workloads for a later collection.
    pub fn cancel(&mut self) {
        self.queued = Triggers::empty();
        self.reading = Triggers::empty();
    }
}

/// The ended workloads that wait for the next collection.
#[derive(Default)]
struct PendingEnded {
    batches: VecDeque<Arc<Ended>>,
    workloads: usize,
}

impl PendingEnded {
    fn push(&mut self, batch: Arc<Ended>) {
        self.workloads += batch.workloads.len();
        while self.workloads > MAX_PENDING_ENDED
            && let Some(oldest) = self.batches.pop_front()
        {
            self.workloads -= oldest.workloads.len();
        }
        self.batches.push_back(batch);
    }

    fn take(&mut self) -> Vec<Arc<Ended>> {
        std::mem::take(self).batches.into()
    }
}
