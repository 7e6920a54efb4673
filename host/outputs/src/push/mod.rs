//! Pushing the metric sets: by remote write, by OTLP, and into a file.

mod batching;
mod births;
mod delivery;
mod destination;
mod endpoint;
mod labels;
mod otlp;
mod otlp_messages;
mod own_metrics;
mod queue;
mod remote_write;
mod round;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::task::block_in_place;
use tokio::time::{Interval, MissedTickBehavior};

pub use self::batching::BatchLimits;
use self::destination::Destination;
pub use self::destination::Target;
pub use self::endpoint::{Endpoint, Protocol};
use self::labels::ExtraLabels;
use self::queue::Batch;
pub use self::queue::Tally;
use self::round::Tracker;
use super::families;
use super::prometheus::{self, Dialect};
use gaugelet_collector::{Collector, Report};
use gaugelet_model::metrics::{Family, Kind, LabelSet, MetricSet, Samples};
use gaugelet_model::snapshot::{Workload, unix_nanos};

const UP: &str = "up";

pub struct Settings {
    pub interval: Duration,
    pub flush_deadline: Duration,
    pub labels: BTreeMap<String, String>,
    /// By name.
    pub targets: Vec<(String, Target)>,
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

impl Pusher {
    pub fn new(settings: Settings, sender: Sender) -> Result<Arc<Pusher>> {
        let Settings { interval, flush_deadline, labels, targets } = settings;
        let mut identity = BTreeMap::from([
            ("job".to_owned(), "gaugelet".to_owned()),
            ("instance".to_owned(), gaugelet_util::text::hostname()),
        ]);
        if sender == Sender::Job {
            let id = format!("{}-{}", unix_nanos() / 1_000_000, std::process::id());
            identity
                .extend([("job".to_owned(), "gaugelet-run".to_owned()), ("run".to_owned(), id)]);
        }
        identity.extend(labels.clone());
        let for_endpoints = ExtraLabels::new(identity);
        let destinations = targets.into_iter().map(|(name, target)| {
            Destination::new(name.clone(), target, &for_endpoints)
                .with_context(|| format!("push to {name}"))
        });
        let destinations = destinations.collect::<Result<_>>()?;
        Ok(Arc::new(Pusher {
            interval,
            flush_deadline,
            sender,
            for_endpoints,
            for_files: ExtraLabels::new(labels),
            destinations,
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
        let workloads = match self.sender {
            Sender::Daemon => collector.workloads(),
            Sender::Job => {
                report.own = MetricSet::default();
                Arc::default()
            }
        };
        block_in_place(|| self.push(&report, &workloads, now));
    }

    fn push(&self, report: &Report, workloads: &[Arc<Workload>], unix_nanos: u64) {
        let mut tracker = self.tracker.lock();
        let mut round = None;
        for destination in &self.destinations {
            destination.start();
            if destination.encoding.is_none() {
                destination.queue.add(self.as_text(report));
                continue;
            }
            let round = round.get_or_insert_with(|| {
                // A plugin may have been granted the name.
                let is_free = families(report).all(|samples| samples.family.name != UP);
                let up = (self.sender == Sender::Daemon && is_free).then(up);
                tracker.next(families(report).chain(&up), workloads, unix_nanos)
            });
            destination.add(round, &self.for_endpoints);
        }
    }

    fn as_text(&self, report: &Report) -> Batch {
        let report = self.for_files.added_to_all(report);
        let text: String = prometheus::encode(&report, Dialect::Prometheus).collect();
        Batch { body: text.into_bytes().into(), samples: report.own.series_count() as u64 }
    }

    /// Waits for what is queued to be delivered, up to the deadline. A daemon's series end with it, as a
    /// scraped one's do. A job's stay, so that its last figures can be queried.
    fn flush(&self) {
        let queues = self.destinations.iter().map(|to| &to.queue);
        queues.clone().for_each(|queue| queue.begin_flushing());
        if self.sender == Sender::Daemon {
            let markers = self.tracker.lock().next([], &[], unix_nanos());
            self.destinations.iter().for_each(|to| to.add(&markers, &self.for_endpoints));
        }
        let deadline = Instant::now() + self.flush_deadline;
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

/// What a scraper adds for each target that answers.
fn up() -> Samples {
    let help = "1 while this daemon pushes.".to_owned();
    let mut samples =
        Samples::new(Arc::new(Family { name: UP.to_owned(), help, kind: Kind::Gauge }));
    let labels = LabelSet::new::<&str, &str>(&[]).expect("it has no name to be wrong");
    samples.push(&Arc::new(labels), &[1.0]).expect("a gauge takes any value");
    samples
}
