//! Deciding when a collection happens, and who takes part.

mod own_metrics;
mod plugin;
mod reader;
mod recent_ooms;
mod registry;
mod worker;

use std::convert::Infallible;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, timeout};

pub use self::own_metrics::family as own_family;
pub use self::plugin::{Plugin, Status};
use self::reader::{Order, Progress};
pub use self::recent_ooms::OomEvent;
pub use self::registry::Registry;
use gaugelet_manifest::Occasion;
use gaugelet_model::metrics::{Line, MetricSet, Samples};
use gaugelet_model::snapshot::{Feed, Workload};
use gaugelet_recording::Player;
use gaugelet_sandbox::{Failure, FailureKind, Reply, Triggers};
use gaugelet_sources::{Monitor, SourceReport, Sources};

/// A request is served from a collection this recent, which bounds the load from any number of clients.
const MAX_COLLECTION_AGE: Duration = Duration::from_millis(500);
/// How long a request waits for a plugin that ran out of time on its last try.
const STALLING_WAIT: Duration = Duration::from_millis(250);

/// Is given each plugin's name and text lines as they come, on that plugin's thread.
pub type LineSink = Arc<dyn Fn(&str, &[Line]) + Send + Sync>;

pub struct Collector {
    pub registry: Arc<Registry>,
    progress: watch::Sender<Progress>,
    origin: Origin,
    request_deadline: Duration,
    /// The outputs' own metrics.
    metric_providers: Vec<Box<dyn Fn() -> Vec<Samples> + Send + Sync>>,
}

enum Origin {
    Live(Box<Monitor>),
    /// With the recording's label.
    Replay(String),
}

/// The metric sets of one moment.
pub struct Report {
    /// By plugin name. A plugin whose series are withdrawn is left out.
    pub sets: Vec<(String, Arc<MetricSet>)>,
    pub own: MetricSet,
}

impl Collector {
    pub fn live(
        registry: Arc<Registry>,
        sources: Sources,
        request_deadline: Duration,
    ) -> Result<Collector> {
        Collector::start(
            registry,
            Origin::Live(Box::new(sources.monitor())),
            sources,
            request_deadline,
        )
    }

    pub fn replaying(
        registry: Arc<Registry>,
        player: Player,
        request_deadline: Duration,
    ) -> Result<Collector> {
        Collector::start(registry, Origin::Replay(player.label.clone()), player, request_deadline)
    }

    fn start(
        registry: Arc<Registry>,
        origin: Origin,
        feed: impl Feed + 'static,
        request_deadline: Duration,
    ) -> Result<Collector> {
        let orders =
            registry.received.lock().take().context("these plugins have a collector already")?;
        let collector = Collector {
            registry: registry.clone(),
            progress: watch::Sender::default(),
            origin,
            request_deadline,
            metric_providers: Vec::new(),
        };
        let progress = collector.progress.clone();
        thread::Builder::new()
            .name("reader".to_owned())
            .spawn(move || reader::run(feed, &registry, &orders, &progress))?;
        Ok(collector)
    }

    pub fn add_own_metrics(&mut self, provider: impl Fn() -> Vec<Samples> + Send + Sync + 'static) {
        self.metric_providers.push(Box::new(provider));
    }

    pub fn plugins(&self) -> Arc<[Arc<Plugin>]> {
        self.registry.plugins()
    }

    pub fn owner_of_route(&self, path: &str) -> Option<Arc<Plugin>> {
        self.plugins()
            .iter()
            .find(|plugin| plugin.prepared().routes.iter().any(|route| route == path))
            .cloned()
    }

    pub fn sources(&self) -> Vec<SourceReport> {
        self.monitor().map(Monitor::reports).unwrap_or_default()
    }

    fn monitor(&self) -> Option<&Monitor> {
        match &self.origin {
            Origin::Live(monitor) => Some(monitor),
            Origin::Replay(_) => None,
        }
    }

    /// The label of the recording that it replays.
    pub fn replayed(&self) -> Option<&str> {
        match &self.origin {
            Origin::Live(_) => None,
            Origin::Replay(label) => Some(label),
        }
    }

    /// As of the last collection.
    pub fn workloads(&self) -> Arc<[Arc<Workload>]> {
        self.progress.borrow().workloads.clone()
    }

    /// The last event of each workload that had an OOM kill a short while ago.
    pub fn recent_ooms(&self) -> Vec<OomEvent> {
        self.progress.borrow().recent_ooms.events()
    }

