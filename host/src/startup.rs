//! From a config to a running collector.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::timeout;

use crate::collector::{Collector, LineSink};
use crate::config::Config;
use crate::sandbox::{Cache, Engine};
use crate::snapshot::Demand;
use crate::sources::Sources;
use crate::sources::docker::Engines;
use crate::sources::gpu::{self, Gpus};
use crate::sources::watch::Watch;

/// GPUs are sampled as often as the timer ticks, but a scrape never gets a sample much older than this.
const LONGEST_GPU_PERIOD: Duration = Duration::from_secs(10);

pub fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    // Reading and plugins have threads of their own, so this many do on a machine of any size.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(command);
    // Plugin threads may be using its timers until the process exits.
    std::mem::forget(runtime);
    outcome
}

/// With a `watch`, the plugins see only its workload.
pub async fn start(
    config: Config,
    interval: Duration,
    watch: Option<Watch>,
    lines: LineSink,
) -> Result<Collector> {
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
        Sources::new(&config.root, docker, gpus, watch)
    };
    Collector::start(blueprints, open_sources, lines, config.request_deadline).await
}
