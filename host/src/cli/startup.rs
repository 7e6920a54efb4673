//! From a config to a running collector.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::timeout;

use crate::collector::Collector;
use crate::config::Config;
use crate::sandbox::{Cache, Engine};
use crate::snapshot::Demand;
use crate::sources::Sources;
use crate::sources::docker::Engines;
use crate::sources::gpu::{self, Gpus};

/// GPUs are sampled as often as the timer ticks, but a scrape never gets a sample much older than this.
const LONGEST_GPU_PERIOD: Duration = Duration::from_secs(10);

pub async fn start(config: Config, interval: Duration) -> Result<Collector> {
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
    let period = interval.min(LONGEST_GPU_PERIOD);
    let nvml = config.nvml.map(|library| gpu::Settings {
        library,
        period,
        deadline: config.nvml_deadline,
    });
    let open_sources = async |demand: &Demand| {
        let gpus = Gpus::new(nvml, config.root.join("proc"));
        gpus.want(demand);
        let (docker, sampled) = tokio::join!(
            Engines::follow(&config.docker_urls),
            timeout(config.request_deadline, gpus.first_sample())
        );
        if sampled.is_err() {
            tracing::warn!("NVML is slow to start; GPUs appear when it has");
        }
        Sources::new(&config.root, docker, gpus)
    };
    Collector::start(blueprints, open_sources, config.request_deadline).await
}
