//! Compiling a plugin that the config has chosen, and giving it what it needs to start.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use gaugelet_cgroupfs::own_limit::OwnLimit;
use gaugelet_sandbox::{
    Cache, Engine, LogRate, MemoryBudget, PreparedPlugin, Purpose, Shared, StateDir,
};
use tokio::task::spawn_blocking;

use crate::config::{Config, PluginSpec};

pub struct PluginCompiler {
    pub shared: Arc<Shared>,
    engine: Engine,
    state_dir: StateDir,
    is_replay: bool,
}

/// What all the plugins of this process share. Their memory budget follows its cgroup's limit.
pub fn new_shared(exported_labels: Vec<String>) -> Arc<Shared> {
    let own_limit = OwnLimit::find();
    let budget = MemoryBudget::new(move || own_limit.bytes().try_into().unwrap_or(usize::MAX));
    Arc::new(Shared::new(budget, exported_labels, gaugelet_sources::catalogue()))
}

impl PluginCompiler {
    pub fn new(config: &Config, is_replay: bool) -> Result<Arc<PluginCompiler>> {
        let cache = config.cache_dir.as_deref().and_then(open_cache);
        // A replay that began from saved totals would come out differently each time.
        let state_dir = if is_replay { None } else { config.state_dir.clone() };
        Ok(Arc::new(PluginCompiler {
            shared: new_shared(config.reloading.selection.exported_labels()),
            engine: Engine::new(cache)?,
            state_dir: StateDir::new(state_dir),
            is_replay,
        }))
    }

    /// Compiles on a thread of its own, so several plugins can be prepared at once.
    pub async fn prepare(self: &Arc<Self>, spec: PluginSpec) -> Result<Arc<PreparedPlugin>> {
        let compiler = self.clone();
        spawn_blocking(move || compiler.compile(spec).map(Arc::new)).await?
    }

    fn compile(&self, spec: PluginSpec) -> Result<PreparedPlugin> {
        let PluginSpec { name, package, config, routes, withheld } = spec;
        let origin = package.origin.clone();
        let compiled = self
            .engine
            .compile(&package, &config.limits, &self.shared.budget)
            .map_err(|error| anyhow!("plugin {name} ({origin}): {error:#}"))?;
        Ok(PreparedPlugin {
            state_store: self.state_dir.open(&name, &package.manifest.name),
            log_rate: Arc::new(LogRate::new(&name, &config.limits)),
            shared: self.shared.clone(),
            is_replayed: self.is_replay,
            purpose: Purpose::Use,
            is_trusted: package.is_trusted,
            sha256: package.sha256.clone(),
            manifest: package.manifest.clone(),
            name,
            origin,
            config,
            routes,
            withheld,
            compiled,
        })
    }
}

fn open_cache(directory: &Path) -> Option<Cache> {
    match Cache::open(directory) {
        Ok(cache) => Some(cache),
        Err(error) => {
            tracing::warn!(
                "no compile cache at {} ({error:#}); plugins are compiled at each start",
                directory.display()
            );
            None
        }
    }
}
