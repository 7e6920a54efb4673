//! From a config to a running collector.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use gaugelet_collector::{Collector, LineSink, Registry, Settings, Subscription};
use gaugelet_model::snapshot::{Demand, TableName};
use gaugelet_sources::gpu::{self, Gpus};
use gaugelet_sources::run::TargetHandle;
use gaugelet_sources::runtimes::Runtimes;
use gaugelet_sources::{Selection, Sources};
use gaugelet_util::panics;
use tokio::time::timeout;

use crate::config::{Config, SourceConfig};
use crate::input::{Input, Replay};
use crate::loader::{Loader, PluginCompiler, new_shared};

/// GPUs are sampled as often as the timer ticks, but a scrape never gets a sample much older than this.
const MAX_GPU_PERIOD: Duration = Duration::from_secs(10);
/// In less time, the driver may have no new sample of a busy process.
const MIN_GPU_PERIOD: Duration = Duration::from_secs(1);

pub fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    gaugelet_util::stderr::start_writer();
    // The reader and the plugins have threads of their own, so two are enough on any machine.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(command);
    // Plugin threads may use the runtime's timers until the process exits.
    std::mem::forget(runtime);
    outcome
}

/// For a command that shows no text lines.
pub fn discard_lines() -> LineSink {
    Arc::new(|_, _| {})
}

/// Starts the plugins, and then the sources for what they want.
pub async fn start(
    config: Config,
    interval: Duration,
    input: Input,
    lines: LineSink,
) -> Result<(Collector, Loader)> {
    let compiler = PluginCompiler::new(&config, input.replay().is_some())?;
    let deadline = config.request_deadline;
    let settings = Settings {
        request_deadline: match input {
            Input::SteppedReplay(_) => None,
            _ => Some(deadline),
        },
        replay: input.replay().map(|replay| replay.player.label.clone()),
        lines,
        logs_failures: true,
    };
    let (registry, queue) = Registry::new(settings, compiler.shared.clone());
    registry.set_labellers(config.labellers);
    let mut loader = Loader::new(registry.clone(), compiler);
    loader.load_required(config.plugins).await?;
    loader.load_optional(config.found).await;

    let run_target = match input {
        Input::ServedReplay(replay) | Input::SteppedReplay(replay) => {
            warn_of_gaps(&replay, &registry);
            return Ok((Collector::start(registry, queue, Box::new(replay.player), None)?, loader));
        }
        Input::Run(run_target) => Some(run_target),
        Input::Machine => None,
    };
    let sources = open_sources(&config.sources, interval, &registry, run_target, deadline).await;
    let monitor = Arc::new(sources.monitor());
    Ok((Collector::start(registry, queue, Box::new(sources), Some(monitor))?, loader))
}

fn warn_of_gaps(replay: &Replay, registry: &Registry) {
    for plugin in registry.plugins() {
        let mut demand =
            Arc::unwrap_or_clone(registry.results(&plugin).unwrap_or_default().instance.demand);
        // The bundle looks for hardware in open files, which most machines lack and older recordings never have.
        if plugin.prepared().is_trusted {
            demand.tables.retain(
                |table, _| !matches!(table, TableName::File(file) if file.is_given_by(&[])),
            );
        }
        for gap in replay.gaps(&demand, &plugin.prepared().config.grants.labels) {
            tracing::warn!("plugin {}: {gap}", plugin.name());
        }
    }
}

/// A collector with no plugins, for a command that wants the snapshots themselves.
pub struct Subscribed {
    pub collector: Collector,
    pub snapshots: Subscription,
}

pub async fn subscribe(
    config: &SourceConfig,
    interval: Duration,
    demand: Demand,
    gpu_timeout: Duration,
) -> Result<Subscribed> {
    // A subscriber has no deadline, so it would wait for ever for a reader that has panicked.
    panics::exit_on_panic();
    let lines = discard_lines();
    let settings = Settings { request_deadline: None, replay: None, lines, logs_failures: true };
    let (registry, queue) = Registry::new(settings, new_shared(Vec::new()));
    let snapshots = registry.subscribe(demand, 1);
    let sources = open_sources(config, interval, &registry, None, gpu_timeout).await;
    let monitor = Arc::new(sources.monitor());
    let collector = Collector::start(registry, queue, Box::new(sources), Some(monitor))?;
    Ok(Subscribed { collector, snapshots })
}

/// Waits up to `gpu_timeout` for the GPUs' first sample, if any is wanted, and as long again for
/// the kubelet to say whose they are.
async fn open_sources(
    config: &SourceConfig,
    interval: Duration,
    registry: &Arc<Registry>,
    run_target: Option<TargetHandle>,
    gpu_timeout: Duration,
) -> Sources {
    let gpus = Gpus::new(gpu_settings(config, interval, registry, run_target.clone()));
    gpus.want(&registry.demand());
    let (runtimes, sampled) = tokio::join!(
        Runtimes::follow(&config.docker_urls, &config.cri, config.kubelet.as_ref()),
        timeout(gpu_timeout, gpus.first_sample())
    );
    if sampled.is_err() {
        tracing::warn!("NVML is slow to start; GPUs appear when it has");
    }
    if let Some(kubelet) = &runtimes.kubelet
        && gpus.has_cards()
    {
        _ = timeout(gpu_timeout, kubelet.first_answer()).await;
    }
    let selection = Selection::new(config.filter.clone(), config.max_workloads);
    let watches_endings = run_target.is_none() && !config.is_read_once;
    let mut sources = Sources::new(&config.root, runtimes, gpus, selection, run_target);
    if watches_endings {
        sources.watch_endings(registry.demand());
    }
    sources
}

/// `None` if NVML is switched off.
fn gpu_settings(
    config: &SourceConfig,
    interval: Duration,
    registry: &Arc<Registry>,
    run_target: Option<TargetHandle>,
) -> Option<gpu::Settings> {
    // A watched job's peak may fall between two ticks.
    let period = if run_target.is_some() { MIN_GPU_PERIOD } else { interval };
    let registry = Arc::downgrade(registry);
    let current_demand =
        move || registry.upgrade().map(|registry| registry.demand()).unwrap_or_default();
    Some(gpu::Settings {
        library: config.nvml.clone()?,
        root: config.root.clone(),
        period: period.clamp(MIN_GPU_PERIOD, MAX_GPU_PERIOD),
        deadline: config.nvml_deadline,
        job_mapping_dir: config.hpc_job_mapping_dir.clone(),
        run_target,
        current_demand: Some(Box::new(current_demand)),
    })
}
