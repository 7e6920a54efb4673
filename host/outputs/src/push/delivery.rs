//! Delivering one destination's batches. They go one at a time and in order, because receivers
//! refuse a sample that is older than their last. `docs/push.md` has the rules for retries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_util::backoff::Backoff;

use super::batch::Batch;
use super::endpoint::Outcome;
use super::queue::{Queue, Queued};
use super::sink::Sink;

const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// After this many failures, the batch itself may be at fault.
const FAILURES_BEFORE_PROBING: usize = 3;
/// A receiver that fails at random will hardly answer this many probes and fail the batch after each.
const PROBES_BEFORE_OVERTAKING: usize = 5;
/// How far down the queue to look for a batch that the receiver accepts.
const MAX_LOOKAHEAD: usize = 16;
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq)]
enum DeliveryState {
    Working,
    Retrying,
    Dropping,
}

pub struct Worker {
    queue: Arc<Queue>,
    sink: Arc<Sink>,
    backoff: Backoff,
    state: DeliveryState,
    /// Set when a batch was at fault. The next push is likely to have a similar one, so probing starts at once.
    expects_bad_batch: bool,
    /// How many later batches have been tried in place of the oldest, and have failed too.
    lookahead: usize,
    warned_at: Option<Instant>,
}

impl Worker {
    pub fn new(queue: Arc<Queue>, sink: Arc<Sink>) -> Worker {
        Worker {
            queue,
            sink,
            backoff: Backoff::up_to(MAX_BACKOFF),
            state: DeliveryState::Working,
            expects_bad_batch: false,
            lookahead: 0,
            warned_at: None,
        }
    }

    pub async fn run(mut self) {
        self.queue.wait_until_restored().await;
        loop {
            let oldest = self.queue.take_oldest().await;
            self.deliver(oldest).await;
        }
    }

    async fn deliver(&mut self, queued: Queued) {
        let overflowed_before = self.queue.tally().overflowed;
        let probe_from = if self.expects_bad_batch { 1 } else { FAILURES_BEFORE_PROBING };
        self.lookahead = 0;
        for attempt in 1.. {
            let mut outcome = self.sink.send(&queued.batch).await;
            if attempt >= probe_from && may_be_bad_batch(&outcome) {
                outcome = self.rule_out_outage(&queued.batch).await.unwrap_or(outcome);
            }
            let Outcome::Failed { retry_after, .. } = outcome else {
                return self.finish(queued, &outcome);
            };
            self.record(&outcome);
            // The jitter keeps a fleet from coming back all at once.
            let backoff = self.backoff.fail(Instant::now()).mul_f64(0.5 + fastrand::f64() / 2.0);
            self.queue.pause(backoff, retry_after.unwrap_or_default()).await;
            // If the queue overflowed meanwhile, this batch goes too, because it is older than those dropped.
            if self.queue.tally().overflowed > overflowed_before {
                return self.queue.drop_as_overflow(queued);
            }
            self.queue.update_tally(|tally| tally.retries += 1);
        }
    }

    /// Returns `None` while the failure looks like an outage.
    ///
    /// A batch is at fault if it fails both before and after the receiver has accepted a later one.
    /// Sending a later batch can put this one out of order, so the receiver must first answer several probes.
    async fn rule_out_outage(&mut self, batch: &Batch) -> Option<Outcome> {
        self.expects_bad_batch = false;
        for _ in 0..PROBES_BEFORE_OVERTAKING {
            if !self.sink.answers_probe().await {
                self.lookahead = 0;
                return None;
            }
            let outcome = self.retry(batch).await;
            if !may_be_bad_batch(&outcome) {
                return Some(outcome);
            }
        }
        if !self.deliver_later_batch().await {
            return None;
        }
        match self.retry(batch).await {
            Outcome::Failed { cause, retry_after: None } => {
                self.expects_bad_batch = true;
                let cause = format!("{cause}, to one batch and not to others");
                Some(Outcome::Rejected { items: batch.items, cause })
            }
            other => Some(other),
        }
    }

    async fn retry(&self, batch: &Batch) -> Outcome {
        self.queue.update_tally(|tally| tally.retries += 1);
        self.sink.send(batch).await
    }

    /// Returns whether the receiver accepted any of the batch's items.
    async fn deliver_later_batch(&mut self) -> bool {
        let Some(later) = self.queue.take_nth(self.lookahead) else { return false };
        let outcome = self.sink.send(&later.batch).await;
        let is_accepted = match outcome {
            Outcome::Accepted { .. } => true,
            Outcome::Rejected { items, .. } => items < later.batch.items,
            Outcome::Failed { .. } => {
                self.queue.put_back(later);
                self.lookahead = (self.lookahead + 1) % MAX_LOOKAHEAD;
                return false;
            }
        };
        self.finish(later, &outcome);
        is_accepted
    }

    fn finish(&mut self, queued: Queued, outcome: &Outcome) {
        self.backoff = Backoff::up_to(MAX_BACKOFF);
        self.record(outcome);
        let rejected = if let Outcome::Rejected { items, .. } = outcome { *items } else { 0 };
        self.queue.finish(queued, rejected);
    }

    /// Updates the destination's health, and logs only a change of state.
    fn record(&mut self, outcome: &Outcome) {
        let name = &self.queue.name;
        if let Outcome::Accepted { warning: Some(warning) } = outcome
            && self.warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL)
        {
            self.warned_at = Some(Instant::now());
            tracing::warn!("push to {name}: {warning}");
        }
        let (state, error) = match outcome {
            Outcome::Accepted { .. } => (DeliveryState::Working, None),
            Outcome::Rejected { cause, .. } => {
                (DeliveryState::Dropping, Some(format!("{cause}; those are dropped")))
            }
            Outcome::Failed { cause, .. } => {
                (DeliveryState::Retrying, Some(format!("{cause}; it is tried again")))
            }
        };
        if state != self.state {
            self.state = state;
            match &error {
                Some(error) => tracing::warn!("push to {name}: {error}"),
                None => tracing::info!("push to {name}: it works again"),
            }
        }
        self.queue.update_tally(|tally| {
            tally.is_up = Some(error.is_none());
            if error.is_some() {
                tally.last_error = error;
            }
        });
    }
}

/// A receiver that asks us to wait is overloaded, whatever the batch holds.
fn may_be_bad_batch(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Failed { retry_after: None, .. })
}
