//! The thread that makes every call into one plugin, and restarts it when it fails.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};

use super::LineSink;
use super::plugin::{Plugin, Status};
use super::reader::Order;
use crate::backoff::Backoff;
use crate::metrics::Owners;
use crate::sandbox::{Blueprint, Failure, Instance, Reason, Reasons, Reply};
use crate::snapshot::{Ended, Snapshot};

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const ROUTE_QUEUE: usize = 64;

pub struct CollectJob {
    pub snapshot: Arc<Snapshot>,
    pub ended: Vec<Arc<Ended>>,
    pub reasons: Reasons,
    pub read_at: Instant,
}

pub struct RouteJob {
    pub path: String,
    pub query: String,
    pub reply: oneshot::Sender<Result<Reply, String>>,
}

struct Worker {
    blueprint: Arc<Blueprint>,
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
    blueprint: Blueprint,
    owners: Arc<Owners>,
    orders: Sender<Order>,
    lines: LineSink,
) -> Result<Plugin> {
    let blueprint = Arc::new(blueprint);
    let status = watch::Sender::new(Status::default());
    let (collections, collect_jobs) = mpsc::unbounded_channel();
    let (routes, route_jobs) = mpsc::channel(ROUTE_QUEUE);
    let (first_start, first_started) = oneshot::channel();
    let mut worker = Worker {
        blueprint: blueprint.clone(),
        owners,
        orders,
        lines,
        status: status.clone(),
        instance: None,
        has_collected: false,
        restarting: Backoff::up_to(LONGEST_BACKOFF),
        failed_routes: HashMap::new(),
    };
    let runtime = Handle::current();
    thread::Builder::new().name(blueprint.name.clone()).spawn(move || {
        runtime.block_on(async {
            let verdict = match worker.start().await {
                Err(failure) if matches!(failure.reason, Reason::Error | Reason::Clash) => {
                    Err(failure)
                }
                Err(failure) => {
                    worker.stop(failure);
                    Ok(())
                }
                Ok(()) => Ok(()),
            };
            if first_start.send(verdict.clone()).is_ok() && verdict.is_ok() {
                worker.run(collect_jobs, route_jobs).await;
            }
        });
    })?;
    let verdict = first_started.await.context("a plugin's thread ended while starting")?;
    verdict.map_err(|failure| anyhow!("plugin {}: {failure}", blueprint.name))?;
    Ok(Plugin { blueprint, status, collections, routes })
}

impl Worker {
    async fn run(
        &mut self,
        mut collect_jobs: mpsc::UnboundedReceiver<CollectJob>,
        mut route_jobs: mpsc::Receiver<RouteJob>,
    ) {
        loop {
            let restart_in = self.restarting.remaining(Instant::now());
            tokio::select! {
                biased;
                job = collect_jobs.recv() => match job {
                    Some(job) => self.collect(job).await,
                    None => return,
                },
                () = tokio::time::sleep(restart_in), if self.instance.is_none() => self.restart().await,
                Some(job) = route_jobs.recv() => self.answer(job).await,
            }
        }
    }

    async fn start(&mut self) -> Result<(), Failure> {
        let instance = self.instance.insert(Instance::start(&self.blueprint, &self.owners).await?);
        self.has_collected = false;
        self.status.send_modify(|status| {
            status.demand = Some(instance.demand());
            status.memory_bytes = Some(instance.memory_bytes());
            status.read_at = None;
        });
        Ok(())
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
        tracing::warn!("{}: stopped: {failure}; it restarts in {wait:?}", self.blueprint.tag());
        self.status.send_modify(|status| {
            status.demand = None;
            status.memory_bytes = None;
            status.withdraw(failure);
        });
    }

    async fn collect(&mut self, job: CollectJob) {
        if let Some(instance) = &mut self.instance {
            let started = Instant::now();
            let outcome = instance.collect(job.snapshot, job.ended, job.reasons).await;
            self.has_collected = outcome.is_ok();
            let requests = instance.take_requests();
            if !requests.is_empty() && self.orders.send(Order::Fetch(requests)).is_err() {
                tracing::error!("the thread that reads the machine has ended");
            }
            self.status.send_modify(|status| {
                status.duration = Some(started.elapsed());
                status.demand = Some(instance.demand());
                status.memory_bytes = Some(instance.memory_bytes());
                status.read_at = Some(job.read_at);
            });
            if let Some((set, _)) = outcome.as_ref().ok().filter(|(set, _)| !set.lines.is_empty()) {
                (self.lines)(&self.blueprint.name, &set.lines);
            }
            match outcome {
                Ok((set, dropped)) => self.status.send_modify(|status| {
                    let (before, now) = (status.dropped.invalid + status.dropped.duplicate, dropped.invalid + dropped.duplicate);
                    if before == 0 && now > 0 {
                        let (tag, invalid, duplicate) = (self.blueprint.tag(), dropped.invalid, dropped.duplicate);
                        tracing::warn!("{tag}: dropped {invalid} invalid and {duplicate} duplicate series; more are only counted");
                    }
                    status.set = Some(Arc::new(set));
                    status.dropped.invalid += dropped.invalid;
                    status.dropped.duplicate += dropped.duplicate;
                }),
                Err(failure) if failure.reason == Reason::Error => self.status.send_modify(|status| {
                    if status.set.is_some() || status.last_failure.as_ref() != Some(&failure) {
                        tracing::warn!("{}: its collection failed: {failure}", self.blueprint.tag());
                    }
                    status.withdraw(failure);
                }),
                Err(failure) => self.stop(failure),
            }
        }
        self.status.send_modify(|status| {
            status.is_late = false;
            status.awaited = status.awaited.without(job.reasons);
        });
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
        let failure = match instance.respond(path, query).await {
            Ok(reply) => return Ok(reply),
            Err(failure) => failure,
        };
        let backoff = self
            .failed_routes
            .entry(path.to_owned())
            .or_insert_with(|| Backoff::up_to(LONGEST_BACKOFF));
        let wait = backoff.fail(Instant::now());
        tracing::warn!(
            "{}: route {path} failed: {failure}; it is off for {wait:?}",
            self.blueprint.tag()
        );
        self.status.send_modify(|status| status.count(failure.clone()));
        // The route takes the back-off, so that the plugin's metrics go on without a gap.
        self.restart().await;
        Err(failure.message)
    }
}
