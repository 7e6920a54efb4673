//! The batches that wait for one destination, oldest first, and the counts of what became of them.
//!
//! Delivery works from memory and never waits for a disk. The `keeper` writes the batches that
//! linger to the queue file, and restores them at the next start.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep_until, timeout};

use super::backlog::{Backlog, Position, RowId};
use super::batch::{Batch, Content};
use super::keeper_status::{HUNG_AFTER, KeeperStatus};
use super::tally::Tally;

/// The wait between retries at exit, when there is no time to back off.
const FLUSHING_BACKOFF: Duration = Duration::from_millis(250);

/// A batch that is being sent. It stays in the queue until `finish` or `drop_as_overflow`.
pub struct Queued {
    position: Position,
    pub batch: Batch,
}

pub struct Queue {
    pub name: String,
    pub content: Content,
    pub max_bytes: usize,
    /// How long a destination that works gets to take a batch, before the batch is stored.
    storing_delay: Duration,
    state: Mutex<QueueState>,
    changed: Notify,
    keeper: OnceLock<Arc<KeeperStatus>>,
}

#[derive(Default)]
struct QueueState {
    backlog: Backlog,
    tally: Tally,
    /// The keeper has yet to read the queue file, whose batches must go first.
    awaits_restoring: bool,
    /// The last attempt has failed, so new batches will linger.
    is_stalled: bool,
    is_flushing: bool,
    /// Cleared when the queue runs empty.
    has_logged_overflow: bool,
}

impl Queue {
    pub fn new(name: String, content: Content, max_bytes: usize, storing_delay: Duration) -> Queue {
        let (state, changed, keeper) = Default::default();
        Queue { name, content, max_bytes, storing_delay, state, changed, keeper }
    }

    /// While the queue file works, a batch counts as queued only once the file has it. So no crash
    /// loses what was shown as queued.
    pub fn tally(&self) -> Tally {
        let is_kept = self.keeper.get().map(|keeper| keeper.is_working());
        let QueueState { backlog, tally, .. } = &*self.state.lock();
        let queued = if is_kept == Some(true) { backlog.stored() } else { backlog.total() };
        Tally { queued, is_kept, ..tally.clone() }
    }

    pub fn update_tally(&self, change: impl FnOnce(&mut Tally)) {
        change(&mut self.state.lock().tally);
    }

    /// A full queue drops its oldest batches, because the newest say most about the machine. During
    /// the flush it drops none, so that the stale markers push out no sample.
    pub fn add(&self, batch: Batch) {
        self.change(|state| {
            while state.backlog.size_with(&batch) > self.max_bytes && !state.is_flushing {
                let Some(oldest) = state.backlog.waiting().next() else { break };
                state.tally.overflowed += state.backlog.remove(oldest);
                if !std::mem::replace(&mut state.has_logged_overflow, true) {
                    let (name, items) = (&self.name, self.content.noun());
                    tracing::warn!("push to {name}: the queue is full, so the oldest {items} go");
                }
            }
            state.backlog.push(batch);
        });
    }

    /// Waits for a batch if there is none.
    pub async fn take_oldest(&self) -> Queued {
        loop {
            let changed = self.changed.notified();
            if let Some(oldest) = self.take_nth(0) {
                return oldest;
            }
            self.state.lock().has_logged_overflow = false;
            changed.await;
        }
    }

    /// `index` counts from the oldest batch, and wraps around at the end of the queue.
    pub fn take_nth(&self, index: usize) -> Option<Queued> {
        let backlog = &mut self.state.lock().backlog;
        let position = backlog.waiting().cycle().nth(index)?;
        Some(Queued { position, batch: backlog.take(position)? })
    }

    pub fn put_back(&self, queued: Queued) {
        self.state.lock().backlog.put_back(queued.position);
    }

    /// Counts `rejected` of the batch's items as rejected, and the rest as sent.
    pub fn finish(&self, queued: Queued, rejected: u64) {
        let rejected = rejected.min(queued.batch.items);
        self.change(|state| {
            state.is_stalled = false;
            state.tally.rejected += rejected;
            state.tally.sent += state.backlog.remove(queued.position) - rejected;
        });
    }

    pub fn drop_as_overflow(&self, queued: Queued) {
        self.change(|state| state.tally.overflowed += state.backlog.remove(queued.position));
    }

    /// Waits before a retry. A flush shortens `backoff`, but never the receiver's `retry_after`.
    pub async fn pause(&self, backoff: Duration, retry_after: Duration) {
        let start = tokio::time::Instant::now();
        self.change(|state| state.is_stalled = true);
        _ = timeout(backoff, self.wait_until(|state| state.is_flushing)).await;
        sleep_until(start + retry_after.max(FLUSHING_BACKOFF)).await;
    }

    pub fn begin_flushing(&self) {
        self.change(|state| state.is_flushing = true);
    }

    pub async fn wait_until_empty(&self) {
        self.wait_until(|state| state.backlog.is_empty()).await;
    }

    /// Runs `change` on the state, and then wakes whoever waits for one.
    fn change(&self, change: impl FnOnce(&mut QueueState)) {
        change(&mut self.state.lock());
        self.changed.notify_waiters();
        if let Some(keeper) = self.keeper.get() {
            keeper.wake();
        }
    }

    async fn wait_until(&self, condition: impl Fn(&QueueState) -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition(&self.state.lock()) {
                return;
            }
            changed.await;
        }
    }
}

/// The queue's dealings with the keeper.
impl Queue {
    pub fn entrust_to(&self, keeper: Arc<KeeperStatus>) {
        self.state.lock().awaits_restoring = self.keeper.set(keeper).is_ok();
    }

    pub fn restore(&self, rows: BTreeMap<RowId, Batch>) {
        let items: u64 = rows.values().map(|batch| batch.items).sum();
        if items > 0 {
            let (name, noun) = (&self.name, self.content.noun());
            tracing::info!("push to {name}: {items} {noun} still wait from before this start");
        }
        self.with_backlog(|backlog| backlog.restore(rows));
        self.state.lock().awaits_restoring = false;
        self.changed.notify_waiters();
    }

    /// Gives up if the disk hangs.
    pub async fn wait_until_restored(&self) {
        _ = timeout(HUNG_AFTER, self.wait_until(|state| !state.awaits_restoring)).await;
    }

    /// Gives up if the keeper fails.
    pub async fn wait_until_stored(&self) {
        let Some(keeper) = self.keeper.get() else { return };
        while keeper.is_working() && !self.state.lock().backlog.is_stored() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// When the batches that are only in memory are to be stored, if there are any.
    pub fn storing_time(&self) -> Option<Instant> {
        let state = self.state.lock();
        // A batch that waits behind a stored one will linger too.
        let is_urgent = state.is_stalled || state.is_flushing || state.backlog.stored().items > 0;
        let delay = if is_urgent { Duration::ZERO } else { self.storing_delay };
        Some(state.backlog.unstored_since()? + delay)
    }

    pub fn with_backlog<T>(&self, work: impl FnOnce(&mut Backlog) -> T) -> T {
        work(&mut self.state.lock().backlog)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_batch_with_no_stored_one_ahead_of_it_waits_to_be_stored() {
        let batch = || Batch::new(vec![0; 10], 1);
        for has_restored in [false, true] {
            let delay = Duration::from_secs(3600);
            let queue = Queue::new("it".to_owned(), Content::Samples, 1 << 20, delay);
            queue.restore(has_restored.then(|| (1, batch())).into_iter().collect());
            queue.add(batch());
            assert_eq!(queue.storing_time().unwrap() <= Instant::now(), has_restored);
        }
    }
}
