//! What the routes share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use gaugelet_model::metrics::Samples;
use gaugelet_model::report::Reporter;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use super::connections::Connections;
use super::reports::Reports;
use super::scrape::RecentBodies;
use crate::push::Pusher;
use crate::usage::Usage;

pub struct Server {
    pub(super) reporter: Arc<dyn Reporter>,
    pub usage: Usage,
    pub pusher: Option<Arc<Pusher>>,
    pub(super) reports: Reports,
    pub(super) connections: Arc<Connections>,
    /// Text and JSON have a cache each, so that no scrape waits while JSON is encoded.
    pub(super) recent_text: RecentBodies,
    pub(super) recent_json: RecentBodies,
    has_started: AtomicBool,
    rendering: Mutex<()>,
    rendering_usage: Mutex<()>,
}

impl Server {
    pub fn new(
        reporter: Arc<dyn Reporter>,
        usage: Usage,
        pusher: Option<Arc<Pusher>>,
        reports: Reports,
    ) -> Arc<Server> {
        Arc::new(Server {
            reporter,
            usage,
            pusher,
            reports,
            connections: Arc::default(),
            recent_text: RecentBodies::default(),
            recent_json: RecentBodies::default(),
            has_started: AtomicBool::new(false),
            rendering: Mutex::default(),
            rendering_usage: Mutex::default(),
        })
    }

    /// Returns a function that gives the host's own metrics about this server's connections.
    pub fn connection_metrics(&self) -> impl Fn() -> Vec<Samples> + use<> {
        let connections = self.connections.clone();
        move || vec![connections.own_metrics()]
    }

    /// Says that start-up has stopped waiting for the first collection.
    pub fn set_ready(&self) {
        self.has_started.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_ready(&self) -> bool {
        self.has_started.load(Ordering::Relaxed) && self.reporter.status().collections > 0
    }

    /// Runs work that grows with the number of workloads. Such work runs one at a time and off the
    /// runtime's threads, so that no number of requests for it delays a scrape.
    pub(super) async fn render<T>(&self, work: impl Future<Output = T>) -> T {
        let _turn = self.rendering.lock().await;
        block_in_place(|| Handle::current().block_on(work))
    }

    /// Like `render`, for work that needs the figures of `usage`. That can wait long for the
    /// history, so it takes turns only with its own kind.
    pub(super) async fn render_usage<T>(&self, work: impl FnOnce() -> T) -> T {
        self.usage.wait_for_figures().await;
        let _turn = self.rendering_usage.lock().await;
        block_in_place(work)
    }
}
