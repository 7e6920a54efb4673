//! What each workload uses now and has used lately, for `top` and the page.
//!
//! The figures come from the `summary` plugin. It runs as an internal plugin, and only while
//! somebody looks, so a daemon that nobody watches pays nothing.

mod columns;
mod ledger;
mod ooms;
mod processes;
mod status;
mod view;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use gaugelet_model::report::{BoxFuture, InternalPlugin, Reporter};
use gaugelet_model::snapshot::WorkloadId;
use gaugelet_util::text::hostname;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

pub use self::columns::{COLUMNS, Column, LIMITS, NOT_MEASURED};
use self::ledger::Ledger;
pub use self::processes::Processes;
pub use self::status::Status;
pub use self::view::{History, Listing, Row, View, trouble_notice};

/// How long sampling goes on after the last look.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// The time between the first two samples. A first look waits for both, so that it has rates.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);
const FIRST_LOOK_TIMEOUT: Duration = Duration::from_secs(20);
/// Sampling rests at least this many times as long as it works, however many workloads there are.
const MIN_REST_FACTOR: u32 = 4;

/// Keys and values of the `summary` plugin's settings.
type Settings = &'static [(&'static str, &'static str)];
const WITHOUT_PROCESSES: Settings = &[("figures", "now"), ("processes", "false")];
const WITH_PROCESSES: Settings = &[("figures", "now"), ("processes", "true")];

/// Compiles and starts the `summary` plugin.
pub type StartSummary =
    Box<dyn Fn(Settings) -> BoxFuture<'static, Result<Box<dyn InternalPlugin>>> + Send + Sync>;

pub struct Usage {
    reporter: Arc<dyn Reporter>,
    start_summary: StartSummary,
    interval: Duration,
    last_look: Mutex<Instant>,
    looked: Notify,
    has_figures: watch::Sender<bool>,
    /// Reading every process is costly, so it begins only when somebody opens a workload's detail.
    wants_processes: AtomicBool,
    ledger: Mutex<Ledger>,
}

impl Usage {
    pub fn new(
        reporter: Arc<dyn Reporter>,
        start_summary: StartSummary,
        interval: Duration,
    ) -> Usage {
        Usage {
            reporter,
            start_summary,
            interval,
            last_look: Instant::now().into(),
            looked: Notify::new(),
            has_figures: watch::Sender::new(false),
            wants_processes: AtomicBool::new(false),
            ledger: Mutex::default(),
        }
    }

    /// Counts as a look, and so starts the sampling. Returns false if the first sample is overdue.
    pub async fn wait_for_figures(&self) -> bool {
        *self.last_look.lock() = Instant::now();
        self.looked.notify_one();
        let mut has_figures = self.has_figures.subscribe();
        timeout(FIRST_LOOK_TIMEOUT, has_figures.wait_for(|has| *has)).await.is_ok()
    }

    pub async fn view(&self) -> View {
        let has_figures = self.wait_for_figures().await;
        let status = self.reporter.status();
        let ledger = self.ledger.lock();
        let mut workloads = ledger.rows();
        ooms::add(&mut workloads, &status.recent_ooms);
        let mut error = ledger.error.clone();
        if error.is_none() && !has_figures {
            error = Some("there is no sample yet".to_owned());
        }
        View { host: hostname(), replay: status.replay, error, workloads }
    }

    /// For a workload's detail. The first call starts the listing of processes, for later calls.
    pub fn history(&self, workload: WorkloadId) -> Option<History> {
        let ledger = self.ledger.lock();
        let history = ledger.history(workload)?;
        self.wants_processes.store(true, Ordering::Relaxed);
        Some(History { processes: ledger.processes(workload), ..history })
    }

    /// For a workload's small charts, which need no processes.
    pub fn samples(&self, workload: WorkloadId) -> Option<History> {
        self.ledger.lock().history(workload)
    }

    /// Samples whenever somebody looks.
    pub async fn run(&self) -> Infallible {
        loop {
            self.looked.notified().await;
            if !self.has_viewers() {
                continue;
            }
            if let Err(error) = self.sample_while_viewed().await {
                self.ledger.lock().error = Some(format!("{error:#}"));
                self.has_figures.send_replace(true);
                sleep(IDLE_TIMEOUT).await;
            }
            self.has_figures.send_replace(false);
            self.wants_processes.store(false, Ordering::Relaxed);
            *self.ledger.lock() = Ledger::default();
        }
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
        let workloads = self.reporter.status().workloads;
        let mut ledger = self.ledger.lock();
        ledger.add(&workloads, summary.set.as_deref());
        ledger.error = match (summary.set, summary.last_error) {
            (None, Some(cause)) => Some(format!("plugin {}: {cause}", summary.name)),
            _ => None,
        };
    }
}

/// Returns when the plugin's next sample will have rates.
async fn take_baseline(plugin: &dyn InternalPlugin) {
    plugin.collect().await;
    sleep(FIRST_INTERVAL).await;
}
