//! What each workload uses now and has used of late, for `top` and the page.
//!
//! The figures are the `summary` plugin's. It is loaded apart from the others, and only while somebody
//! looks, so a daemon that nobody watches pays nothing.

mod columns;
mod ledger;
mod view;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

pub use self::columns::{COLUMNS, Column, LIMITS, NOT_MEASURED};
use self::ledger::Ledger;
pub use self::view::{History, Listing, Row, View};
use crate::collector::{Collector, Plugin};
use crate::config::Chosen;
use crate::loader::Workshop;
use crate::outputs::summary;
use crate::snapshot::WorkloadId;

/// How long sampling goes on after the last look.
const LINGER: Duration = Duration::from_secs(120);
/// Between the first two samples, which a first look waits for so that it has rates.
const FIRST_GAP: Duration = Duration::from_millis(500);
const FIRST_LOOK_PATIENCE: Duration = Duration::from_secs(20);
/// Sampling rests this many times as long as it works, however many workloads there are.
const LEAST_REST: u32 = 4;

pub struct Usage {
    workshop: Arc<Workshop>,
    period: Duration,
    last_look: Mutex<Instant>,
    looked: Notify,
    has_figures: watch::Sender<bool>,
    ledger: Mutex<Ledger>,
}

impl Usage {
    pub fn new(workshop: Arc<Workshop>, period: Duration) -> Usage {
        Usage {
            workshop,
            period,
            last_look: Instant::now().into(),
            looked: Notify::new(),
            has_figures: watch::Sender::new(false),
            ledger: Mutex::default(),
        }
    }

    /// Counts as a look. False if the first sample is overdue.
    pub async fn wait_for_figures(&self) -> bool {
        *self.last_look.lock() = Instant::now();
        self.looked.notify_one();
        let mut has_figures = self.has_figures.subscribe();
        timeout(FIRST_LOOK_PATIENCE, has_figures.wait_for(|has| *has)).await.is_ok()
    }

    pub async fn view(&self, collector: &Collector) -> View {
        let is_late = !self.wait_for_figures().await;
        let ledger = self.ledger.lock();
        View {
            host: crate::text::hostname(),
            replay: collector.replayed().map(str::to_owned),
            error: ledger.error.clone().or(is_late.then(|| "there is no sample yet".to_owned())),
            workloads: ledger.rows(),
        }
    }

    pub fn history(&self, workload: WorkloadId) -> Option<History> {
        self.ledger.lock().history(workload)
    }

    pub async fn run(&self, collector: &Collector) -> Infallible {
        loop {
            self.looked.notified().await;
            if !self.is_watched() {
                continue;
            }
            if let Err(error) = self.sample_while_watched(collector).await {
                self.ledger.lock().error = Some(format!("{error:#}"));
                self.has_figures.send_replace(true);
                sleep(LINGER).await;
            }
            self.has_figures.send_replace(false);
            *self.ledger.lock() = Ledger::default();
        }
    }

    fn is_watched(&self) -> bool {
        self.last_look.lock().elapsed() < LINGER
    }

    async fn sample_while_watched(&self, collector: &Collector) -> Result<()> {
        let workshop = self.workshop.clone();
        let prepare =
            move || workshop.prepare(Chosen::bundled(summary::PLUGIN, &[("figures", "now")])?);
        let plugin = collector.roster.load_apart(spawn_blocking(prepare).await??).await?;
        collector.collect_apart(&plugin).await;
        sleep(FIRST_GAP).await;
        while self.is_watched() {
            let began = Instant::now();
            self.sample(collector, &plugin).await;
            self.has_figures.send_replace(true);
            let took = began.elapsed();
            sleep(self.period.saturating_sub(took).max(LEAST_REST * took)).await;
        }
        collector.roster.remove_apart().await;
        Ok(())
    }

    async fn sample(&self, collector: &Collector, plugin: &Arc<Plugin>) {
        collector.collect_apart(plugin).await;
        let (status, mut ledger) = (plugin.status(), self.ledger.lock());
        ledger.add(&collector.workloads(), status.set.as_deref());
        let failure = status.last_failure.filter(|_| status.set.is_none());
        ledger.error = failure.map(|failure| format!("plugin {}: {failure}", plugin.name()));
    }
}
