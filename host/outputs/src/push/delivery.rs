//! Delivering one destination's batches: one at a time and in order, since receivers refuse a sample
//! that is older than their last.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::queue::{Batch, Queue, Queued};
use gaugelet_util::backoff::Backoff;

const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// After this many failures, the batch itself may be at fault.
const FAILURES_BEFORE_PROBING: usize = 3;
/// A receiver that fails at random will hardly answer this many probes and fail the batch after each.
const PROBES_BEFORE_OVERTAKING: usize = 5;
/// How far down the queue to look for a batch that the receiver takes.
const MAX_LOOKAHEAD: usize = 16;
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

pub enum Delivery {
    Taken {
        warning: Option<String>,
    },
    /// For good. The rest of the batch was taken.
    Rejected {
        samples: u64,
        cause: String,
    },
    Failed {
        cause: String,
        /// How long the receiver asked to be left alone. Zero if it asked and named no time.
        retry_after: Option<Duration>,
    },
}

pub type Transmit = Box<dyn FnMut(&Batch) -> Delivery + Send>;

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Working,
    Retrying,
    Dropping,
}

pub struct Worker {
    queue: Arc<Queue>,
    transmit: Transmit,
    /// A request with no samples, which can put none out of order.
    probe: Option<Batch>,
    backoff: Backoff,
    health: Health,
    /// The last batch to fail was at fault. The next push is likely to have one like it.
    expects_bad_batch: bool,
    /// How many of the batches behind the oldest have been tried in its place, and have failed too.
    lookahead: usize,
    warned_at: Option<Instant>,
}

impl Delivery {
    fn may_be_the_batchs_fault(&self) -> bool {
        matches!(self, Delivery::Failed { retry_after: None, .. })
    }
}

impl Worker {
    pub fn new(queue: Arc<Queue>, transmit: Transmit, probe: Option<Batch>) -> Worker {
        Worker {
            queue,
            transmit,
            probe,
            backoff: Backoff::up_to(MAX_BACKOFF),
            health: Health::Working,
            expects_bad_batch: false,
            lookahead: 0,
            warned_at: None,
        }
    }

    pub fn run(mut self) {
        loop {
            let oldest = self.queue.take_oldest();
            self.deliver(oldest);
        }
    }

    fn deliver(&mut self, queued: Queued) {
        let overflowed = self.queue.tally().overflowed;
        let first_probe = if self.expects_bad_batch { 0 } else { FAILURES_BEFORE_PROBING - 1 };
        self.lookahead = 0;
        for attempt in 0.. {
            let mut delivery = (self.transmit)(&queued.batch);
            if attempt >= first_probe && delivery.may_be_the_batchs_fault() {
                delivery = self.rule_out_outage(&queued.batch).unwrap_or(delivery);
            }
            let Delivery::Failed { retry_after, .. } = delivery else {
                return self.finish(queued, &delivery);
            };
            self.note(&delivery);
            // So that a fleet does not come back all at once.
            let wait = self.backoff.fail(Instant::now()).mul_f64(0.5 + fastrand::f64() / 2.0);
            self.queue.pause(wait, retry_after.unwrap_or_default());
            // Newer batches have been dropped for room, and this is the oldest of all.
            if self.queue.tally().overflowed > overflowed {
                return self.queue.drop_for_room(queued);
            }
            self.queue.update_tally(|tally| tally.retries += 1);
        }
    }

    /// A batch is at fault if it fails both before and after the receiver has taken another. No
    /// other goes ahead of it until the receiver has answered several probes, since that can cost it its place.
    /// `None` while it looks like an outage.
    fn rule_out_outage(&mut self, batch: &Batch) -> Option<Delivery> {
        self.expects_bad_batch = false;
        for _ in 0..PROBES_BEFORE_OVERTAKING {
            if let Delivery::Failed { .. } = (self.transmit)(self.probe.as_ref()?) {
                self.lookahead = 0;
                return None;
            }
            let delivery = self.retry(batch);
            if !delivery.may_be_the_batchs_fault() {
                return Some(delivery);
            }
        }
        if !self.deliver_another() {
            return None;
        }
        Some(match self.retry(batch) {
            Delivery::Failed { cause, retry_after: None } => {
                self.expects_bad_batch = true;
                let cause = format!("{cause}, to one batch and not to others");
                Delivery::Rejected { samples: batch.samples, cause }
            }
            other => other,
        })
    }

    fn retry(&mut self, batch: &Batch) -> Delivery {
        self.queue.update_tally(|tally| tally.retries += 1);
        (self.transmit)(batch)
    }

    /// Whether the receiver took any of it.
    fn deliver_another(&mut self) -> bool {
        let Some(other) = self.queue.take_nth(self.lookahead) else { return false };
        let delivery = (self.transmit)(&other.batch);
        let is_taken = match delivery {
            Delivery::Taken { .. } => true,
            Delivery::Rejected { samples, .. } => samples < other.batch.samples,
            Delivery::Failed { .. } => {
                self.queue.put_back(other);
                self.lookahead = (self.lookahead + 1) % MAX_LOOKAHEAD;
                return false;
            }
        };
        self.finish(other, &delivery);
        is_taken
    }

    fn finish(&mut self, queued: Queued, delivery: &Delivery) {
        self.backoff = Backoff::up_to(MAX_BACKOFF);
        self.note(delivery);
        let rejected = if let Delivery::Rejected { samples, .. } = delivery { *samples } else { 0 };
        self.queue.finish(queued, rejected);
    }

    /// Logs each change between working, trying again and dropping.
    fn note(&mut self, delivery: &Delivery) {
        let name = self.queue.name();
        if let Delivery::Taken { warning: Some(warning) } = delivery
            && self.warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL)
        {
            self.warned_at = Some(Instant::now());
            tracing::warn!("push to {name}: {warning}");
        }
        let (health, error) = match delivery {
            Delivery::Taken { .. } => (Health::Working, None),
            Delivery::Rejected { cause, .. } => {
                (Health::Dropping, Some(format!("{cause}; those are dropped")))
            }
            Delivery::Failed { cause, .. } => {
                (Health::Retrying, Some(format!("{cause}; it is tried again")))
            }
        };
        if std::mem::replace(&mut self.health, health) != health {
            match &error {
                Some(error) => tracing::warn!("push to {name}: {error}"),
                None => tracing::info!("push to {name}: it works again"),
            }
        }
        self.queue.update_tally(|tally| {
            tally.is_up = Some(error.is_none());
            tally.last_error = error.or(tally.last_error.take());
        });
    }
}
