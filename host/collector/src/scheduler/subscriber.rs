//! Something other than a plugin that gets the snapshot of each tick, and each ending once.

use std::sync::Arc;

use gaugelet_model::report::Triggers;
use gaugelet_model::snapshot::Demand;

use super::inbox::{Inbox, Read};
use super::messages::{Id, Order, Warning};
use super::pending::Pending;

pub struct Subscriber {
    id: Id,
    pub demand: Arc<Demand>,
    pub inbox: Inbox,
    /// Free places in its queue. With none, the subscriber misses ticks and delays nobody.
    pub room: usize,
    pending: Pending,
    pub dropped_endings: u64,
}

impl Subscriber {
    pub fn new(id: Id, demand: Arc<Demand>, room: usize) -> Subscriber {
        let (inbox, pending) = Default::default();
        Subscriber { id, demand, inbox, room, pending, dropped_endings: 0 }
    }

    pub fn tick(&mut self) {
        if self.room > 0 && self.inbox.unread().is_empty() {
            self.inbox.queued = Triggers::TIMER;
        }
    }

    /// Whether it has endings to get, or may have missed a tick that would have found some.
    pub fn is_behind(&self) -> bool {
        self.room == 0 || !self.pending.is_empty()
    }

    pub fn receive(&mut self, read: &Read) -> Option<Order> {
        if let Some(batch) = &read.ended {
            self.pending.push(batch.clone());
        }
        if let Some(mut collection) = self.inbox.receive(read) {
            collection.ended = self.pending.oldest(self.pending.len());
            self.pending = Pending::default();
            self.room -= 1;
            return Some(Order::Deliver(self.id, collection));
        }
        let dropped = self.pending.trim() as u64;
        let is_first = dropped > 0 && self.dropped_endings == 0;
        self.dropped_endings += dropped;
        is_first.then_some(Order::Warn(self.id, Warning::EndingsOverflow))
    }
}
