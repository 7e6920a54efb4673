//! The batches that wait for one destination, oldest first, and the counts of what became of them.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};

/// The wait between retries at exit, when there is no time to back off.
const FLUSHING_BACKOFF: Duration = Duration::from_millis(250);

/// The body of one request.
pub struct Batch {
    pub body: Bytes,
    pub samples: u64,
}

impl Batch {
    /// Frees the spare capacity of `body`, so that the queue's bound is real memory.
    pub fn new(body: Vec<u8>, samples: usize) -> Batch {
        Batch { body: body.into_boxed_slice().into(), samples: samples as u64 }
    }
}

/// A batch counts as queued until it is passed to `finish` or `drop_as_overflow`, even while it is being sent.
pub struct Queued {
    number: u64,
    pub batch: Batch,
}

#[derive(Clone, Default)]
pub struct Tally {
    /// `None` before the first attempt.
    pub is_up: Option<bool>,
    pub last_error: Option<String>,
    pub sent: u64,
    pub overflowed: u64,
    pub rejected: u64,
    pub retries: u64,
    pub queued_samples: u64,
    pub queued_bytes: usize,
}

pub struct Queue {
    name: String,
    max_bytes: usize,
    state: Mutex<QueueState>,
    changed: Notify,
}

#[derive(Default)]
struct QueueState {
    waiting: VecDeque<Queued>,
    last_number: u64,
    tally: Tally,
    is_flushing: bool,
    /// Cleared when the queue runs empty.
    has_logged_overflow: bool,
}

impl Queue {
    pub fn new(name: String, max_bytes: usize) -> Queue {
        Queue { name, max_bytes, state: Mutex::default(), changed: Notify::new() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn tally(&self) -> Tally {
        self.state.lock().tally.clone()
    }

    pub fn update_tally(&self, change: impl FnOnce(&mut Tally)) {
        change(&mut self.state.lock().tally);
        self.changed.notify_waiters();
    }

    /// A full queue drops its oldest batches, because the newest say most about the machine. During
    /// the flush it drops none, so that the stale markers push out no sample.
    pub fn add(&self, batch: Batch) {
        let state = &mut *self.state.lock();
        state.tally.queued_bytes += batch.body.len();
        state.tally.queued_samples += batch.samples;
        while state.tally.queued_bytes > self.max_bytes
            && !state.is_flushing
            && let Some(oldest) = state.waiting.pop_front()
        {
            state.tally.dequeue(&oldest.batch);
            state.tally.overflowed += oldest.batch.samples;
            if !state.has_logged_overflow {
                state.has_logged_overflow = true;
                let name = &self.name;
                tracing::warn!("push to {name}: the queue is full, so the oldest samples go");
            }
        }
        state.last_number += 1;
        state.waiting.push_back(Queued { number: state.last_number, batch });
        self.changed.notify_waiters();
    }

    /// Waits for a batch if there is none.
    pub async fn take_oldest(&self) -> Queued {
        loop {
            let changed = self.changed.notified();
            {
                let mut state = self.state.lock();
                if let Some(oldest) = state.waiting.pop_front() {
                    return oldest;
                }
                state.has_logged_overflow = false;
            }
            changed.await;
        }
    }

    /// `index` counts from the oldest batch, and wraps around at the end of the queue.
    pub fn take_nth(&self, index: usize) -> Option<Queued> {
        let waiting = &mut self.state.lock().waiting;
        waiting.remove(index.checked_rem(waiting.len())?)
    }

    pub fn put_back(&self, queued: Queued) {
        let waiting = &mut self.state.lock().waiting;
        let index = waiting.partition_point(|other| other.number < queued.number);
        waiting.insert(index, queued);
    }

    /// Counts `rejected` of the batch's samples as rejected, and the rest as sent.
    pub fn finish(&self, queued: Queued, rejected: u64) {
        let rejected = rejected.min(queued.batch.samples);
        self.update_tally(|tally| {
            tally.dequeue(&queued.batch);
            tally.rejected += rejected;
            tally.sent += queued.batch.samples - rejected;
        });
    }

    pub fn drop_as_overflow(&self, queued: Queued) {
        self.update_tally(|tally| {
            tally.dequeue(&queued.batch);
            tally.overflowed += queued.batch.samples;
        });
    }

    /// Waits before a retry. A flush shortens `backoff`, but never the receiver's `retry_after`.
    pub async fn pause(&self, backoff: Duration, retry_after: Duration) {
        let start = Instant::now();
        _ = timeout(backoff, self.wait_until(|state| state.is_flushing)).await;
        sleep_until(start + retry_after.max(FLUSHING_BACKOFF)).await;
    }

    pub fn begin_flushing(&self) {
        self.state.lock().is_flushing = true;
        self.changed.notify_waiters();
    }

    pub async fn wait_until_empty(&self) {
        self.wait_until(|state| state.tally.queued_bytes == 0).await;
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

impl Tally {
    fn dequeue(&mut self, batch: &Batch) {
        self.queued_bytes -= batch.body.len();
        self.queued_samples -= batch.samples;
    }
}