    /// Whether the machine has been read at least once.
    pub fn has_read(&self) -> bool {
        self.progress.borrow().collections > 0
    }

    /// Begins the first collection, and returns once the machine has been read for it.
    pub async fn read_first(&self) {
        let mut progress = self.progress.subscribe();
        self.begin_all();
        tokio::select! {
            _ = progress.wait_for(|progress| progress.collections > 0) => {}
            // With every plugin down, nothing is read.
            () = self.settle() => {}
        }
    }

    /// Makes sure that the request plugins, or `only` one of them, have a fresh collection.
    /// Concurrent callers share one.
    pub async fn refresh(&self, only: Option<&str>) {
        self.refresh_within(only, Duration::MAX).await;
    }

    /// As [`refresh`](Collector::refresh), for a caller that can wait no longer than `limit`.
    /// Returns the plugins that were not ready by then, whose series are too old for this caller.
    pub async fn refresh_within(&self, only: Option<&str>, limit: Duration) -> Vec<String> {
        // A timer plugin that has just restarted has nothing to give, so its first tick comes early.
        let is_wanted = |plugin: &Plugin, status: &Status| {
            only.is_none_or(|name| plugin.name() == name)
                && (plugin.runs_on(Occasion::Request) || status.read_at.is_none())
        };
        self.order(|plugin, status| {
            // A replay shows each frame once, whoever asks.
            let is_due = is_wanted(plugin, status)
                && !status.is_fresh()
                && !status.is_collecting()
                && self.replayed().is_none();
            let request = plugin.runs_on(Occasion::Request);
            Triggers { request: is_due && request, timer: is_due && !request, sample: false }
        });
        let plugins = self.plugins();
        let awaited = plugins.iter().filter(|plugin| is_wanted(plugin, &plugin.status.borrow()));
        let waits = awaited.map(async |plugin| {
            timeout(limit, self.wait_for(plugin)).await.err()?;
            // Other callers may have more time, so its series are not withdrawn.
            let failure = self.lateness(limit);
            plugin.status.send_modify(|status| {
                if status.last_failure.as_ref().is_none_or(|last| last.reason != FailureKind::Late)
                {
                    tracing::warn!("{}: {failure}", plugin.prepared().tag());
                }
                status.count(failure);
            });
            Some(plugin.name().to_owned())
        });
        join_all(waits).await.into_iter().flatten().collect()
    }

    /// A plugin's answer on one of its routes, from its current collection, or why there is none.
    pub async fn respond(&self, plugin: &Plugin, path: &str, query: &str) -> Result<Reply, String> {
        let deadline = self.request_deadline.max(plugin.prepared().config.limits.route_time);
        let answer = timeout(deadline, plugin.respond(path, query))
            .await
            .unwrap_or_else(|_| Err(format!("it was busy for {deadline:?}")));
        answer.map_err(|cause| format!("plugin {} cannot answer: {cause}", plugin.name()))
    }

    /// Collects for every plugin, for all the reasons that it runs on, however fresh it is.
    pub async fn collect_all(&self) {
        self.begin_all();
        self.settle().await;
    }

    /// As [`collect_all`](Collector::collect_all), without the wait.
    pub fn begin_all(&self) {
        self.order(|plugin, _| plugin.own_triggers());
    }

    /// Collects for the plugins that have had no collection yet.
    pub async fn collect_for_newcomers(&self) {
        self.order(|plugin, status| {
            if status.read_at.is_none() { plugin.own_triggers() } else { Triggers::default() }
        });
        self.settle().await;
    }

    /// Collects for the plugin that was [loaded internally](Registry::load_internal).
    pub async fn collect_internal(&self, plugin: &Arc<Plugin>) {
        self.order_among(std::slice::from_ref(plugin), |plugin, _| plugin.own_triggers());
        self.wait_for(plugin).await;
    }

    /// Starts a collection for the plugins that want samples between ticks.
    pub fn begin_sample(&self) {
        self.order(|plugin, _| Triggers {
            sample: plugin.runs_on(Occasion::Sample),
            ..Triggers::default()
        });
    }

    /// Waits for the collections under way.
    pub async fn settle(&self) {
        join_all(self.plugins().iter().map(|plugin| self.wait_for(plugin))).await;
    }

