//! The running collector, as commands and outputs use it.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gaugelet_model::metrics::{MetricSet, Samples};
use gaugelet_model::report::{BoxFuture, HostStatus, Report, Reporter, Request, RouteReply, Scope};
use gaugelet_model::snapshot::{Feed, FeedStatus};
use gaugelet_util::panics;
use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::driver::{ReaderJob, ReaderQueue};
use crate::own_metrics;
use crate::plugin::{Plugin, RouteError};
use crate::reader::{Progress, Reader};
use crate::registry::Registry;
use crate::scheduler::{ENDING_PAUSE, Event, Results, Scheduler, Who};

/// How long a stop waits for the last endings to be delivered.
const FINISH_TIMEOUT: Duration = Duration::from_secs(5);
const FINISH_POLL_INTERVAL: Duration = Duration::from_millis(10);

type MetricProvider = Box<dyn Fn() -> Vec<Samples> + Send + Sync>;

pub struct Collector {
    registry: Arc<Registry>,
    progress: Arc<Mutex<Progress>>,
    /// `None` in a replay.
    feed_status: Option<Arc<dyn FeedStatus>>,
    /// The outputs' own metrics.
    metric_providers: RwLock<Vec<MetricProvider>>,
}

impl Collector {
    /// Starts the thread that reads `feed`, and the task that wakes the scheduler.
    pub fn start(
        registry: Arc<Registry>,
        queue: ReaderQueue,
        feed: Box<dyn Feed>,
        feed_status: Option<Arc<dyn FeedStatus>>,
    ) -> io::Result<Collector> {
        let progress = Arc::<Mutex<Progress>>::default();
        let reader = Reader { feed, driver: registry.driver.clone(), progress: progress.clone() };
        thread::Builder::new().name("reader".to_owned()).spawn(move || reader.run(queue))?;
        tokio::spawn(panics::essential(registry.driver.clone().run_alarms(feed_status.clone())));
        Ok(Collector { registry, progress, feed_status, metric_providers: RwLock::default() })
    }

    /// Starts the collections that the request needs, as `collect` does, but waits for nothing.
    pub fn trigger(&self, request: Request) {
        if let Some(who) = self.addressee(&request) {
            self.registry.driver.handle(Event::Request { who, request, waiter: None });
        }
    }

    pub fn add_own_metrics(&self, provider: impl Fn() -> Vec<Samples> + Send + Sync + 'static) {
        self.metric_providers.write().push(Box::new(provider));
    }

    /// For a clean stop. Hands the pending endings to the subscribers and to the plugins that run on
    /// the timer or on endings, lets their lines out, and then stores the states.
    pub async fn finish(&self) {
        let is_live = self.registry.settings.replay.is_none();
        if is_live && timeout(FINISH_TIMEOUT, self.deliver_last_endings()).await.is_err() {
            tracing::warn!("gave up on the last collection, so the latest endings may be lost");
        }
        self.store_states();
    }

    async fn deliver_last_endings(&self) {
        self.registry.driver.tell_reader(ReaderJob::StopHoldingEndings);
        // A collection under way would stand in for the last one, and it was read too early.
        self.wait_until_idle().await;
        self.trigger(Request::LAST);
        self.wait_until_idle().await;
        self.registry.driver.handle(Event::Stopping);
        self.wait_until_idle().await;
        while self.registry.driver.inspect(Scheduler::is_behind) {
            sleep(ENDING_PAUSE).await;
            self.trigger(Request::LAST);
            self.wait_until_idle().await;
        }
    }

    async fn wait_until_idle(&self) {
        while !self.registry.driver.inspect(Scheduler::is_idle) {
            sleep(FINISH_POLL_INTERVAL).await;
        }
    }

    /// Writes the saved states that are not in their files yet. Dropping the collector does it too.
    fn store_states(&self) {
        for plugin in self.registry.plugins() {
            plugin.prepared().state_store.finish();
        }
    }

    /// Ends the reader's thread, and returns the feed if that is an `F`.
    pub async fn into_feed<F: Feed>(self) -> Option<Box<F>> {
        let (hand_back, handed_back) = oneshot::channel();
        self.registry.driver.tell_reader(ReaderJob::Stop(hand_back));
        let feed: Box<dyn Any> = handed_back.await.ok()?;
        feed.downcast().ok()
    }

    /// `None` if the request names a plugin that is not loaded.
    fn addressee(&self, request: &Request) -> Option<Who> {
        match &request.plugin {
            Some(name) => self.registry.find(name).map(|plugin| Who::Plugin(plugin.id)),
            None => Some(Who::All),
        }
    }

