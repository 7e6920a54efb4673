//! The thread that makes every call into one plugin, and restarts it when it fails.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};

use super::plugin::{Plugin, Status};
use super::reader::Order;
use super::{LineSink, Registry};
use gaugelet_model::metrics::{Dropped, Line, MetricSet, Owners};
use gaugelet_model::snapshot::{Ended, Snapshot};
use gaugelet_sandbox::{
    Denials, Eviction, Failure, FailureKind, Instance, PreparedPlugin, Reply, SavedIn, Triggers,
};
use gaugelet_util::backoff::Backoff;
use gaugelet_util::heap;

const MAX_BACKOFF: Duration = Duration::from_secs(60);
const ROUTE_QUEUE: usize = 64;

pub struct CollectJob {
    pub snapshot: Arc<Snapshot>,
    pub ended: Vec<Arc<Ended>>,
    pub triggers: Triggers,
    pub read_at: Instant,
}

pub struct RouteJob {
    pub path: String,
    pub query: String,
    pub reply: oneshot::Sender<Result<Reply, String>>,
}

pub enum Change {
    /// With an instance that has been started from it.
    Replace(Arc<PreparedPlugin>, Box<Instance>),
    Retire,
}

struct Worker {
    plugin: Arc<Plugin>,
    /// The same as the plugin's.
    prepared: Arc<PreparedPlugin>,
    owners: Arc<Owners>,
    orders: Sender<Order>,
    lines: LineSink,
    status: watch::Sender<Status>,
    instance: Option<Instance>,
    /// Whether this instance has a successful collection to answer routes from.
    has_collected: bool,
    restarting: Backoff,
    failed_routes: HashMap<String, Backoff>,
}

/// Starts a plugin on its own thread. Refused settings and clashes are the operator's to mend, and
/// are errors. A plugin that traps while starting is retried like any other that fails.
pub async fn spawn(
    prepared: Arc<PreparedPlugin>,
    registry: &Registry,
    owners: Arc<Owners>,
) -> Result<Arc<Plugin>> {
    let (collections, collect_jobs) = mpsc::unbounded_channel();
    let (routes, route_jobs) = mpsc::channel(ROUTE_QUEUE);
    let (changes, change_jobs) = mpsc::unbounded_channel();
    let (first_start, first_started) = oneshot::channel();
    let plugin = Arc::new(Plugin {
        name: prepared.name.clone(),
        denials: Denials::new(&prepared.name),
        prepared: prepared.clone().into(),
        status: watch::Sender::new(Status::default()),
        pending_ended: Default::default(),
        collections,
        routes,
        changes,
    });
    let mut worker = Worker {
        plugin: plugin.clone(),
        prepared,
        owners,
        orders: registry.orders.clone(),
        lines: registry.lines.clone(),
        status: plugin.status.clone(),
        instance: None,
        has_collected: false,
        restarting: Backoff::up_to(MAX_BACKOFF),
        failed_routes: HashMap::new(),
    };
    let runtime = Handle::current();
    thread::Builder::new().name(plugin.name.clone()).spawn(move || {
        runtime.block_on(async {
            let verdict = match worker.start().await {
                Err(failure) if failure.is_refusal() => Err(failure),
                Err(failure) => {
                    worker.stop(failure);
                    Ok(())
                }
                Ok(()) => Ok(()),
            };
            if first_start.send(verdict.clone()).is_ok() && verdict.is_ok() {
                worker.run(collect_jobs, route_jobs, change_jobs).await;
            }
        });
    })?;
    let verdict = first_started.await.context("a plugin's thread ended while starting")?;
    verdict.with_context(|| format!("plugin {}", plugin.name))?;
    Ok(plugin)
}

async fn evicted(eviction: Option<Eviction>) -> Option<Failure> {
    Some(eviction?.wait().await)
}

