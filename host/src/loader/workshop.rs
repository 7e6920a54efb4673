//! Making a blueprint of a chosen plugin.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::config::{Chosen, Config};
use crate::input::Input;
use gaugelet_cgroupfs::own_limit::OwnLimit;
use gaugelet_sandbox::{Blueprint, Budget, Cache, Engine, LogRate, Shared, Shelves};

pub struct Workshop {
    pub shared: Arc<Shared>,
    engine: Engine,
    shelves: Shelves,
    is_replay: bool,
}

impl Workshop {
    pub fn new(config: &Config, input: &Input) -> Result<Workshop> {
        let is_replay = matches!(input, Input::Recorded(_));
        let cache = config.cache_dir.as_ref().and_then(|directory| {
            let warn = |error: &_| {
                tracing::warn!(
                    "no compile cache at {} ({error:#}); plugins are compiled at each start",
                    directory.display()
                )
            };
            Cache::open(directory, matches!(input, Input::Watched(_))).inspect_err(warn).ok()
        });
        // A replay that began from saved totals would come out differently each time.
        let shelves = Shelves::new(config.state_dir.clone().filter(|_| !is_replay));
        let own_limit = OwnLimit::find();
        let budget = Budget::new(move || own_limit.bytes().try_into().unwrap_or(usize::MAX));
        let shared = Arc::new(Shared::new(budget, config.reloading.selection.exported_labels()));
        Ok(Workshop { shared, engine: Engine::new(cache)?, shelves, is_replay })
    }

    pub fn prepare(&self, chosen: Chosen) -> Result<Blueprint> {
        let Chosen { name, package, terms, routes, withheld } = chosen;
        let origin = package.origin();
        let compiled = self
            .engine
            .compile(&package, &terms.limits, &self.shared.budget)
            .map_err(|error| anyhow!("plugin {name} ({origin}): {error:#}"))?;
        Ok(Blueprint {
            shelf: self.shelves.open(&name, &package.manifest.name),
            log_rate: Arc::new(LogRate::new(&name, &terms.limits)),
            shared: self.shared.clone(),
            is_replayed: self.is_replay,
            is_bundled: package.file.is_none(),
            sha256: package.sha256.clone(),
            manifest: package.manifest.clone(),
            name,
            origin,
            terms,
            routes,
            withheld,
            compiled,
        })
    }
}
