//! The batches that wait for one destination, oldest first, and the count of what became of them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// At exit there is no time to back off.
const FLUSHING_BACKOFF: Duration = Duration::from_millis(250);

pub struct Batch {
    pub body: Box<[u8]>,
    pub samples: u64,
}

/// It counts as queued until it is given back, by one of the methods that take it.
pub struct Queued {
    number: u64,
    pub batch: Batch,
}

#[derive(Clone, Default)]
pub struct Tally {
    /// `None` before the first try.
    pub is_up: Option<bool>,
    pub last_error: Option<String>,
    pub sent: u64,
    pub overflowed: u64,
    pub rejected: u64,
    pub retries: u64,
    /// These two include the batch that is being sent.
    pub queued_samples: u64,
    pub queued_bytes: usize,
}

pub struct Queue {
    name: String,
    max_bytes: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Queued>,
    last_number: u64,
    tally: Tally,
    is_flushing: bool,
    has_told_of_overflow: bool,
}

impl Queue {
    pub fn new(name: String, max_bytes: usize) -> Queue {
        Queue { name, max_bytes, state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn tally(&self) -> Tally {
        self.state.lock().tally.clone()
    }

    pub fn update_tally(&self, change: impl FnOnce(&mut Tally)) {
        change(&mut self.state.lock().tally);
    }

    /// The oldest make room, for the newest say most about the machine. Stale markers that are added
    /// during the last flush push out no sample.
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
            if !std::mem::replace(&mut state.has_told_of_overflow, true) {
                tracing::warn!(
                    "push to {}: the queue is full, so the oldest samples go",
                    self.name
                );
            }
        }
        state.last_number += 1;
        state.waiting.push_back(Queued { number: state.last_number, batch });
        self.changed.notify_all();
    }

    /// Waits for one if there is none.
    pub fn take_oldest(&self) -> Queued {
        let mut state = self.state.lock();
        loop {
            if let Some(oldest) = state.waiting.pop_front() {
                return oldest;
            }
            state.has_told_of_overflow = false;
            self.changed.wait(&mut state);
        }
    }

    /// Counts from the oldest, and starts over at the end.
    pub fn take_nth(&self, index: usize) -> Option<Queued> {
        let waiting = &mut self.state.lock().waiting;
        waiting.remove(index.checked_rem(waiting.len())?)
    }

    pub fn put_back(&self, queued: Queued) {
        let waiting = &mut self.state.lock().waiting;
        let place = waiting.partition_point(|other| other.number < queued.number);
        waiting.insert(place, queued);
    }

    /// The receiver took all its samples but `rejected`.
    pub fn finish(&self, queued: Queued, rejected: u64) {
        let rejected = rejected.min(queued.batch.samples);
        self.update_tally(|tally| {
            tally.dequeue(&queued.batch);
            tally.rejected += rejected;
            tally.sent += queued.batch.samples - rejected;
        });
        self.changed.notify_all();
    }

    pub fn drop_for_room(&self, queued: Queued) {
        self.update_tally(|tally| {
            tally.dequeue(&queued.batch);
            tally.overflowed += queued.batch.samples;
        });
        self.changed.notify_all();
    }

    /// Waits for `backoff`, which a flush cuts short, and for as long as the receiver `asked`.
    pub fn pause(&self, backoff: Duration, asked: Duration) {
        let since = Instant::now();
        let mut state = self.state.lock();
        loop {
            let end = since + asked.max(if state.is_flushing { FLUSHING_BACKOFF } else { backoff });
            if Instant::now() >= end {
                return;
            }
            self.changed.wait_until(&mut state, end);
        }
    }

    pub fn begin_flushing(&self) {
        self.state.lock().is_flushing = true;
        self.changed.notify_all();
    }

    /// Returns how many samples are left at the deadline.
    pub fn wait_until_empty(&self, deadline: Instant) -> u64 {
        let mut state = self.state.lock();
        self.changed.wait_while_until(&mut state, |state| state.tally.queued_bytes > 0, deadline);
        state.tally.queued_samples
    }
}

impl Tally {
    fn dequeue(&mut self, batch: &Batch) {
        self.queued_bytes -= batch.body.len();
        self.queued_samples -= batch.samples;
    }
}