    /// Collects for the timer plugins after each `period`, for ever.
    pub async fn run_timer(&self, period: Duration) -> Infallible {
        let mut ticks = interval(period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        ticks.reset();
        loop {
            ticks.tick().await;
            self.order(|plugin, _| Triggers {
                timer: plugin.runs_on(Occasion::Timer),
                ..Triggers::default()
            });
        }
    }

    fn order(&self, triggers_for: impl Fn(&Plugin, &Status) -> Triggers) {
        self.order_among(&self.plugins(), triggers_for);
    }

    fn order_among(
        &self,
        plugins: &[Arc<Plugin>],
        triggers_for: impl Fn(&Plugin, &Status) -> Triggers,
    ) {
        let mut order = Vec::new();
        for plugin in plugins {
            plugin.status.send_if_modified(|status| {
                let triggers = triggers_for(plugin, status);
                let overdue = status
                    .read_at
                    .or(status.begun_at)
                    .is_none_or(|since| since.elapsed() > self.request_deadline);
                if triggers.timer && status.awaited.timer && overdue {
                    // Nobody waits on the timer, so this is where its old set expires.
                    status.mark_late(
                        FailureKind::Late
                            .because("its collection was not ready by the timer's next tick"),
                    );
                }
                let triggers = triggers.without(status.awaited);
                if status.demand.is_some() && triggers != Triggers::default() {
                    status.awaited = status.awaited.and(triggers);
                    order.push((plugin.clone(), triggers));
                }
                // Waiters care only for a collection's end.
                false
            });
        }
        if !order.is_empty() && self.registry.orders.send(Order::Collect(order)).is_err() {
            tracing::error!("the thread that reads the machine has ended");
        }
    }

    async fn wait_for(&self, plugin: &Plugin) {
        let is_stalling = plugin.status.borrow().is_stalling();
        let deadline = if is_stalling {
            STALLING_WAIT.min(self.request_deadline)
        } else {
            self.request_deadline
        };
        if timeout(deadline, plugin.idle()).await.is_err() && !is_stalling {
            let failure = self.lateness(deadline);
            plugin.status.send_modify(|status| {
                if status.mark_late(failure.clone()) {
                    tracing::warn!("{}: {failure}", plugin.prepared().tag());
                }
            });
        }
    }

    fn lateness(&self, waited: Duration) -> Failure {
        let reading = self.monitor().and_then(Monitor::now_reading);
        let stuck = reading.map(|table| format!("; reading `{table}` is stuck or slow"));
        let stuck = stuck.unwrap_or_default();
        FailureKind::Late.because(format!("its collection was not ready within {waited:?}{stuck}"))
    }

    /// Writes the saved states that wait for their rate. It is for the end of the process.
    pub fn store_states(&self) {
        self.plugins().iter().for_each(|plugin| plugin.prepared().state_store.flush());
    }

    /// What is published now: of every plugin and the host, or of `only` one plugin.
    pub fn report(&self, only: Option<&str>) -> Report {
        self.report_without(only, &[])
    }

    /// As [`report`](Collector::report), with the `unready` plugins down.
    pub fn report_without(&self, only: Option<&str>, unready: &[String]) -> Report {
        let plugins = self.plugins();
        let plugins = plugins.iter().filter(|plugin| only.is_none_or(|name| plugin.name() == name));
        let mut statuses: Vec<_> =
            plugins.map(|plugin| (plugin.as_ref(), plugin.status())).collect();
        for (plugin, status) in &mut statuses {
            if unready.iter().any(|name| name == plugin.name()) {
                status.set = None;
            }
        }
        if self.replayed().is_some() {
            statuses.iter_mut().for_each(|(_, status)| status.duration = None);
        }
        let mut own = own_metrics::of_plugins(&statuses);
        if only.is_none() {
            let progress = self.progress.borrow().clone();
            own.extend(own_metrics::of_host(
                &self.sources(),
                &progress,
                self.monitor().map(|monitor| &monitor.selection),
            ));
            own.extend(own_metrics::of_loading(&self.registry, self.replayed()));
            if self.replayed().is_none() {
                own.extend(own_metrics::of_budget(&self.registry.shared.budget));
            }
            own.extend(self.metric_providers.iter().flat_map(|provider| provider()));
        }
        own.retain(|samples| !samples.is_empty());
        Report {
            sets: statuses
                .into_iter()
                .filter_map(|(plugin, status)| Some((plugin.name().to_owned(), status.set?)))
                .collect(),
            own: MetricSet { families: own, lines: Vec::new() },
        }
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.store_states();
    }
}
