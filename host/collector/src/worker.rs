//! The thread that makes every call into one plugin, and tells the scheduler how each went.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use gaugelet_model::metrics::{Family, Line, Owners};
use gaugelet_model::report::RouteReply;
use gaugelet_model::snapshot::{Ended, Snapshot};
use gaugelet_sandbox::{
    Cursor, Denials, Eviction, Failure, FailureKind, Instance, PreparedPlugin, Purpose, Reply,
    SavedIn,
};
use gaugelet_util::backoff::Backoff;
use gaugelet_util::heap;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use crate::driver::{Driver, ReaderJob};
use crate::labelling::{Labelling, Update};
use crate::plugin::{Job, Plugin, Replacement, RouteError, RouteJob};
use crate::scheduler::{Collection, Event, InstanceInfo, MAX_BACKOFF, PluginEvent, Start};

const MAX_QUEUED_ROUTE_JOBS: usize = 64;

/// Takes a plugin's name and its text lines as they come, on that plugin's thread.
pub type LineSink = Arc<dyn Fn(&str, &[Line]) + Send + Sync>;

/// What an instance declared when it was configured.
pub struct Declarations {
    pub families: Vec<Arc<Family>>,
    /// Its routes, metric names and prefixes.
    pub claims: Vec<String>,
    /// The labels that it can set on workloads.
    pub labels: Vec<String>,
    /// Why each family that the host refused was refused.
    pub refused: Vec<String>,
}

/// What a plugin declared at its first start, or why that start failed.
pub type FirstStart = Result<Declarations, Failure>;

pub struct Worker {
    plugin: Arc<Plugin>,
    driver: Arc<Driver>,
    owners: Owners,
    lines: LineSink,
    labelling: Arc<Labelling>,
    /// The revision of the instance's labels that was last published.
    labels_revision: Option<u64>,
    jobs: mpsc::UnboundedReceiver<Job>,
    route_jobs: mpsc::Receiver<RouteJob>,
    instance: Option<Instance>,
    cursor: Cursor,
    /// By path, for the routes that have failed.
    route_backoffs: HashMap<String, Backoff>,
}

impl Worker {
    pub fn new(
        prepared: Arc<PreparedPlugin>,
        is_internal: bool,
        owners: Owners,
        driver: Arc<Driver>,
        lines: LineSink,
        labelling: Arc<Labelling>,
    ) -> Worker {
        let (job_sender, jobs) = mpsc::unbounded_channel();
        let (route_sender, route_jobs) = mpsc::channel(MAX_QUEUED_ROUTE_JOBS);
        let plugin = Arc::new(Plugin {
            id: driver.new_id(),
            name: prepared.name.clone(),
            is_internal,
            denials: Denials::new(&prepared.name),
            prepared: prepared.into(),
            jobs: job_sender,
            routes: route_sender,
        });
        Worker {
            plugin,
            driver,
            owners,
            lines,
            labelling,
            labels_revision: None,
            jobs,
            route_jobs,
            instance: None,
            cursor: Cursor::default(),
            route_backoffs: HashMap::new(),
        }
    }

    /// Starts the thread, which starts the plugin and adds it to the scheduler unless it is refused.
    pub fn spawn(mut self) -> io::Result<(Arc<Plugin>, oneshot::Receiver<FirstStart>)> {
        let plugin = self.plugin.clone();
        let (report_start, first_start) = oneshot::channel();
        let runtime = Handle::current();
        thread::Builder::new().name(plugin.name.clone()).spawn(move || {
            runtime.block_on(async {
                let instance = self.new_instance().await;
                let first_start = instance.as_ref().map(declarations).map_err(Failure::clone);
                if first_start.as_ref().is_err_and(Failure::is_refusal) {
                    drop(report_start.send(first_start));
                    return;
                }
                let start = instance.map(|instance| self.install(instance));
                self.driver.add_plugin(&self.plugin, start);
                self.tell_interval();
                drop(report_start.send(first_start));
                self.run().await;
            });
        })?;
        Ok((plugin, first_start))
    }

