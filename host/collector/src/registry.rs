//! Loading, replacing and removing plugins, which can happen while collections and requests go on.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::metrics::Owners;
use gaugelet_model::report::InternalPlugin;
use gaugelet_model::snapshot::Demand;
use gaugelet_sandbox::{Failure, FailureKind, Instance, PreparedPlugin, Shared};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::driver::{Driver, ReaderQueue};
use crate::internal::InternalHandle;
use crate::labelling::Labelling;
use crate::plugin::{Job, Plugin, Replacement};
use crate::scheduler::{Policy, Results, Scheduler};
use crate::subscription::Subscription;
use crate::worker::{Declarations, FirstStart, LineSink, Worker, declarations};

/// How long a plugin's thread gets beyond the plugin's own time limits, for writing its state.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Settings {
    /// How long a request waits before a plugin counts as late. With `None`, none ever does.
    pub request_deadline: Option<Duration>,
    /// The label of the recording that stands in for the machine.
    pub replay: Option<String>,
    pub lines: LineSink,
    /// False for a command that reports the plugins' failures itself.
    pub logs_failures: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("plugin {name}")]
    Start { name: String, source: Failure },
    #[error("{tag}: its first collection failed: {cause}")]
    FirstCollection { tag: String, cause: String },
    #[error("the thread of plugin {0} does not answer")]
    NoAnswer(String),
    #[error(transparent)]
    Thread(#[from] io::Error),
}

impl LoadError {
    /// The failure, if the plugin claimed a name that another has.
    pub fn clash(&self) -> Option<&Failure> {
        match self {
            LoadError::Start { source, .. } if source.reason == FailureKind::Clash => Some(source),
            _ => None,
        }
    }
}

pub struct Registry {
    pub shared: Arc<Shared>,
    pub(crate) settings: Settings,
    pub(crate) driver: Arc<Driver>,
    pub(crate) labelling: Arc<Labelling>,
    owners: Owners,
    /// Why a plugin, or its replacement, is not loaded; by name.
    refusals: Mutex<BTreeMap<String, String>>,
    /// Why the last reload changed nothing.
    reload_error: Mutex<Option<String>>,
}

impl Registry {
    pub fn new(settings: Settings, shared: Arc<Shared>) -> (Arc<Registry>, ReaderQueue) {
        let policy = Policy {
            request_deadline: settings.request_deadline,
            is_replay: settings.replay.is_some(),
        };
        let (driver, reader_queue) = Driver::new(policy, settings.logs_failures);
        let registry = Registry {
            shared,
            settings,
            driver,
            labelling: Arc::default(),
            owners: Owners::default(),
            refusals: Mutex::default(),
            reload_error: Mutex::default(),
        };
        (Arc::new(registry), reader_queue)
    }

    /// The plugins that are not internal, in the order of their loading.
    pub fn plugins(&self) -> Vec<Arc<Plugin>> {
        self.driver.plugins()
    }

    pub fn find(&self, name: &str) -> Option<Arc<Plugin>> {
        self.plugins().into_iter().find(|plugin| plugin.name() == name)
    }

    /// `None` once the plugin has been removed.
    pub fn results(&self, plugin: &Plugin) -> Option<Results> {
        self.driver.results(plugin)
    }

    /// All that the plugins and the subscribers want.
    pub fn demand(&self) -> Demand {
        let demands = self.driver.inspect(Scheduler::demands);
        Demand::of(&demands, &demands)
    }

    /// All that the plugins want, without the subscribers.
    pub fn plugin_demand(&self) -> Demand {
        let demands = self.driver.inspect(Scheduler::plugin_demands);
        Demand::of(&demands, &demands)
    }

    pub fn refusals(&self) -> BTreeMap<String, String> {
        self.refusals.lock().clone()
    }

    pub fn set_refusals(&self, refusals: BTreeMap<String, String>) {
        *self.refusals.lock() = refusals;
    }

    pub fn reload_error(&self) -> Option<String> {
        self.reload_error.lock().clone()
    }

    pub fn set_reload_error(&self, error: Option<String>) {
        *self.reload_error.lock() = error;
    }

    /// Sets which plugins label workloads, each with patterns for the plugins whose series get its labels.
    pub fn set_labellers(&self, targets: BTreeMap<String, Vec<String>>) {
        self.labelling.configure(targets, Instant::now());
    }

    /// The plugins from which no labels will come for now: those whose last try failed, that could
    /// not be loaded, or whose running version is no labeller.
    pub(crate) fn failing(&self) -> Vec<String> {
        let mut failing: BTreeSet<_> = self.refusals().into_keys().collect();
        for plugin in self.plugins() {
            let is_down = self.results(&plugin).is_some_and(|last| last.is_up() == Some(false));
            if is_down || plugin.prepared().config.adds_labels_to.is_empty() {
                failing.insert(plugin.name.clone());
            } else {
                failing.remove(plugin.name());
            }
        }
        Vec::from_iter(failing)
    }

