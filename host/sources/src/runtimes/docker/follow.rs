//! Keeping one engine's catalog up to date: list its containers, follow its events, and list again now and then.

use std::collections::HashSet;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::StreamExt;
use gaugelet_model::snapshot::unix_nanos;
use gaugelet_util::backoff::Backoff;
use serde_json::Value;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::client::{StatusError, TooLarge, is_not_found};
use super::engine::Engine;
use super::events::{self, Cursor, Event};
use super::inspect::{INSPECT_FIELDS, LIST_FIELDS, parse_inspect, parse_list_entry};
use crate::runtimes::catalog::{MAX_CONTAINERS, is_valid_id};
use crate::runtimes::container::ContainerInfo;
use crate::runtimes::json_filter::Fields;
use crate::runtimes::json_lexer::Malformed;

const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
/// The longest pause between event streams that keep being closed, or cannot be read.
const MAX_REOPEN_DELAY: Duration = Duration::from_secs(4);
/// A hung engine sends no events, and neither does a quiet one. Only a probe tells the two apart.
const PROBE_INTERVAL: Duration = Duration::from_secs(60);
/// A full listing is rare, because listing 300 containers costs the engine more than several collections cost us.
const PROBES_PER_RECONCILE: u32 = 10;

const VERSION_FIELDS: Fields = &["/Version", "/ApiVersion", "/Components"];

/// Follows the engine for ever, and tries again with back-off while it is down.
pub async fn run(engine: Arc<Engine>) {
    let mut backoff = Backoff::up_to(MAX_RETRY_DELAY);
    let mut cursor = Cursor::now();
    loop {
        let Err(error) = follow_until_down(&engine, &mut cursor).await;
        engine.mark_down(&error);
        sleep(backoff.fail(Instant::now())).await;
        cursor.note_outage();
    }
}

/// The end of an event stream is not an outage, because proxies close idle streams. The engine is down only if it
/// then fails to answer.
async fn follow_until_down(engine: &Arc<Engine>, cursor: &mut Cursor) -> Result<Infallible> {
    let mut reopen_backoff = Backoff::up_to(MAX_REOPEN_DELAY);
    loop {
        // The delay counts from the start of a stream, so a stream that lasted is opened again at once.
        reopen_backoff.fail(Instant::now());
        // The engine may have been upgraded since the last stream.
        let version = engine.client.get_object("/version", VERSION_FIELDS).await?;
        let is_podman = version["Components"].to_string().contains("Podman");
        let runtime = if is_podman { "podman" } else { "docker" };
        let session = Session { engine: engine.clone(), runtime };
        // An engine replays only its latest events, and none from before a restart.
        session.reconcile(Inspect::All).await?;
        engine.mark_up(&version);
        let delay = match session.follow_events(cursor).await? {
            StreamEnd::Closed => reopen_backoff.remaining(Instant::now()),
            StreamEnd::Unreadable(error) => {
                let url = &engine.client.url;
                engine.health.error(format_args!("cannot follow the events of {url}: {error}"));
                // Otherwise the engine would replay the same event.
                cursor.skip_to_now();
                MAX_REOPEN_DELAY
            }
        };
        sleep(delay).await;
    }
}

enum StreamEnd {
    Closed,
    Unreadable(anyhow::Error),
}

/// Which of the listed containers to inspect.
#[derive(Clone, Copy, PartialEq)]
enum Inspect {
    All,
    Outdated,
}

/// An engine, for the life of one event stream.
#[derive(Clone)]
struct Session {
    engine: Arc<Engine>,
    runtime: &'static str,
}

impl Session {
    async fn follow_events(&self, cursor: &mut Cursor) -> Result<StreamEnd> {
        let start = *cursor;
        let mut events = pin!(events::stream(&self.engine.client, start));
        let mut probe_timer = interval(PROBE_INTERVAL);
        probe_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        probe_timer.reset();
        let mut probes = 0_u32;
        loop {
            tokio::select! {
                _ = probe_timer.tick() => {
                    probes += 1;
                    if probes.is_multiple_of(PROBES_PER_RECONCILE) {
                        self.reconcile(Inspect::Outdated).await?;
                    } else {
                        self.probe().await?;
                    }
                }
                event = events.next() => match event {
                    Some(Ok(event)) => {
                        cursor.advance(&event);
                        self.handle_event(&event, start.has_seen(&event), cursor.unbroken_since);
                    }
                    Some(Err(error)) if is_unreadable(&error) => return Ok(StreamEnd::Unreadable(error)),
                    Some(Err(_)) | None => return Ok(StreamEnd::Closed),
                }
            }
        }
    }

