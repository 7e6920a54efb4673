//! Sampling the machine with the `summary` plugin. That runs as an internal plugin, and only while
//! somebody looks, so a daemon that nobody watches pays nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use gaugelet_model::report::{BoxFuture, InternalPlugin, Reporter};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::timeline::{Collected, Timeline};
use super::{clock, figures};

/// How long sampling goes on after the last look.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// The time between the first two samples. A first look waits for both, so that it has rates.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);
const FIRST_LOOK_TIMEOUT: Duration = Duration::from_secs(20);
/// Sampling rests at least this many times as long as it works, however many workloads there are.
const MIN_REST_FACTOR: u32 = 4;
/// The readings that are kept are as many as fit the number of samples, within these two bounds.
const MAX_SAMPLES: usize = 60_000;
const MIN_READINGS: usize = 20;
const MAX_READINGS: usize = 900;
const MAX_ENDINGS: usize = 2000;

/// Keys and values of the `summary` plugin's settings.
type Settings = &'static [(&'static str, &'static str)];
const WITHOUT_PROCESSES: Settings = &[("figures", "now"), ("processes", "false")];
pub const WITH_PROCESSES: Settings = &[("figures", "now"), ("processes", "true")];

/// Compiles and starts the `summary` plugin.
pub type StartSummary =
    Box<dyn Fn(Settings) -> BoxFuture<'static, Result<Box<dyn InternalPlugin>>> + Send + Sync>;

pub struct Sampler {
    pub reporter: Arc<dyn Reporter>,
    start_summary: StartSummary,
    interval: Duration,
    last_look: Mutex<Instant>,
    looked: Notify,
    has_figures: watch::Sender<bool>,
    /// Reading every process is costly, so it begins only when somebody opens a workload's view.
    wants_processes: AtomicBool,
    seen: Mutex<Timeline>,
    error: Mutex<Option<String>>,
}

impl Sampler {
    pub fn new(
        reporter: Arc<dyn Reporter>,
        start_summary: StartSummary,
        interval: Duration,
    ) -> Sampler {
        Sampler {
            reporter,
            start_summary,
            interval,
            last_look: Instant::now().into(),
            looked: Notify::new(),
            has_figures: watch::Sender::new(false),
            wants_processes: AtomicBool::new(false),
            seen: Mutex::default(),
            error: Mutex::default(),
        }
    }

    /// Counts as a look, and so starts the sampling. Returns false if the first sample is overdue.
    pub async fn wait_for_figures(&self) -> bool {
        *self.last_look.lock() = Instant::now();
        self.looked.notify_one();
        let mut has_figures = self.has_figures.subscribe();
        timeout(FIRST_LOOK_TIMEOUT, has_figures.wait_for(|has| *has)).await.is_ok()
    }

    pub fn seen(&self) -> Timeline {
        self.seen.lock().clone()
    }

    /// Why there are no figures now.
    pub fn error(&self) -> Option<String> {
        let is_late = !*self.has_figures.borrow();
        self.error.lock().clone().or_else(|| is_late.then(|| "there is no sample yet".to_owned()))
    }

    /// Later samples will have the processes.
    pub fn list_processes(&self) {
        self.wants_processes.store(true, Ordering::Relaxed);
    }

    /// Waits for a look, and samples until nobody has looked for a while.
    pub async fn serve_viewers(&self) {
        self.looked.notified().await;
        if !self.has_viewers() {
            return;
        }
        if let Err(error) = self.sample_while_viewed().await {
            *self.error.lock() = Some(format!("{error:#}"));
            self.has_figures.send_replace(true);
            sleep(IDLE_TIMEOUT).await;
        }
        self.has_figures.send_replace(false);
        self.wants_processes.store(false, Ordering::Relaxed);
        *self.seen.lock() = Timeline::default();
        *self.error.lock() = None;
    }

    fn has_viewers(&self) -> bool {
        self.last_look.lock().elapsed() < IDLE_TIMEOUT
    }

    async fn sample_while_viewed(&self) -> Result<()> {
        let mut lists_processes = false;
        let mut plugin = (self.start_summary)(WITHOUT_PROCESSES).await?;
        take_baseline(&*plugin).await;
        while self.has_viewers() {
            if !lists_processes && self.wants_processes.load(Ordering::Relaxed) {
                lists_processes = true;
                let successor = (self.start_summary)(WITH_PROCESSES).await?;
                // The successor's rates begin anew, so this sample closes the interval before them.
                self.sample(&*plugin).await;
                plugin = successor;
                take_baseline(&*plugin).await;
            }
            let began = Instant::now();
            self.sample(&*plugin).await;
            self.has_figures.send_replace(true);
            let took = began.elapsed();
            sleep(self.interval.saturating_sub(took).max(MIN_REST_FACTOR * took)).await;
        }
        Ok(())
    }

    async fn sample(&self, plugin: &dyn InternalPlugin) {
        let summary = plugin.collect().await;
        let status = self.reporter.status();
        *self.error.lock() = match (&summary.set, summary.last_error) {
            (None, Some(cause)) => Some(format!("plugin {}: {cause}", summary.name)),
            _ => None,
        };
        let mut seen = self.seen.lock();
        seen.add(&Collected {
            time: summary.set.as_deref().and_then(figures::time_of).unwrap_or_else(clock::now),
            workloads: status.workloads.to_vec(),
            endings: status.recent_endings,
            set: summary.set,
        });
        let kept = (MAX_SAMPLES / status.workloads.len().max(1)).clamp(MIN_READINGS, MAX_READINGS);
        // A tenth goes at once, so that the question for what came before seldom changes.
        if seen.readings.len() > kept {
            let first = seen.readings[seen.readings.len() - kept * 9 / 10].time;
            seen.retain_readings(|time| time >= first);
            seen.runs.retain(|_, run| run.ending.is_some() || !run.samples.is_empty());
        }
        seen.limit_endings(MAX_ENDINGS);
    }
}

/// Returns when the plugin's next sample will have rates.
async fn take_baseline(plugin: &dyn InternalPlugin) {
    plugin.collect().await;
    sleep(FIRST_INTERVAL).await;
}
