//! When a push happens, what it holds, and the flush at the end.

use std::collections::BTreeMap;
use std::future::pending;
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, process, thread};

use anyhow::{Context, Result};
use gaugelet_model::metrics::{Family, Kind, LabelSet, Line, MetricSet, Samples};
use gaugelet_model::report::{Report, Reporter, Request};
use gaugelet_model::snapshot::{Workload, unix_nanos};
use gaugelet_util::panics;
use gaugelet_util::text::hostname;
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::task::block_in_place;
use tokio::time::{Interval, MissedTickBehavior, timeout};

use super::batch::{Batch, Content};
use super::destination::{Destination, Target};
use super::keeper;
use super::labels::ExtraLabels;
use super::own_metrics;
use super::round::RoundTracker;
use super::tally::Tally;
use crate::prometheus::{self, Dialect};

const UP: &str = "up";

pub struct Settings {
    pub interval: Duration,
    pub flush_deadline: Duration,
    pub labels: BTreeMap<String, String>,
    /// Each destination with its name.
    pub targets: Vec<(String, Target)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    Daemon,
    /// A job under `run`, which pushes neither `up` nor the host's own metrics.
    Job,
}

pub struct Pusher {
    interval: Duration,
    flush_deadline: Duration,
    sender: Sender,
    endpoint_labels: ExtraLabels,
    /// Without `job` and `instance`, which the scraper of node_exporter adds.
    textfile_labels: ExtraLabels,
    destinations: Vec<Destination>,
    tracker: Mutex<RoundTracker>,
    /// The runtime of the delivery tasks. It starts at the first push, because `run` must fork before
    /// any thread exists. `None` if it could not start.
    delivery: OnceLock<Option<Handle>>,
}

impl Pusher {
    pub fn new(settings: Settings, sender: Sender) -> Result<Arc<Pusher>> {
        let mut labels = identity_labels(sender);
        labels.extend(settings.labels.clone());
        let endpoint_labels = ExtraLabels::new(labels);
        let mut destinations = Vec::new();
        for (name, target) in settings.targets {
            let destination = Destination::new(&name, target, &endpoint_labels);
            destinations.push(destination.with_context(|| format!("push to {name}"))?);
        }
        Ok(Arc::new(Pusher {
            interval: settings.interval,
            flush_deadline: settings.flush_deadline,
            sender,
            endpoint_labels,
            textfile_labels: ExtraLabels::new(settings.labels),
            destinations,
            tracker: Mutex::default(),
            delivery: OnceLock::new(),
        }))
    }

    /// Each destination's name and counts.
    pub fn tallies(&self) -> Vec<(&str, Tally)> {
        self.destinations.iter().map(|to| (to.queue.name.as_str(), to.queue.tally())).collect()
    }

    pub fn own_metrics(&self) -> Vec<Samples> {
        own_metrics::of_queues(self.destinations.iter().map(|to| &*to.queue))
    }

    /// Queues a plugin's lines for the destinations that want them. It waits for no disk or network.
    pub fn send_lines(&self, plugin: &str, lines: &[Line]) {
        self.destinations.iter().for_each(|destination| destination.add_lines(plugin, lines));
    }

    /// Warns of each plugin whose lines are wanted, and that is not loaded.
    pub fn warn_of_missing_plugins(&self, reporter: &dyn Reporter) {
        let plugins = reporter.status().plugins;
        let loaded: Vec<_> = plugins.iter().map(|plugin| plugin.name.as_str()).collect();
        self.destinations.iter().for_each(|destination| destination.warn_of_missing(&loaded));
    }

    /// Pushes at each tick, and once more after `stop`. [`Pusher::flush`] must follow.
    pub async fn push_until(&self, reporter: &dyn Reporter, stop: impl Future<Output = ()>) {
        self.delivery();
        if self.destinations.iter().all(|to| to.queue.content == Content::Lines) {
            return;
        }
        let mut ticks = self.ticks();
        let mut stop = pin!(stop);
        loop {
            tokio::select! {
                biased;
                () = &mut stop => break,
                _ = ticks.tick() => self.collect_and_push(reporter).await,
            }
        }
        self.collect_and_push(reporter).await;
    }

    /// The first tick is immediate.
    pub fn ticks(&self) -> Interval {
        let mut ticks = tokio::time::interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        ticks
    }

    pub async fn collect_and_push(&self, reporter: &dyn Reporter) {
        let now = unix_nanos();
        let scope = reporter.collect(Request::PUSH).await;
        let mut report = reporter.report(scope);
        let workloads = match self.sender {
            Sender::Daemon => reporter.status().workloads,
            Sender::Job => {
                report.own = MetricSet::default();
                Arc::default()
            }
        };
        block_in_place(|| self.push(&report, &workloads, now));
    }

