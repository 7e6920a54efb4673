//! One engine's client, containers and status.

use std::time::Duration;

use anyhow::Result;
use gaugelet_model::health::Health;
use parking_lot::Mutex;
use serde_json::Value;

use super::client::Client;
use super::log_tail;
use super::run_log::RunLog;
use crate::runtimes::call::{TimedOut, with_timeout};
use crate::runtimes::catalog::Catalog;
use crate::runtimes::first_attempt::FirstAttempt;
use crate::runtimes::oom_kills::OomKills;

pub struct Engine {
    pub(super) client: Client,
    pub(in crate::runtimes) catalog: Catalog,
    pub(in crate::runtimes) first_attempt: FirstAttempt,
    pub(in crate::runtimes) run_log: Mutex<RunLog>,
    pub(super) status: Mutex<EngineStatus>,
    pub(super) oom_kills: OomKills,
    pub(super) health: Health,
}

#[derive(Default)]
pub struct EngineStatus {
    pub is_up: bool,
    pub timed_out: bool,
    pub version: Option<String>,
    pub api_version: Option<String>,
    pub error: Option<String>,
    pub list_duration: Duration,
}

impl Engine {
    pub(super) fn new(url: &str, oom_kills: OomKills, health: Health) -> Engine {
        Engine {
            client: Client::new(url, health.clone()),
            catalog: Catalog::new(health.clone()),
            first_attempt: FirstAttempt::default(),
            run_log: Mutex::default(),
            status: Mutex::default(),
            oom_kills,
            health,
        }
    }

    /// Fetches the last lines of a container's log.
    pub async fn log_tail(&self, container_id: &str) -> Result<String> {
        with_timeout(log_tail::fetch(&self.client, container_id)).await
    }

    pub fn is_up(&self) -> bool {
        self.status.lock().is_up
    }

    /// `version` is the engine's reply to `/version`.
    pub(super) fn mark_up(&self, version: &Value) {
        let mut status = self.status.lock();
        status.is_up = true;
        status.timed_out = false;
        status.version = version["Version"].as_str().map(str::to_owned);
        status.api_version = version["ApiVersion"].as_str().map(str::to_owned);
        let was_down = status.error.take().is_some();
        drop(status);
        if was_down {
            tracing::info!("Docker answers at {}", self.client.url);
        }
        self.first_attempt.finish();
    }

    /// Counts every failure, and logs the first of an outage.
    pub(super) fn mark_down(&self, error: &anyhow::Error) {
        let url = &self.client.url;
        let cause = error.root_cause().to_string();
        self.health.count_error(format_args!("{url}: {cause}"));
        self.catalog.mark_stale();
        let mut status = self.status.lock();
        status.is_up = false;
        status.timed_out = error.is::<TimedOut>();
        let was_down = status.error.replace(cause.clone()).is_some();
        drop(status);
        if !was_down {
            tracing::warn!(
                "no Docker at {url} ({cause}); new containers have no names until it answers"
            );
        }
        self.first_attempt.finish();
    }
}