impl Worker {
    async fn run(
        &mut self,
        mut collect_jobs: mpsc::UnboundedReceiver<CollectJob>,
        mut route_jobs: mpsc::Receiver<RouteJob>,
        mut change_jobs: mpsc::UnboundedReceiver<(Change, oneshot::Sender<()>)>,
    ) {
        let mut successor = None;
        loop {
            if let Some((prepared, instance, done)) = successor.take() {
                match self.hand_over(&prepared, instance).await {
                    Ok(()) => _ = oneshot::Sender::send(done, ()),
                    Err(instance) => successor = Some((prepared, instance, done)),
                }
            }
            let restart_in = self.restarting.remaining(Instant::now());
            // When a restart came would depend on the machine's speed, and so would a replay's output.
            let may_restart =
                self.instance.is_none() && !self.prepared.is_replayed && successor.is_none();
            let is_warming_up = !self.has_collected && self.status.borrow().is_taking_over();
            let eviction = self.instance.as_ref().map(Instance::eviction);
            let store_in = self.prepared.state_store.due_in(&self.prepared.config.limits);
            tokio::select! {
                biased;
                Some(failure) = evicted(eviction) => self.stop(failure),
                Some((change, done)) = change_jobs.recv() => match change {
                    Change::Replace(prepared, instance) => successor = Some((prepared, instance, done)),
                    Change::Retire => {
                        collect_jobs.close();
                        self.instance = None;
                        self.prepared.state_store.flush();
                        self.status.send_modify(|status| (status.demand, status.awaited) = Default::default());
                        _ = done.send(());
                        return;
                    }
                },
                () = tokio::time::sleep(store_in.unwrap_or_default()), if store_in.is_some() => self.prepared.state_store.flush(),
                Some(job) = collect_jobs.recv() => self.collect(job).await,
                () = tokio::time::sleep(restart_in), if may_restart => self.restart().await,
                Some(job) = route_jobs.recv(), if !is_warming_up => self.answer(job).await,
            }
        }
    }

    async fn start(&mut self) -> Result<(), Failure> {
        let instance = Instance::start(&self.prepared, &self.owners, &self.plugin.denials).await?;
        self.status.send_modify(|status| status.begin(&instance));
        (self.instance, self.has_collected) = (Some(instance), false);
        self.keep_saved(SavedIn::OtherCall);
        Ok(())
    }

    /// Puts a new instance in the old one's place. It comes back while a collection that was read for the old one is on its way.
    async fn hand_over(
        &mut self,
        prepared: &Arc<PreparedPlugin>,
        instance: Box<Instance>,
    ) -> Result<(), Box<Instance>> {
        let is_idle = self.status.send_if_modified(|status| {
            let is_idle = !status.is_collecting();
            if is_idle {
                *self.plugin.prepared.write() = prepared.clone();
                status.begin(&instance);
                // Requests then wait for the new one's first set, and never find a gap.
                status.awaited = self.plugin.own_triggers();
            }
            is_idle
        });
        if !is_idle {
            return Err(instance);
        }
        // The new one may have another file.
        self.prepared.state_store.flush();
        self.plugin.denials.forget_labels();
        self.prepared = prepared.clone();
        (self.restarting, self.failed_routes) = (Backoff::up_to(MAX_BACKOFF), HashMap::new());
        if instance.inherited() == prepared.state_store.get().as_ref() {
            (self.instance, self.has_collected) = (Some(*instance), false);
            self.keep_saved(SavedIn::OtherCall);
        } else {
            // The old one has saved since, so the new one is started again. Neither keeps its memory meanwhile.
            drop(instance);
            self.instance = None;
            if let Err(failure) = self.start().await {
                self.stop(failure);
            }
        }
        self.order(Order::Collect(vec![(self.plugin.clone(), self.plugin.own_triggers())]));
        Ok(())
    }

    fn keep_saved(&mut self, saved_in: SavedIn) {
        if let Some(blob) = self.instance.as_mut().and_then(Instance::take_saved) {
            self.prepared.state_store.put(blob, saved_in, &self.prepared.config.limits);
        }
    }

    fn order(&self, order: Order) {
        if self.orders.send(order).is_err() {
            tracing::error!("the thread that reads the machine has ended");
        }
    }

    async fn restart(&mut self) {
        self.instance = None;
        self.status.send_modify(|status| status.restarts += 1);
        if let Err(failure) = self.start().await {
            self.stop(failure);
        }
    }

    fn stop(&mut self, failure: Failure) {
        self.instance = None;
        let wait = self.restarting.fail(Instant::now());
        let next = if self.prepared.is_replayed {
            "a replay restarts no plugin".to_owned()
        } else {
            format!("it restarts in {wait:?}")
        };
        tracing::warn!("{}: stopped: {failure}; {next}", self.prepared.tag());
        let was_greedy = matches!(failure.reason, FailureKind::Memory | FailureKind::Output);
        self.status.send_modify(|status| {
            status.demand = None;
            status.memory_bytes = None;
            status.withdraw(failure);
        });
        if was_greedy {
            // Wasm memory is mapped apart from the heap, so it cannot reuse what was freed there.
            heap::trim();
        }
    }