    fn handle_event(&self, event: &Event, is_replayed: bool, unbroken_since: Duration) {
        let Some(id) = event.container_id() else { return };
        if event.is_oom() && !is_replayed {
            // A container that lived for a moment may never have been inspected.
            let brief = || Some(Arc::new(event.brief(self.runtime)?.bounded(&self.engine.health)));
            let info = self.engine.catalog.get(id).or_else(brief);
            self.engine.oom_kills.add_event(id, event.time(), info);
        }
        if event.is_change() {
            self.refresh(id, || event.brief(self.runtime));
        }
        if let Some(run_event) = event.run_event(self.engine.catalog.get(id).as_deref())
            && !is_replayed
        {
            let time = event.time().unwrap_or_else(|| Duration::from_nanos(unix_nanos()));
            self.engine.run_log.lock().add(id, run_event, time, unbroken_since);
        }
    }

    /// Asks for a short listing. Unlike a ping, that needs the engine's locks, so it shows a deadlock.
    async fn probe(&self) -> Result<()> {
        self.engine.client.get_list("/containers/json?limit=1", &[], drop).await
    }

    /// Lists the containers, to make up for missed events.
    async fn reconcile(&self, inspect: Inspect) -> Result<()> {
        let started = Instant::now();
        let catalog = &self.engine.catalog;
        let mut listed = HashSet::new();
        let handle_entry = |entry: Value| {
            let Some(id) = entry["Id"].as_str().filter(|id| is_valid_id(id)) else { return };
            if listed.len() >= MAX_CONTAINERS {
                self.engine.health.count_cut(1);
                return;
            }
            listed.insert(id.to_owned());
            if inspect == Inspect::All || catalog.is_outdated(id, entry["State"].as_str()) {
                self.refresh(id, || parse_list_entry(&entry, self.runtime));
            }
        };
        self.engine.client.get_list("/containers/json", LIST_FIELDS, handle_entry).await?;
        // A container that stopped while no events came is inspected once more, for its exit.
        for (id, _) in catalog.select(ContainerInfo::was_running) {
            if !listed.contains(&id) {
                self.refresh(&id, || None);
            }
        }
        catalog.retain(|id| listed.contains(id));
        self.engine.status.lock().list_duration = started.elapsed();
        Ok(())
    }

    fn refresh(&self, id: &str, brief: impl FnOnce() -> Option<ContainerInfo>) {
        let session = self.clone();
        let owned_id = id.to_owned();
        self.engine.catalog.refresh(id, brief, move || session.clone().inspect(owned_id.clone()));
    }

    async fn inspect(self, id: String) -> Result<Option<ContainerInfo>> {
        let path = format!("/containers/{id}/json");
        let reply = match self.engine.client.get_object(&path, INSPECT_FIELDS).await {
            Err(error) if is_not_found(&error) => return Ok(None),
            outcome => outcome?,
        };
        let info = parse_inspect(&reply, self.runtime).bounded(&self.engine.health);
        let known = self.engine.catalog.get(&id);
        // Podman sends no event for an OOM kill, so a kill shows only as a change in this flag.
        if self.runtime == "podman"
            && info.was_oom_killed
            && known.is_some_and(|known| !known.is_brief && !known.was_oom_killed)
        {
            self.engine.oom_kills.add(
                &id,
                info.exit.map(|exit| exit.at),
                Some(Arc::new(info.clone())),
            );
        }
        Ok(Some(info))
    }
}

fn is_unreadable(error: &anyhow::Error) -> bool {
    error.is::<StatusError>() || error.is::<Malformed>() || error.is::<TooLarge>()
}
