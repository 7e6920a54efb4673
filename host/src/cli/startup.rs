//! From a config to a running collector.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::collector::Collector;
use crate::config::Config;
use crate::sandbox::{Cache, Engine};
use crate::sources::Sources;
use crate::sources::docker::Engines;

pub async fn start(config: Config) -> Result<Collector> {
    let cache = config.cache_dir.and_then(|directory| {
        let warn = |error: &_| {
            tracing::warn!(
                "no compile cache at {} ({error:#}); plugins are compiled at each start",
                directory.display()
            )
        };
        Cache::open(&directory).inspect_err(warn).ok()
    });
    let engine = Arc::new(Engine::new(cache)?);
    let compiling = config.plugins.into_iter().map(|plugin| {
        let engine = engine.clone();
        tokio::task::spawn_blocking(move || plugin.compile(&engine))
    });
    let blueprints = try_join_all(compiling).await?.into_iter().collect::<Result<_>>()?;
    // Plugins first, so that a refused setting is the only thing said.
    let plugins = Collector::start_plugins(blueprints).await?;
    let sources = Sources::new(&config.root, Engines::follow(&config.docker_urls).await);
    Collector::new(plugins, sources, config.request_deadline)
}
