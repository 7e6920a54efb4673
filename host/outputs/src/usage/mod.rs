//! What each workload uses now and has used of late, for `top` and the page.
//!
//! The figures are the `summary` plugin's. It is loaded internally from the others, and only while somebody
//! looks, so a daemon that nobody watches pays nothing.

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
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

pub use self::columns::{COLUMNS, Column, LIMITS, NOT_MEASURED};
use self::ledger::Ledger;
pub use self::processes::Processes;
pub use self::status::Status;
pub use self::view::{History, Listing, Row, View, trouble_notice};
use gaugelet_collector::{Collector, Plugin};
use gaugelet_model::snapshot::WorkloadId;
use gaugelet_sandbox::PreparedPlugin;

/// How long sampling goes on after the last look.
const LINGER: Duration = Duration::from_secs(120);
/// Between the first two samples, which a first look waits for so that it has rates.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);
const FIRST_LOOK_TIMEOUT: Duration = Duration::from_secs(20);
/// Sampling rests this many times as long as it works, however many workloads there are.
const MIN_REST: u32 = 4;

/// Compiles the `summary` plugin with these settings. It may block.
pub type PrepareSummary = Arc<dyn Fn(&[(&str, &str)]) -> Result<PreparedPlugin> + Send + Sync>;

pub struct Usage {
    prepare_summary: PrepareSummary,
    period: Duration,
    last_look: Mutex<Instant>,
    looked: Notify,
    has_figures: watch::Sender<bool>,
    /// Reading every process is costly, so it begins only when somebody opens a workload's detail.
    wants_processes: AtomicBool,
    ledger: Mutex<Ledger>,
}

impl Usage {
    pub fn new(prepare_summary: PrepareSummary, period: Duration) -> Usage {
        Usage {
            prepare_summary,
            period,
            last_look: Instant::now().into(),
            looked: Notify::new(),
            has_figures: watch::Sender::new(false),
            wants_processes: AtomicBool::new(false),
            ledger: Mutex::default(),
        }
    }

    /// Counts as a look. False if the first sample is overdue.
    pub async fn wait_for_figures(&self) -> bool {
        *self.last_look.lock() = Instant::now();
        self.looked.notify_one();
        let mut has_figures = self.has_figures.subscribe();
        timeout(FIRST_LOOK_TIMEOUT, has_figures.wait_for(|has| *has)).await.is_ok()
    }

    pub async fn view(&self, collector: &Collector) -> View {
        let is_late = !self.wait_for_figures().await;
        let ledger = self.ledger.lock();
        let mut workloads = ledger.rows();
        ooms::add(&mut workloads, &collector.recent_ooms());
        View {
            host: gaugelet_util::text::hostname(),
            replay: collector.replayed().map(str::to_owned),
            error: ledger.error.clone().or(is_late.then(|| "there is no sample yet".to_owned())),
            workloads,
        }
    }

    /// For a workload's detail. The first call starts the listing of processes, for later ones.
    pub fn history(&self, workload: WorkloadId) -> Option<History> {
        let ledger = self.ledger.lock();
        let history = ledger.history(workload)?;
        self.wants_processes.store(true, Ordering::Relaxed);
        Some(History { processes: ledger.processes(workload), ..history })
    }

    /// For a workload's small charts, and so without its processes.
    pub fn samples(&self, workload: WorkloadId) -> Option<History> {
        self.ledger.lock().history(workload)
    }

    pub async fn run(&self, collector: &Collector) -> Infallible {
        loop {
            self.looked.notified().await;
            if !self.is_watched() {
                continue;
            }
            let outcome = self.sample_while_watched(collector).await;
            collector.registry.remove_internal().await;
            if let Err(error) = outcome {
                self.ledger.lock().error = Some(format!("{error:#}"));
                self.has_figures.send_replace(true);
                sleep(LINGER).await;
            }
            self.has_figures.send_replace(false);
            self.wants_processes.store(false, Ordering::Relaxed);
            *self.ledger.lock() = Ledger::default();
        }
    }

    fn is_watched(&self) -> bool {
        self.last_look.lock().elapsed() < LINGER
    }

    async fn sample_while_watched(&self, collector: &Collector) -> Result<()> {
        let mut lists_processes = false;
        let mut plugin = start(collector, self.prepare(lists_processes).await?).await?;
        while self.is_watched() {
            if !lists_processes && self.wants_processes.load(Ordering::Relaxed) {
                lists_processes = true;
                let successor = self.prepare(lists_processes).await?;
                // The successor's rates begin anew, so this closes the interval before them.
                self.sample(collector, &plugin).await;
                collector.registry.remove_internal().await;
                plugin = start(collector, successor).await?;
            }
            let began = Instant::now();
            self.sample(collector, &plugin).await;
            self.has_figures.send_replace(true);
            let took = began.elapsed();
            sleep(self.period.saturating_sub(took).max(MIN_REST * took)).await;
        }
        Ok(())
    }

    async fn prepare(&self, lists_processes: bool) -> Result<PreparedPlugin> {
        let prepare = self.prepare_summary.clone();
        let processes = lists_processes.to_string();
        spawn_blocking(move || prepare(&[("figures", "now"), ("processes", &processes)])).await?
    }

    async fn sample(&self, collector: &Collector, plugin: &Arc<Plugin>) {
        collector.collect_internal(plugin).await;
        let (status, mut ledger) = (plugin.status(), self.ledger.lock());
        ledger.add(&collector.workloads(), status.set.as_deref());
        let failure = status.last_failure.filter(|_| status.set.is_none());
        ledger.error = failure.map(|failure| format!("plugin {}: {failure}", plugin.name()));
    }
}

/// Returns when the plugin's next sample will have rates.
async fn start(collector: &Collector, prepared: PreparedPlugin) -> Result<Arc<Plugin>> {
    let plugin = collector.registry.load_internal(prepared).await?;
    collector.collect_internal(&plugin).await;
    sleep(FIRST_INTERVAL).await;
    Ok(plugin)
}
