//! A collection on its way to a plugin or a subscriber: first queued, then being read.

use std::sync::Arc;
use std::time::Instant;

use gaugelet_model::report::Triggers;
use gaugelet_model::snapshot::Snapshot;

use super::messages::Collection;
use super::pending::Batch;

/// A read of the machine that has finished.
pub struct Read {
    pub snapshot: Arc<Snapshot>,
    pub ended: Option<Batch>,
    pub began: Instant,
}

#[derive(Default)]
pub struct Inbox {
    /// The triggers that wait for the next read.
    pub queued: Triggers,
    /// The triggers that the read under way is for.
    reading: Triggers,
}

impl Inbox {
    /// The triggers that have no snapshot yet.
    pub fn unread(&self) -> Triggers {
        self.queued | self.reading
    }

    pub fn join_read(&mut self) {
        self.reading = std::mem::take(&mut self.queued);
    }

    /// Returns a collection if this inbox joined the read. It has no ended workloads yet.
    pub fn receive(&mut self, read: &Read) -> Option<Collection> {
        if self.reading.is_empty() {
            return None;
        }
        Some(Collection {
            snapshot: read.snapshot.clone(),
            ended: Vec::new(),
            held_back: Vec::new(),
            triggers: std::mem::take(&mut self.reading),
            read_at: read.began,
        })
    }
}