    /// Adds a plugin, or replaces the one with its name. On an error nothing changes. A new plugin
    /// that traps while it starts is added all the same, and is restarted like any other that fails.
    pub async fn load(&self, prepared: Arc<PreparedPlugin>) -> Result<FirstStart, LoadError> {
        if let Some(old) = self.find(&prepared.name) {
            return self.replace(&old, prepared).await.map(Ok);
        }
        let (_, first_start) = self.spawn(prepared, false).await?;
        Ok(first_start)
    }

    /// Starts a plugin for the host's own use.
    pub async fn load_internal(
        &self,
        prepared: Arc<PreparedPlugin>,
    ) -> Result<Box<dyn InternalPlugin>, LoadError> {
        let (plugin, _) = self.spawn(prepared, true).await?;
        Ok(Box::new(InternalHandle { plugin, driver: self.driver.clone() }))
    }

    /// Subscribes to the snapshot of each tick. At most `capacity` snapshots wait to be taken.
    pub fn subscribe(&self, demand: Demand, capacity: usize) -> Subscription {
        Subscription::new(self.driver.clone(), demand, capacity)
    }

    pub async fn remove(&self, plugin: &Plugin) {
        self.driver.remove(plugin.id);
        let (done, is_done) = oneshot::channel();
        plugin.send(Job::Retire(done));
        if let Err(error) = wait_for_thread(plugin, is_done).await {
            tracing::warn!("{error}");
        }
        self.owners.release(plugin.name());
        self.labelling.forget(plugin.name());
    }

    async fn spawn(
        &self,
        prepared: Arc<PreparedPlugin>,
        is_internal: bool,
    ) -> Result<(Arc<Plugin>, FirstStart), LoadError> {
        // An internal plugin takes no name from the others.
        let owners = if is_internal { Owners::default() } else { self.owners.clone() };
        let lines = self.settings.lines.clone();
        let labelling = self.labelling.clone();
        let worker =
            Worker::new(prepared, is_internal, owners, self.driver.clone(), lines, labelling);
        let (plugin, first_start) = worker.spawn()?;
        let name = plugin.name.clone();
        match first_start.await {
            Ok(Err(source)) if source.is_refusal() => Err(LoadError::Start { name, source }),
            Ok(first_start) => Ok((plugin, first_start)),
            Err(_) => Err(LoadError::NoAnswer(name)),
        }
    }

    async fn replace(
        &self,
        old: &Plugin,
        prepared: Arc<PreparedPlugin>,
    ) -> Result<Declarations, LoadError> {
        let is_up = self.results(old).is_some_and(|results| results.is_up() == Some(true));
        if is_up && prepared.sha256 != old.prepared().sha256 {
            self.try_out(&prepared).await?;
        }
        // The new version starts on another thread, so the old one answers however long that takes.
        let starting = spawn_blocking({
            let prepared = prepared.clone();
            let owners = self.owners.clone();
            let denials = old.denials.clone();
            move || Handle::current().block_on(Instance::start(&prepared, &owners, &denials))
        });
        let start = starting.await.map_err(io::Error::from)?;
        let instance =
            start.map_err(|source| LoadError::Start { name: old.name.clone(), source })?;
        let declarations = declarations(&instance);
        let (done, is_done) = oneshot::channel();
        let replacement = Replacement { prepared, instance: Box::new(instance), done };
        self.driver.add_replacement(old.id, replacement);
        wait_for_thread(old, is_done).await?;
        Ok(declarations)
    }

    /// Runs one collection of a new version beside the old one, which is only replaced if that succeeds.
    async fn try_out(&self, prepared: &PreparedPlugin) -> Result<(), LoadError> {
        let (plugin, first_start) = self.spawn(Arc::new(prepared.for_trial()), true).await?;
        let trial = InternalHandle { plugin, driver: self.driver.clone() };
        first_start.map_err(|source| LoadError::Start { name: prepared.name.clone(), source })?;
        let status = trial.collect().await;
        let plugin = trial.plugin.clone();
        drop(trial);
        // Its memory must be free before the version starts again.
        plugin.jobs.closed().await;
        if status.is_up == Some(true) {
            return Ok(());
        }
        let cause = status.last_error.unwrap_or_default();
        Err(LoadError::FirstCollection { tag: prepared.tag(), cause })
    }
}

async fn wait_for_thread(plugin: &Plugin, is_done: oneshot::Receiver<()>) -> Result<(), LoadError> {
    let limits = plugin.prepared().config.limits.clone();
    match timeout(2 * limits.time + limits.route_time + CHANGE_TIMEOUT, is_done).await {
        Ok(Ok(())) => Ok(()),
        _ => Err(LoadError::NoAnswer(plugin.name.clone())),
    }
}
