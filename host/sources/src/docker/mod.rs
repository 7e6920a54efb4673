//! Names from Docker engines. Each is followed in the background, so no collection waits on one.

mod address;
mod client;
mod container;
mod events;
mod follow;
mod log_tail;
mod logs;
mod placement;
mod typed;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::address::{default_urls, engine_url};
use self::client::Client;
pub use self::container::{Container, is_inherited};
pub use self::logs::Logs;
pub use self::placement::Placement;
pub use self::typed::{connect, leniently};
use super::ooms::Ledger;
use super::runtimes::Catalog;
pub use super::runtimes::within_deadline;
use gaugelet_model::health::{Health, SourceReport};
use gaugelet_model::snapshot::{Cell, MACHINE, Table};

/// How long start-up waits for names, so that the first scrape has them.
pub const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(3);

struct Engine {
    client: Client,
    catalog: Catalog,
    status: Mutex<Status>,
    ooms: Ledger,
    health: Health,
    /// Becomes true when the first attempt to list the containers ends, however it ends.
    tried: watch::Sender<bool>,
}

#[derive(Default)]
struct Status {
    is_up: bool,
    timed_out: bool,
    version: Option<String>,
    api_version: Option<String>,
    error: Option<String>,
    listing_took: Duration,
}

#[derive(Clone)]
pub struct Engines {
    engines: Vec<Arc<Engine>>,
    health: Health,
}

impl Engines {
    /// Starts to follow each of `urls`, and waits briefly for their first answers.
    pub async fn follow(urls: &[String], ooms: Ledger) -> Engines {
        let health = Health::new("docker");
        let engines = urls.iter().map(|url| {
            let engine = Arc::new(Engine {
                client: Client::new(url.clone(), health.clone()),
                catalog: Catalog::new(health.clone()),
                status: Mutex::default(),
                ooms: ooms.clone(),
                health: health.clone(),
                tried: watch::Sender::new(false),
            });
            tokio::spawn(gaugelet_util::panics::essential(follow::keep_following(engine.clone())));
            engine
        });
        let engines: Vec<_> = engines.collect();
        let answers = join_all(engines.iter().map(|engine| async {
            drop(engine.tried.subscribe().wait_for(|tried| *tried).await);
            engine.catalog.settled().await;
        }));
        if tokio::time::timeout(FIRST_ANSWER_WAIT, answers).await.is_err() {
            tracing::debug!("Docker is slow to answer; containers get their names when it does");
        }
        Engines { engines, health }
    }

    pub fn catalogs(&self) -> impl Iterator<Item = &Catalog> {
        self.engines.iter().map(|engine| &engine.catalog)
    }

    /// The one that has this container, unless it is down.
    fn engine_of(&self, container_id: &str) -> Option<Arc<Engine>> {
        let mut answering = self.engines.iter().filter(|engine| engine.status.lock().is_up);
        answering.find(|engine| engine.catalog.get(container_id).is_some()).cloned()
    }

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
        let mut report = SourceReport { up: true, ..self.health.report() };
        for engine in &self.engines {
            report.rows += engine.catalog.count();
            let status = engine.status.lock();
            report.up &= status.is_up;
            report.duration_seconds += status.listing_took.as_secs_f64();
        }
        (!self.engines.is_empty()).then_some(report)
    }
}
