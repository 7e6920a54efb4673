//! The batches that wait for one destination, oldest first, and the thread that delivers them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::backoff::Backoff;

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// At exit there is no time to back off.
const FLUSHING_BACKOFF: Duration = Duration::from_millis(250);

pub struct Batch {
    pub body: Box<[u8]>,
    pub samples: u64,
}

pub enum Delivery {
    Taken,
    /// For good. The rest of the batch was taken.
    Rejected {
        samples: u64,
        cause: String,
    },
    /// With how long the receiver asked to be left alone.
    Failed {
        cause: String,
        retry_after: Option<Duration>,
    },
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
    most_bytes: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Batch>,
    tally: Tally,
    is_flushing: bool,
    /// Of the last request, if that failed.
    consequence: Option<&'static str>,
    has_told_of_overflow: bool,
}

impl Queue {
    pub fn new(name: String, most_bytes: usize) -> Queue {
        Queue { name, most_bytes, state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn tally(&self) -> Tally {
        self.state.lock().tally.clone()
    }

    /// The oldest make room, for the newest say most about the machine.
    pub fn add(&self, batch: Batch) {
        let State { waiting, tally, has_told_of_overflow, .. } = &mut *self.state.lock();
        tally.queued_bytes += batch.body.len();
        tally.queued_samples += batch.samples;
        while tally.queued_bytes > self.most_bytes
            && let Some(oldest) = waiting.pop_front()
        {
            tally.dequeue(&oldest);
            tally.overflowed += oldest.samples;
            if !std::mem::replace(has_told_of_overflow, true) {
                tracing::warn!(
                    "push to {}: the queue is full, so the oldest samples go",
                    self.name
                );
            }
        }
        waiting.push_back(batch);
        self.changed.notify_all();
    }

    /// One at a time and in order, since receivers refuse a sample older than their last.
    pub fn deliver_for_ever(&self, mut send: impl FnMut(&Batch) -> Delivery) {
        let (mut state, mut backoff) = (self.state.lock(), Backoff::up_to(LONGEST_BACKOFF));
        loop {
            let Some(batch) = state.waiting.pop_front() else {
                state.has_told_of_overflow = false;
                self.changed.wait(&mut state);
                continue;
            };
            let overflowed = state.tally.overflowed;
            let (rejected, trouble) = match MutexGuard::unlocked(&mut state, || send(&batch)) {
                Delivery::Taken => (0, None),
                Delivery::Rejected { samples, cause } => {
                    (samples.min(batch.samples), Some((cause, "those are dropped")))
                }
                Delivery::Failed { cause, retry_after } => {
                    self.note(&mut state, Some((cause, "it is tried again")));
                    // So that a fleet does not come back all at once.
                    let own = backoff.fail(Instant::now()).mul_f64(0.5 + fastrand::f64() / 2.0);
                    self.pause(&mut state, own, retry_after.unwrap_or_default());
                    // It goes as the oldest, or one batch that is never taken would hold up all others.
                    if state.tally.overflowed > overflowed {
                        state.tally.dequeue(&batch);
                        state.tally.overflowed += batch.samples;
                    } else {
                        state.tally.retries += 1;
                        state.waiting.push_front(batch);
                    }
                    continue;
                }
            };
            backoff = Backoff::up_to(LONGEST_BACKOFF);
            self.note(&mut state, trouble);
            state.tally.dequeue(&batch);
            state.tally.rejected += rejected;
            state.tally.sent += batch.samples - rejected;
            self.changed.notify_all();
        }
    }

    fn pause(&self, state: &mut MutexGuard<'_, State>, own: Duration, asked: Duration) {
        let since = Instant::now();
        let end = |state: &State| {
            since + asked.max(if state.is_flushing { FLUSHING_BACKOFF } else { own })
        };
        while Instant::now() < end(state) {
            let end = end(state);
            self.changed.wait_until(state, end);
        }
    }

    /// Logs each change between working, trying again and dropping.
    fn note(&self, state: &mut State, trouble: Option<(String, &'static str)>) {
        let consequence = trouble.as_ref().map(|(_, consequence)| *consequence);
        let error = trouble.map(|(cause, consequence)| format!("{cause}; {consequence}"));
        if std::mem::replace(&mut state.consequence, consequence) != consequence {
            match &error {
                Some(error) => tracing::warn!("push to {}: {error}", self.name),
                None => tracing::info!("push to {}: it works again", self.name),
            }
        }
        state.tally.is_up = Some(error.is_none());
        state.tally.last_error = error.or(state.tally.last_error.take());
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
