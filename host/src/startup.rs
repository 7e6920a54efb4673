//! From a config to a running collector.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;

use crate::config::{Config, SourceConfig};
use crate::input::Input;
use crate::loader::{Loader, PluginCompiler};
use gaugelet_collector::{Collector, LineSink, Registry};
use gaugelet_model::snapshot::Demand;
use gaugelet_sources::gpu::{self, Gpus};
use gaugelet_sources::runtimes::Runtimes;
use gaugelet_sources::watch::Watch;
use gaugelet_sources::{Selection, Sources};

/// GPUs are sampled as often as the timer ticks, but a scrape never gets a sample much older than this.
const MAX_GPU_PERIOD: Duration = Duration::from_secs(10);
/// In less, the driver may have no new sample of a busy process.
const MIN_GPU_PERIOD: Duration = Duration::from_secs(1);

pub fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    gaugelet_util::stderr::start_writer();
    // Reading and plugins have threads of their own, so this many do on a machine of any size.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(command);
    // Plugin threads may be using its timers until the process exits.
    std::mem::forget(runtime);
    outcome
}

/// Starts the plugins, and then the sources for what they want.
pub async fn start(
    mut config: Config,
    interval: Duration,
    input: Input,
    lines: LineSink,
) -> Result<(Collector, Loader)> {
    let compiler = PluginCompiler::new(&config, &input)?;
    let mut loader = Loader::new(Registry::new(lines, compiler.shared.clone()), compiler);
    loader.start(std::mem::take(&mut config.plugins)).await?;
    loader.update(std::mem::take(&mut config.found), false).await;
    let (registry, deadline) = (loader.registry.clone(), config.request_deadline);
    let watch = match input {
        Input::Recorded(player) => {
            player.warn_of_lacking(&registry.demand());
            return Ok((Collector::replaying(registry, player, deadline)?, loader));
        }
        Input::Watched(watch) => Some(watch),
        Input::Machine => None,
    };
    let mut gpus = gpu_settings(&config.sources, interval, watch.clone());
    if let Some(settings) = &mut gpus {
        let registry = Arc::downgrade(&registry);
        let demand =
            move || registry.upgrade().map(|registry| registry.demand()).unwrap_or_default();
        settings.current_demand = Some(Box::new(demand));
    }
    let sources = open(&config.sources, Gpus::new(gpus), &registry.demand(), watch, deadline).await;
    Ok((Collector::live(registry, sources, deadline)?, loader))
}

/// Waits up to `patience` for the first sample of the GPUs, if any is wanted.
pub async fn open_sources(
    config: &SourceConfig,
    interval: Duration,
    demand: &Demand,
    watch: Option<Watch>,
    max_wait: Duration,
) -> Sources {
    let gpus = Gpus::new(gpu_settings(config, interval, watch.clone()));
    open(config, gpus, demand, watch, max_wait).await
}

fn gpu_settings(
    config: &SourceConfig,
    interval: Duration,
    watch: Option<Watch>,
) -> Option<gpu::Settings> {
    // A watched job's peak may fall between two ticks.
    let period = if watch.is_some() { MIN_GPU_PERIOD } else { interval };
    Some(gpu::Settings {
        library: config.nvml.clone()?,
        root: config.root.clone(),
        period: period.clamp(MIN_GPU_PERIOD, MAX_GPU_PERIOD),
        deadline: config.nvml_deadline,
        job_mapping_dir: config.hpc_job_mapping_dir.clone(),
        watch,
        current_demand: None,
    })
}

async fn open(
    config: &SourceConfig,
    gpus: Gpus,
    demand: &Demand,
    watch: Option<Watch>,
    max_wait: Duration,
) -> Sources {
    gpus.want(demand);
    let (runtimes, sampled) = tokio::join!(
        Runtimes::follow(&config.docker_urls, &config.cri, config.kubelet.as_ref()),
        timeout(max_wait, gpus.first_sample())
    );
    if sampled.is_err() {
        tracing::warn!("NVML is slow to start; GPUs appear when it has");
    }
    if let Some(kubelet) = runtimes.kubelet.as_ref().filter(|_| gpus.has_cards()) {
        drop(timeout(max_wait, kubelet.first_answer()).await);
    }
    Sources::new(
        &config.root,
        runtimes,
        gpus,
        Selection::new(config.filter.clone(), config.max_workloads),
        watch,
    )
}