    async fn run(&mut self) {
        loop {
            let eviction = self.instance.as_ref().map(Instance::eviction);
            let prepared = self.plugin.prepared();
            let flush_in = prepared.state_store.due_in(&prepared.config.limits);
            // Routes wait for a new instance's first collection, or they would be refused meanwhile.
            let is_taking_over = self.driver.inspect(|scheduler| {
                scheduler.plugin(self.plugin.id).is_some_and(|plugin| plugin.is_taking_over())
            });
            tokio::select! {
                biased;
                Some(failure) = evicted(eviction) => {
                    self.drop_instance(&failure);
                    self.tell(PluginEvent::Evicted(failure));
                }
                () = sleep(flush_in.unwrap_or_default()), if flush_in.is_some() => {
                    prepared.state_store.flush();
                }
                Some(job) = self.jobs.recv() => match job {
                    Job::Collect(collection) => self.collect(collection).await,
                    Job::Restart => self.restart().await,
                    Job::Replace(replacement) => self.replace(replacement).await,
                    Job::Retire(done) => {
                        self.instance = None;
                        prepared.state_store.finish();
                        _ = done.send(());
                        return;
                    }
                },
                Some(job) = self.route_jobs.recv(), if !is_taking_over => self.answer(job).await,
            }
        }
    }

    fn tell(&self, event: PluginEvent) {
        self.driver.handle(Event::Plugin(self.plugin.id, event));
    }

    fn tell_interval(&self) {
        if !self.plugin.is_internal {
            self.tell(PluginEvent::IntervalSet(self.plugin.prepared().config.interval));
        }
    }

    async fn new_instance(&self) -> Result<Instance, Failure> {
        Instance::start(&self.plugin.prepared(), &self.owners, &self.plugin.denials).await
    }

    async fn start(&mut self) -> Start {
        // The old instance gives its memory back first.
        self.instance = None;
        match self.new_instance().await {
            Ok(instance) => Ok(self.install(instance)),
            Err(failure) => {
                self.drop_instance(&failure);
                Err(failure)
            }
        }
    }

    fn install(&mut self, instance: Instance) -> InstanceInfo {
        let info = info_of(&instance);
        self.instance = Some(instance);
        self.labels_revision = None;
        self.store_state(SavedIn::OtherCall);
        info
    }

    fn drop_instance(&mut self, failure: &Failure) {
        self.instance = None;
        if matches!(failure.reason, FailureKind::Memory | FailureKind::Output) {
            // Wasm memory is mapped outside the heap, so it cannot reuse what was freed there.
            heap::trim();
        }
    }

    async fn restart(&mut self) {
        let start = self.start().await;
        self.tell(PluginEvent::Restarted(start));
    }

    async fn replace(&mut self, Replacement { prepared, instance, done }: Replacement) {
        let old = std::mem::replace(&mut *self.plugin.prepared.write(), prepared.clone());
        // The new version may keep its state in another file.
        old.state_store.flush();
        self.plugin.denials.forget_labels();
        self.route_backoffs.clear();
        let start = if instance.inherited() == prepared.state_store.get().as_ref() {
            Ok(self.install(*instance))
        } else {
            // The old version has saved since the new one started, so the new one starts again.
            drop(instance);
            self.start().await
        };
        self.tell(PluginEvent::Replaced(start));
        self.tell_interval();
        _ = done.send(());
    }

    fn store_state(&mut self, saved_in: SavedIn) {
        if let Some(blob) = self.instance.as_mut().and_then(Instance::take_saved) {
            let prepared = self.plugin.prepared();
            prepared.state_store.put(blob, saved_in, &prepared.config.limits);
        }
    }

    async fn collect(&mut self, collection: Collection) {
        // If the instance has stopped since the order, the scheduler has dropped this collection.
        let Some(instance) = &mut self.instance else { return };
        let started = Instant::now();
        let (snapshot, ended) = (collection.snapshot.clone(), collection.ended.clone());
        let outcome = instance.collect(collection, &mut self.cursor).await;
        let duration = started.elapsed();
        let info = info_of(instance);
        let rows = instance.take_requests();
        if !rows.is_empty() {
            self.driver.tell_reader(ReaderJob::Fetch(rows));
        }
        match &outcome {
            Err(failure) if failure.reason != FailureKind::Error => self.drop_instance(failure),
            // State is stored before the set is published, so a crash loses no total that was scraped.
            _ => self.store_state(SavedIn::Collection),
        }
        if let Ok((set, _)) = &outcome
            && self.plugin.prepared().purpose != Purpose::Trial
        {
            self.publish_labels(&snapshot, &ended);
            if !set.lines.is_empty() {
                self.write_lines(&set.lines);
            }
        }
        drop((snapshot, ended));
        // Freeing a large set takes milliseconds, which must not be spent under the driver's lock.
        let old_results = self.driver.results(&self.plugin);
        self.tell(PluginEvent::Collected { instance: info, duration, outcome });
        drop(old_results);
    }

