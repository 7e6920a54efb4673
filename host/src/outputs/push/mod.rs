//! Pushing the metric sets: by remote write, by OTLP, and into a file.

mod endpoint;
mod labels;
mod otlp;
mod otlp_messages;
mod own_metrics;
mod queue;
mod remote_write;
mod round;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::task::block_in_place;
use tokio::time::{Interval, MissedTickBehavior};

pub use self::endpoint::{Endpoint, Protocol};
use self::labels::ExtraLabels;
pub use self::queue::Tally;
use self::queue::{Batch, Delivery, Queue};
use self::round::Tracker;
use super::prometheus::{self, Dialect};
use super::textfile::Textfile;
use crate::client::Client;
use crate::collector::{Collector, Report};
use crate::metrics::MetricSet;
use crate::snapshot::unix_nanos;

pub struct Settings {
    pub interval: Duration,
    pub flush_deadline: Duration,
    pub labels: BTreeMap<String, String>,
    /// By name.
    pub targets: Vec<(String, Target)>,
}

pub enum Target {
    Endpoint(Box<Endpoint>),
    Textfile(PathBuf),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    Daemon,
    /// One `run` among others, whose host's own metrics are of no use.
    Job,
}

pub struct Pusher {
    interval: Duration,
    flush_deadline: Duration,
    sender: Sender,
    /// With `job` and `instance`, which a file gets from whoever scrapes it.
    for_endpoints: ExtraLabels,
    for_files: ExtraLabels,
    destinations: Vec<Destination>,
    tracker: Mutex<Tracker>,
}

type Deliver = Box<dyn FnMut(&Batch) -> Delivery + Send>;

struct Destination {
    queue: Arc<Queue>,
    /// With the size of a batch. `None` for a file.
    protocol: Option<(Protocol, usize)>,
    /// Its thread begins at the first push, because `run` must fork before any does.
    unstarted: Mutex<Option<Deliver>>,
}

impl Pusher {
    pub fn new(settings: Settings, sender: Sender) -> Result<Arc<Pusher>> {
        let Settings { interval, flush_deadline, labels, targets } = settings;
        let mut identity = BTreeMap::from([
            ("job".to_owned(), "gaugelet".to_owned()),
            ("instance".to_owned(), crate::text::hostname()),
        ]);
        if sender == Sender::Job {
            let id = format!("{}-{}", unix_nanos() / 1_000_000, std::process::id());
            identity
                .extend([("job".to_owned(), "gaugelet-run".to_owned()), ("run".to_owned(), id)]);
        }
        identity.extend(labels.clone());
        let destinations = targets.into_iter().map(|(name, target)| {
            Destination::new(name.clone(), target).with_context(|| format!("push to {name}"))
        });
        Ok(Arc::new(Pusher {
            interval,
            flush_deadline,
            sender,
            for_endpoints: ExtraLabels::new(identity),
            for_files: ExtraLabels::new(labels),
            destinations: destinations.collect::<Result<_>>()?,
            tracker: Mutex::default(),
        }))
    }

    /// By destination.
    pub fn tallies(&self) -> Vec<(&str, Tally)> {
        self.destinations.iter().map(|to| (to.queue.name(), to.queue.tally())).collect()
    }

    /// After `stop` it pushes once more, and flushes.
    pub async fn push_until(&self, collector: &Collector, stop: impl Future<Output = ()>) {
        let (mut ticks, mut stop) = (self.ticks(), std::pin::pin!(stop));
        let mut goes_on = true;
        while goes_on {
            goes_on = tokio::select! {
                biased;
                () = &mut stop => false,
                _ = ticks.tick() => true,
            };
            self.collect_and_push(collector).await;
        }
        block_in_place(|| self.flush());
    }

    /// The first is at once.
    pub fn ticks(&self) -> Interval {
        let mut ticks = tokio::time::interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        ticks
    }

    pub async fn collect_and_push(&self, collector: &Collector) {
        let now = unix_nanos();
        tokio::join!(collector.refresh(None), collector.settle());
        let mut report = collector.report(None);
        if self.sender == Sender::Job {
            report.own = MetricSet::default();
        }
        block_in_place(|| self.push(&report, now));
    }

    fn push(&self, report: &Report, unix_nanos: u64) {
        let (mut tracker, mut round) = (self.tracker.lock(), None);
        for Destination { queue, protocol, unstarted } in &self.destinations {
            if let Some(deliver) = unstarted.lock().take() {
                let (own, builder) = (queue.clone(), thread::Builder::new().name("push".into()));
                if let Err(error) = builder.spawn(move || own.deliver_for_ever(deliver)) {
                    tracing::error!("push to {}: {error}", queue.name());
                }
            }
            let Some((protocol, batch)) = *protocol else {
                queue.add(self.as_text(report));
                continue;
            };
            let round = round.get_or_insert_with(|| tracker.next(report, unix_nanos));
            for points in round.points.chunks(batch) {
                match protocol.encode(points, round.unix_nanos, &self.for_endpoints) {
                    Ok(batch) => queue.add(batch),
                    Err(error) => tracing::error!("push to {}: {error:#}", queue.name()),
                }
            }
        }
    }

    fn as_text(&self, report: &Report) -> Batch {
        let report = self.for_files.added_to_all(report);
        let text: String = prometheus::encode(&report, Dialect::Prometheus).collect();
        Batch { body: text.into_bytes().into(), samples: report.own.series_count() as u64 }
    }

    /// Waits for what is queued to be delivered, up to the deadline.
    fn flush(&self) {
        let deadline = Instant::now() + self.flush_deadline;
        let queues = self.destinations.iter().map(|to| &to.queue);
        queues.clone().for_each(|queue| queue.begin_flushing());
        for queue in queues {
            match queue.wait_until_empty(deadline) {
                0 => {}
                left => tracing::warn!(
                    "push to {}: {left} samples were not delivered within {:?}, and are lost",
                    queue.name(),
                    self.flush_deadline
                ),
            }
        }
    }
}

impl Destination {
    fn new(name: String, target: Target) -> Result<Destination> {
        let (protocol, most_bytes, deliver): (_, _, Deliver) = match target {
            Target::Endpoint(endpoint) => {
                let Endpoint { protocol, batch, queue_bytes, timeout, .. } = *endpoint;
                let mut client = Client::new(&endpoint.url, endpoint.credentials.clone(), timeout)?;
                let send = move |batch: &Batch| endpoint.send(&mut client, batch);
                (Some((protocol, batch)), queue_bytes, Box::new(send))
            }
            Target::Textfile(file) => {
                let file = Textfile::new(&file)?;
                let write = move |batch: &Batch| match file.write(&batch.body) {
                    Ok(()) => Delivery::Taken,
                    Err(error) => {
                        Delivery::Rejected { samples: batch.samples, cause: format!("{error:#}") }
                    }
                };
                // Only the newest text is worth writing.
                (None, 0, Box::new(write))
            }
        };
        let queue = Arc::new(Queue::new(name, most_bytes));
        Ok(Destination { queue, protocol, unstarted: Mutex::new(Some(deliver)) })
    }
}
