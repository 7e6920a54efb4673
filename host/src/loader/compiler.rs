//! Making a prepared plugin of a chosen plugin.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::config::{Config, PluginSpec};
use crate::input::Input;
use gaugelet_cgroupfs::own_limit::OwnLimit;
use gaugelet_sandbox::{Cache, Engine, LogRate, MemoryBudget, PreparedPlugin, Shared, StateDir};

pub struct PluginCompiler {
    pub shared: Arc<Shared>,
    engine: Engine,
    state_dir: StateDir,
    is_replay: bool,
}

impl PluginCompiler {
    pub fn new(config: &Config, input: &Input) -> Result<PluginCompiler> {
        let is_replay = matches!(input, Input::Recorded(_));
        let cache = config.cache_dir.as_ref().and_then(|directory| {
            let warn = |error: &_| {
                tracing::warn!(
                    "no compile cache at {} ({error:#}); plugins are compiled at each start",
                    directory.display()
                )
            };
            Cache::open(directory).inspect_err(warn).ok()
        });
        // A replay that began from saved totals would come out differently each time.
        let state_dir = StateDir::new(config.state_dir.clone().filter(|_| !is_replay));
        let own_limit = OwnLimit::find();
        let budget = MemoryBudget::new(move || own_limit.bytes().try_into().unwrap_or(usize::MAX));
        let exported_labels = config.reloading.selection.exported_labels();
        let shared = Arc::new(Shared::new(budget, exported_labels, gaugelet_sources::catalogue()));
        Ok(PluginCompiler { shared, engine: Engine::new(cache)?, state_dir, is_replay })
    }

    pub fn prepare(&self, spec: PluginSpec) -> Result<PreparedPlugin> {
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