    /// Pushes the plugins' last sets together with how the job ended, and flushes.
    pub fn end_job(
        &self,
        sets: Vec<(String, Arc<MetricSet>)>,
        name: Option<&str>,
        wall: Duration,
        status: Option<u8>,
    ) {
        let own = own_metrics::of_job(name.unwrap_or_default(), wall, status);
        self.push(&Report { sets, own }, &[], unix_nanos());
        self.flush();
    }

    fn push(&self, report: &Report, workloads: &[Arc<Workload>], unix_nanos: u64) {
        self.delivery();
        let mut tracker = self.tracker.lock();
        let mut round = None;
        for destination in &self.destinations {
            if destination.is_textfile() {
                destination.queue.add(self.encode_textfile(report));
            } else if destination.queue.content == Content::Samples {
                let round = round.get_or_insert_with(|| {
                    let up = self.up(report);
                    tracker.next(report.families().chain(&up), workloads, unix_nanos)
                });
                destination.add_round(round, &self.endpoint_labels);
            }
        }
    }

    /// The series that a scraper would add, unless a plugin has been granted its name.
    fn up(&self, report: &Report) -> Option<Samples> {
        if self.sender == Sender::Job || report.families().any(|samples| samples.family.name == UP)
        {
            return None;
        }
        let help = "1 while this daemon pushes.".to_owned();
        let mut up =
            Samples::new(Arc::new(Family { name: UP.to_owned(), help, kind: Kind::Gauge }));
        let labels = LabelSet::new::<&str, &str>(&[]).expect("an empty label set is valid");
        up.push(&Arc::new(labels), &[1.0]).expect("a gauge takes any value");
        Some(up)
    }

    fn encode_textfile(&self, report: &Report) -> Batch {
        let report = self.textfile_labels.added_to_all(report);
        let text: String = prometheus::encode(&report, Dialect::Prometheus).collect();
        Batch::new(text.into_bytes(), report.own.series_count())
    }

    /// Blocks until the queues are empty, or until the deadline. A daemon marks its series stale, as a
    /// scraper would. A job's series stay, so that its last figures can be queried.
    pub fn flush(&self) {
        for destination in &self.destinations {
            destination.queue.begin_flushing();
        }
        if self.sender == Sender::Daemon {
            let stale_markers = self.tracker.lock().next([], &[], unix_nanos());
            for destination in &self.destinations {
                destination.add_round(&stale_markers, &self.endpoint_labels);
            }
        }
        let all_delivered = async {
            for destination in &self.destinations {
                destination.queue.wait_until_restored().await;
                destination.queue.wait_until_empty().await;
            }
        };
        let Some(runtime) = self.delivery() else { return };
        runtime.block_on(async {
            _ = timeout(self.flush_deadline, all_delivered).await;
            for destination in &self.destinations {
                destination.leave(self.flush_deadline).await;
            }
        });
    }

    fn delivery(&self) -> Option<&Handle> {
        let start = || {
            let started = self.start_delivery();
            started.inspect_err(|error| tracing::error!("cannot start pushing: {error}")).ok()
        };
        self.delivery.get_or_init(start).as_ref()
    }

    /// The tasks have a runtime of their own, because `run` flushes from a thread that has none.
    fn start_delivery(&self) -> io::Result<Handle> {
        let runtime =
            runtime::Builder::new_current_thread().thread_name("push").enable_all().build()?;
        let handle = runtime.handle().clone();
        for destination in &self.destinations {
            runtime.spawn(panics::essential(destination.worker().run()));
        }
        // Dropping a runtime inside a task panics, and a failed `spawn` drops its closure.
        let runtime = &*Box::leak(Box::new(runtime));
        thread::Builder::new().name("push".into()).spawn(|| runtime.block_on(pending::<()>()))?;
        Ok(handle)
    }
}

/// Makes a daemon's queues survive a restart. Call it before anything is pushed.
pub fn keep_queues(state_dir: &Path, pusher: Option<&Pusher>) -> Result<()> {
    let destinations = pusher.iter().flat_map(|pusher| &pusher.destinations);
    let queues = destinations.filter_map(|to| Some((to.receiver_id()?, to.queue.clone())));
    keeper::start(state_dir, queues.collect())
}

/// The labels that a scraper would add.
fn identity_labels(sender: Sender) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::from([("instance".to_owned(), hostname())]);
    if sender == Sender::Job {
        labels.insert("job".to_owned(), "gaugelet-run".to_owned());
        labels.insert("run".to_owned(), format!("{}-{}", unix_nanos() / 1_000_000, process::id()));
    } else {
        labels.insert("job".to_owned(), "gaugelet".to_owned());
    }
    labels
}
