//! The plugins that are loaded, which can change while collections and requests go on.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::LineSink;
use super::plugin::Plugin;
use super::reader::Order;
use super::worker::{self, Change};
use gaugelet_model::metrics::Owners;
use gaugelet_model::snapshot::Demand;
use gaugelet_sandbox::{Instance, PreparedPlugin, Shared};

/// Beyond its own time limits, for a plugin's thread that is stuck saving its state.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Registry {
    plugins: RwLock<Arc<[Arc<Plugin>]>>,
    /// It is read for, and has no part in what is published.
    internal: Mutex<Option<Arc<Plugin>>>,
    /// Why a plugin, or its replacement, is not loaded; by name.
    pub refusals: Mutex<BTreeMap<String, String>>,
    /// Why the last reload changed nothing.
    pub reload_error: Mutex<Option<String>>,
    pub shared: Arc<Shared>,
    owners: Arc<Owners>,
    pub(super) orders: mpsc::Sender<Order>,
    pub(super) received: Mutex<Option<mpsc::Receiver<Order>>>,
    pub(super) lines: LineSink,
}

impl Registry {
    pub fn new(lines: LineSink, shared: Arc<Shared>) -> Arc<Registry> {
        let (orders, received) = mpsc::channel();
        Arc::new(Registry {
            plugins: RwLock::default(),
            internal: Mutex::default(),
            refusals: Mutex::default(),
            reload_error: Mutex::default(),
            shared,
            owners: Arc::default(),
            orders,
            received: Mutex::new(Some(received)),
            lines,
        })
    }

    pub fn plugins(&self) -> Arc<[Arc<Plugin>]> {
        self.plugins.read().clone()
    }

    /// Every plugin that the machine is read for.
    pub(super) fn readers(&self) -> Vec<Arc<Plugin>> {
        self.plugins().iter().cloned().chain(self.internal.lock().clone()).collect()
    }

    pub fn find(&self, name: &str) -> Option<Arc<Plugin>> {
        self.plugins().iter().find(|plugin| plugin.name() == name).cloned()
    }

    /// All that the running plugins subscribe to.
    pub fn demand(&self) -> Demand {
        let demands: Vec<_> =
            self.readers().iter().filter_map(|plugin| plugin.status().demand).collect();
        Demand::of(&demands, &demands)
    }

    /// Adds a plugin, or puts it in the place of the one with its name. On an error nothing changes.
    pub async fn load(&self, prepared: Arc<PreparedPlugin>) -> Result<()> {
        let Some(old) = self.find(&prepared.name) else {
            let plugin = worker::spawn(prepared, self, self.owners.clone()).await?;
            let mut plugins = self.plugins.write();
            *plugins = plugins.iter().cloned().chain([plugin]).collect();
            return Ok(());
        };
        // Apart, so that the old one goes on answering however long this takes.
        let (owners, denials, new) = (self.owners.clone(), old.denials.clone(), prepared.clone());
        let starting = move || Handle::current().block_on(Instance::start(&new, &owners, &denials));
        let instance = tokio::task::spawn_blocking(starting)
            .await?
            .with_context(|| format!("plugin {}", old.name()))?;
        tell(&old, Change::Replace(prepared, Box::new(instance))).await
    }

    /// Starts a plugin for the host's own use. It takes no name from the others.
    pub async fn load_internal(&self, prepared: PreparedPlugin) -> Result<Arc<Plugin>> {
        let plugin = worker::spawn(prepared.into(), self, Arc::default()).await?;
        Ok(self.internal.lock().insert(plugin).clone())
    }

    pub async fn remove_internal(&self) {
        let Some(plugin) = self.internal.lock().take() else { return };
        retire(&plugin).await;
    }

    pub async fn remove(&self, plugin: &Arc<Plugin>) {
        {
            let mut plugins = self.plugins.write();
            *plugins =
                plugins.iter().filter(|other| !Arc::ptr_eq(other, plugin)).cloned().collect();
        }
        retire(plugin).await;
        self.owners.release(plugin.name());
    }
}

async fn retire(plugin: &Plugin) {
    if let Err(error) = tell(plugin, Change::Retire).await {
        tracing::warn!("{error:#}");
    }
}

/// Returns once the plugin's thread has made the change.
async fn tell(plugin: &Plugin, change: Change) -> Result<()> {
    let (done, is_done) = oneshot::channel();
    let limits = plugin.prepared().config.limits.clone();
    drop(plugin.changes.send((change, done)));
    let answer = timeout(2 * limits.time + limits.route_time + CHANGE_TIMEOUT, is_done).await;
    answer
        .ok()
        .and_then(Result::ok)
        .with_context(|| format!("the thread of plugin {} does not answer", plugin.name()))
}