    /// The plugins within `scope`, each with its results as the scope's client may see them.
    fn results(&self, scope: &Scope) -> Vec<(Arc<Plugin>, Results)> {
        let mut all = Vec::new();
        for plugin in self.registry.plugins() {
            if scope.plugin.as_ref().is_some_and(|name| *name != plugin.name) {
                continue;
            }
            let Some(mut results) = self.registry.results(&plugin) else { continue };
            if scope.late.contains(&plugin.name) {
                results.set = None;
            }
            all.push((plugin, results));
        }
        all
    }

    fn host_metrics(&self) -> Vec<Samples> {
        let feed = self.feed_status.as_deref();
        let mut families = feed.map(own_metrics::of_sources).unwrap_or_default();
        families.extend(own_metrics::of_reads(&self.progress, feed));
        families.extend(own_metrics::of_loading(&self.registry));
        if feed.is_some() {
            families.extend(own_metrics::of_budget(&self.registry.shared.budget));
            families.push(own_metrics::of_subscribers(&self.registry));
        }
        families.extend(self.metric_providers.read().iter().flat_map(|provider| provider()));
        families
    }
}

impl Reporter for Collector {
    fn collect(&self, request: Request) -> BoxFuture<'_, Scope> {
        Box::pin(async move {
            let mut scope = Scope { plugin: request.plugin.clone(), late: Vec::new() };
            let Some(who) = self.addressee(&request) else { return scope };
            let began = Instant::now();
            scope.late = self.registry.driver.request(who, request.clone()).await;
            // One plugin's series wait for its labellers too. They come second, so they have seen its workloads.
            let labellers =
                scope.plugin.iter().flat_map(|name| self.registry.labelling.labellers_of(name));
            for labeller in Vec::from_iter(labellers.filter_map(|name| self.registry.find(&name))) {
                let timeout = request.timeout.map(|limit| limit.saturating_sub(began.elapsed()));
                let request = Request { timeout, ..request.clone() };
                self.registry.driver.request(Who::Plugin(labeller.id), request).await;
            }
            scope
        })
    }

    fn report(&self, scope: Scope) -> Report {
        let mut plugins = self.results(&scope);
        if self.registry.settings.replay.is_some() {
            // A replay gives the same output each time, so it has no timings.
            for (_, results) in &mut plugins {
                results.duration = None;
            }
        }
        let mut families = own_metrics::of_plugins(&plugins);
        if scope.plugin.is_none() {
            families.extend(self.host_metrics());
        }
        families.retain(|samples| !samples.is_empty());
        let mut sets: Vec<_> = plugins
            .into_iter()
            .filter_map(|(plugin, results)| Some((plugin.name.clone(), results.set?)))
            .collect();
        if self.registry.labelling.is_on() {
            let live = self.progress.lock().workloads.clone();
            let failing = self.registry.failing();
            self.registry.labelling.apply(&mut sets, &live, &failing, Instant::now());
        }
        Report { sets, own: MetricSet { families, lines: Vec::new() } }
    }

    fn status(&self) -> HostStatus {
        let plugins = self.results(&Scope::default());
        let plugins = plugins.into_iter().map(|(plugin, results)| plugin.status(results)).collect();
        let sources = self.feed_status.as_ref().map(|feed| feed.sources()).unwrap_or_default();
        let progress = self.progress.lock();
        HostStatus {
            plugins,
            refusals: self.registry.refusals(),
            reload_error: self.registry.reload_error(),
            sources,
            collections: progress.collections,
            workloads: progress.workloads.clone(),
            recent_endings: progress.recent_endings.to_vec(),
            exported_labels: self.registry.shared.exported_labels(),
            replay: self.registry.settings.replay.clone(),
        }
    }

    fn respond<'a>(&'a self, path: &'a str, query: &'a str) -> BoxFuture<'a, Result<RouteReply>> {
        Box::pin(async move {
            let owns_route =
                |plugin: &Arc<Plugin>| plugin.prepared().routes.iter().any(|route| route == path);
            let plugin = self.registry.plugins().into_iter().find(owns_route);
            let plugin = plugin.with_context(|| format!("no plugin serves {path}"))?;
            let answering = plugin.respond(path, query);
            let answer = match self.registry.settings.request_deadline {
                Some(deadline) => {
                    let limit = deadline.max(plugin.prepared().config.limits.route_time);
                    timeout(limit, answering).await.unwrap_or(Err(RouteError::Busy(limit)))
                }
                None => answering.await,
            };
            answer.with_context(|| format!("plugin {} cannot answer", plugin.name))
        })
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.store_states();
    }
}