    fn publish_labels(&mut self, snapshot: &Snapshot, ended: &[Arc<Ended>]) {
        let is_on = !self.plugin.prepared().config.adds_labels_to.is_empty();
        let Some(instance) = self.instance.as_ref().filter(|_| is_on) else { return };
        let labels = instance.labels();
        let update = Update {
            live: &snapshot.workloads,
            ended: ended.iter().flat_map(|batch| &batch.workloads).collect(),
            has_changes: self.labels_revision.replace(labels.revision) != Some(labels.revision),
            labels_of: &|workload| labels.of(workload),
        };
        self.labelling.update(&self.plugin.name, &update, Instant::now());
    }

    /// Notices end up in the log, so those of a third-party plugin count against its log rate.
    fn write_lines(&self, lines: &[Line]) {
        let prepared = self.plugin.prepared();
        if prepared.is_trusted || lines.iter().all(Line::is_data) {
            return (self.lines)(&prepared.name, lines);
        }
        let is_admitted = |line: &&Line| line.is_data() || prepared.log_rate.admits(&line.text);
        let admitted: Vec<_> = lines.iter().filter(is_admitted).cloned().collect();
        (self.lines)(&prepared.name, &admitted);
    }

    async fn answer(&mut self, job: RouteJob) {
        if job.reply.is_closed() {
            return;
        }
        let answer = self.respond(&job.path, &job.query).await;
        if let Err(RouteError::Failed(failure)) = &answer {
            self.switch_off_route(&job.path, failure);
            self.restart().await;
        }
        if job.reply.send(answer).is_err() {
            tracing::debug!("a client left before {} was answered", job.path);
        }
    }

    async fn respond(&mut self, path: &str, query: &str) -> Result<RouteReply, RouteError> {
        let backoff = self.route_backoffs.get(path);
        if backoff.is_some_and(|backoff| !backoff.remaining(Instant::now()).is_zero()) {
            return Err(RouteError::SwitchedOff);
        }
        self.driver.inspect(|scheduler| match scheduler.plugin(self.plugin.id) {
            Some(plugin) if plugin.can_answer() => Ok(()),
            Some(plugin) => Err(RouteError::NoCollection(plugin.results.last_failure.clone())),
            None => Err(RouteError::Removed),
        })?;
        let instance = self.instance.as_mut().ok_or(RouteError::NoCollection(None))?;
        let prepared = self.plugin.prepared();
        if !prepared.routes.iter().any(|route| route == path) {
            return Err(RouteError::RouteRemoved);
        }
        let own_path = path.strip_prefix(&prepared.config.route_prefix).unwrap_or(path);
        let Reply { status, content_type, body } =
            instance.respond(own_path, query).await.map_err(RouteError::Failed)?;
        let info = info_of(instance);
        self.store_state(SavedIn::OtherCall);
        self.tell(PluginEvent::RouteAnswered(info));
        Ok(RouteReply { status, content_type, body })
    }

    fn switch_off_route(&mut self, path: &str, failure: &Failure) {
        let backoff = self.route_backoffs.entry(path.to_owned());
        let wait = backoff.or_insert_with(|| Backoff::up_to(MAX_BACKOFF)).fail(Instant::now());
        let warning = format!("route {path} failed: {failure}; it is off for {wait:?}");
        self.driver.warn(&self.plugin, warning);
        self.drop_instance(failure);
        self.tell(PluginEvent::RouteFailed(failure.clone()));
    }
}

fn info_of(instance: &Instance) -> InstanceInfo {
    InstanceInfo {
        demand: instance.demand(),
        memory_bytes: instance.memory_bytes(),
        labelled_workloads: instance.labels().workload_count(),
    }
}

pub fn declarations(instance: &Instance) -> Declarations {
    Declarations {
        families: instance.families().to_vec(),
        claims: instance.claims.clone(),
        labels: instance.labels().names.clone(),
        refused: instance.refused_declarations().to_vec(),
    }
}

async fn evicted(eviction: Option<Eviction>) -> Option<Failure> {
    Some(eviction?.wait().await)
}
