//! The client of Docker, and of Podman's Docker-compatible API.

mod address;
mod client;
mod engine;
mod events;
mod follow;
pub(crate) mod inspect;
mod log_frames;
mod log_tail;
mod log_window;
mod run_log;

use std::collections::BTreeSet;
use std::sync::Arc;

use gaugelet_model::health::{Health, SourceReport};
use gaugelet_model::snapshot::{Cell, MACHINE, Table};
use gaugelet_util::panics::essential;

pub use self::address::{default_urls, engine_url};
pub use self::client::{Client, StatusError, TooLarge, is_not_found};
pub use self::engine::Engine;
pub use self::log_window::{Entry, Window};
use super::oom_kills::OomKills;

/// All the engines that the daemon follows. They count as one source.
#[derive(Clone)]
pub struct Engines {
    engines: Vec<Arc<Engine>>,
    health: Health,
}

impl Engines {
    /// Starts a task that follows each of `urls`.
    pub(super) fn start(urls: &[String], oom_kills: &OomKills) -> Engines {
        let health = Health::new("docker");
        let mut engines = Vec::new();
        for url in urls {
            let engine = Arc::new(Engine::new(url, oom_kills.clone(), health.clone()));
            tokio::spawn(essential(follow::run(engine.clone())));
            engines.push(engine);
        }
        Engines { engines, health }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Engine>> {
        self.engines.iter()
    }

    /// The engine that has this container, unless that engine is down.
    pub fn engine_of(&self, container_id: &str) -> Option<Arc<Engine>> {
        let mut up = self.iter().filter(|engine| engine.is_up());
        up.find(|engine| engine.catalog.get(container_id).is_some()).cloned()
    }

    /// The table `docker:engines`.
    pub fn read(&self, columns: &BTreeSet<String>) -> Table {
        let mut table = Table::new(columns);
        for engine in &self.engines {
            let status = engine.status.lock();
            let text = |text: &Option<String>| text.clone().map_or(Cell::Absent, Cell::text);
            let cells = [
                ("up", Cell::Unsigned(status.is_up.into())),
                ("timed_out", Cell::Unsigned(status.timed_out.into())),
                ("version", text(&status.version)),
                ("api_version", text(&status.api_version)),
                ("error", text(&status.error)),
            ];
            table.push_named(MACHINE, &engine.client.url, cells);
        }
        table
    }

    /// `None` when Docker is switched off.
    pub fn report(&self) -> Option<SourceReport> {
        if self.engines.is_empty() {
            return None;
        }
        let mut report = SourceReport { up: true, ..self.health.report() };
        for engine in &self.engines {
            report.rows += engine.catalog.count();
            let status = engine.status.lock();
            report.up &= status.is_up;
            report.duration_seconds += status.list_duration.as_secs_f64();
        }
        Some(report)
    }
}