    async fn collect(&mut self, job: CollectJob) {
        if let Some(instance) = &mut self.instance {
            let started = Instant::now();
            let outcome = instance.collect(job.snapshot, job.ended, job.triggers).await;
            self.has_collected = outcome.is_ok();
            let requests = instance.take_requests();
            self.status.send_modify(|status| {
                status.duration = Some(started.elapsed());
                status.demand = Some(instance.demand());
                status.memory_bytes = Some(instance.memory_bytes());
            });
            if !requests.is_empty() {
                self.order(Order::Fetch(requests));
            }
            match outcome {
                Ok((set, dropped)) => self.publish(set, dropped),
                Err(failure) if failure.reason == FailureKind::Error => {
                    self.keep_saved(SavedIn::Collection);
                    self.status.send_modify(|status| {
                        if status.set.is_some() || status.last_failure.as_ref() != Some(&failure) {
                            tracing::warn!(
                                "{}: its collection failed: {failure}",
                                self.prepared.tag()
                            );
                        }
                        status.withdraw(failure);
                    });
                }
                Err(failure) => self.stop(failure),
            }
            // Only now, or a new plugin would count as down until its first set was published.
            self.status.send_modify(|status| status.finish(job.read_at));
        }
        self.status.send_modify(|status| {
            status.is_late = false;
            status.awaited = status.awaited.without(job.triggers);
        });
    }

    fn publish(&mut self, set: MetricSet, dropped: Dropped) {
        // First, so that no total which a scraper has seen can be lost.
        self.keep_saved(SavedIn::Collection);
        if !set.lines.is_empty() {
            self.pass_on(&set.lines);
        }
        self.status.send_modify(|status| {
            if let Some((family, cause)) = dropped.examples.first_key_value().filter(|_| status.dropped.examples.is_empty()) {
                let (tag, invalid, duplicate) = (self.prepared.tag(), dropped.invalid, dropped.duplicate);
                tracing::warn!("{tag}: dropped {invalid} invalid and {duplicate} duplicate series, as in `{family}`: {cause}; more are only counted");
            }
            status.set = Some(Arc::new(set));
            status.dropped.add(dropped);
        });
    }

    /// Notices end up in the log, so those of a plugin from a file count against its rate.
    fn pass_on(&self, lines: &[Line]) {
        let PreparedPlugin { name, is_trusted, log_rate, .. } = &*self.prepared;
        if *is_trusted || lines.iter().all(Line::is_data) {
            return (self.lines)(name, lines);
        }
        let admitted = lines.iter().filter(|line| line.is_data() || log_rate.admits(&line.text));
        (self.lines)(name, &admitted.cloned().collect::<Vec<_>>());
    }

    async fn answer(&mut self, job: RouteJob) {
        if job.reply.is_closed() {
            return;
        }
        let answer = self.respond(&job.path, &job.query).await;
        if job.reply.send(answer).is_err() {
            tracing::debug!("a client left before {} was answered", job.path);
        }
    }

    async fn respond(&mut self, path: &str, query: &str) -> Result<Reply, String> {
        if self
            .failed_routes
            .get(path)
            .is_some_and(|backoff| !backoff.remaining(Instant::now()).is_zero())
        {
            return Err("this route failed and is switched off for a while".to_owned());
        }
        let can_answer = self.has_collected && self.status.borrow().set.is_some();
        let Some(instance) = self.instance.as_mut().filter(|_| can_answer) else {
            let cause =
                self.status.borrow().last_failure.as_ref().map(|failure| format!(": {failure}"));
            return Err(format!("it has no current collection{}", cause.unwrap_or_default()));
        };
        let own_path = path
            .strip_prefix(&self.prepared.config.route_prefix)
            .filter(|_| self.prepared.routes.iter().any(|route| route == path));
        let failure =
            match instance.respond(own_path.ok_or("it no longer has this route")?, query).await {
                Ok(reply) => {
                    self.keep_saved(SavedIn::OtherCall);
                    return Ok(reply);
                }
                Err(failure) => failure,
            };
        let backoff = self
            .failed_routes
            .entry(path.to_owned())
            .or_insert_with(|| Backoff::up_to(MAX_BACKOFF));
        let wait = backoff.fail(Instant::now());
        tracing::warn!(
            "{}: route {path} failed: {failure}; it is off for {wait:?}",
            self.prepared.tag()
        );
        self.status.send_modify(|status| status.count(failure.clone()));
        // The route takes the back-off, so that the plugin's metrics go on without a gap.
        if failure.reason == FailureKind::Memory {
            self.instance = None;
            heap::trim();
        }
        self.restart().await;
        Err(failure.message)
    }
}
