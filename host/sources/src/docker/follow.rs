//! Keeping one engine's containers known: list once, follow events, reconcile now and then.

use std::collections::HashSet;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::StreamExt;
use hyper::StatusCode;
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::client::{Refused, TooLarge};
use super::events::{self, Event, Position};
use super::{Container, Engine};
use crate::ooms::Witness;
use crate::runtimes::{Fields, MAX_CONTAINERS, Malformed, TimedOut, is_id};
use gaugelet_util::backoff::Backoff;

const MAX_RETRY_WAIT: Duration = Duration::from_secs(10);
/// Between event streams that keep being cut, or cannot be read.
const MAX_REOPEN_WAIT: Duration = Duration::from_secs(4);
/// An engine that hangs sends no events, just as a quiet one.
const PROBE_INTERVAL: Duration = Duration::from_secs(60);
/// Listing 300 containers costs the engine more than several collections cost us.
const PROBES_TO_A_RECONCILE: u32 = 10;

const VERSION_FIELDS: Fields = &["/Version", "/ApiVersion", "/Components"];
const LIST_FIELDS: Fields = &["/Id", "/State", "/Names", "/Image", "/Labels"];

pub async fn keep_following(engine: Arc<Engine>) {
    let url = &engine.client.url;
    let mut backoff = Backoff::up_to(MAX_RETRY_WAIT);
    loop {
        let Err(error) = follow(&engine).await;
        let cause = error.root_cause().to_string();
        engine.health.count_error(format_args!("{url}: {cause}"));
        engine.catalog.mark_stale();
        let is_first_of_outage = {
            let mut status = engine.status.lock();
            status.is_up = false;
            status.timed_out = error.is::<TimedOut>();
            status.error.replace(cause.clone()).is_none()
        };
        if is_first_of_outage {
            tracing::warn!(
                "no Docker at {url} ({cause}); new containers have no names until it answers"
            );
        }
        engine.tried.send_replace(true);
        sleep(backoff.fail(Instant::now())).await;
    }
}

/// The end of an event stream is no outage, for proxies cut idle ones. The engine is down only if it then fails to answer.
async fn follow(engine: &Arc<Engine>) -> Result<Infallible> {
    let mut position = Position::now();
    let mut pace = Backoff::up_to(MAX_REOPEN_WAIT);
    loop {
        pace.fail(Instant::now());
        // Asked each time, since the engine may have been upgraded meanwhile.
        let version = engine.client.object("/version", VERSION_FIELDS).await?;
        let is_podman = version["Components"].to_string().contains("Podman");
        let session = Session {
            engine: engine.clone(),
            runtime: if is_podman { "podman" } else { "docker" },
        };
        // An engine replays only its latest events, and none from before a restart.
        session.reconcile(Inspect::All).await?;
        session.note_up(&version);
        let wait = match session.take_events(&mut position).await? {
            Ending::Cut => pace.remaining(Instant::now()),
            Ending::Unreadable(error) => {
                let url = &engine.client.url;
                engine.health.error(format_args!("cannot follow the events of {url}: {error}"));
                // Otherwise the same event would be replayed.
                position.skip_ahead();
                MAX_REOPEN_WAIT
            }
        };
        sleep(wait).await;
    }
}

enum Ending {
    Cut,
    Unreadable(anyhow::Error),
}

#[derive(Clone, Copy, PartialEq)]
enum Inspect {
    All,
    Outdated,
}

#[derive(Clone)]
struct Session {
    engine: Arc<Engine>,
    runtime: &'static str,
}

impl Session {
    fn note_up(&self, version: &Value) {
        let was_down = {
            let mut status = self.engine.status.lock();
            status.is_up = true;
            status.timed_out = false;
            status.version = version["Version"].as_str().map(str::to_owned);
            status.api_version = version["ApiVersion"].as_str().map(str::to_owned);
            status.error.take().is_some()
        };
        if was_down {
            tracing::info!("Docker answers at {}", self.engine.client.url);
        }
        self.engine.tried.send_replace(true);
    }

    async fn take_events(&self, position: &mut Position) -> Result<Ending> {
        let start = *position;
        let mut events = pin!(events::stream(&self.engine.client, start));
        let mut probing = interval(PROBE_INTERVAL);
        let mut probes = 0_u32;
        probing.set_missed_tick_behavior(MissedTickBehavior::Delay);
        probing.reset();
        loop {
            tokio::select! {
                _ = probing.tick() => {
                    probes += 1;
                    if probes.is_multiple_of(PROBES_TO_A_RECONCILE) {
                        self.reconcile(Inspect::Outdated).await?;
                    } else {
                        self.probe().await?;
                    }
                }
                event = events.next() => match event {
                    Some(Ok(event)) => {
                        position.advance(&event);
                        self.take(&event, start.is_past(&event));
                    }
                    Some(Err(error)) if is_unreadable(&error) => return Ok(Ending::Unreadable(error)),
                    Some(Err(_)) | None => return Ok(Ending::Cut),
                }
            }
        }
    }

    fn take(&self, event: &Event, is_repeated: bool) {
        let Some(id) = event.container_id() else { return };
        if event.is_oom() && !is_repeated {
            // One that lived for a moment may never have been inspected.
            let brief = || Some(Arc::new(event.brief(self.runtime)?.bounded(&self.engine.health)));
            let container = self.engine.catalog.get(id).or_else(brief);
            let attributes = container.as_ref().map_or(&[][..], |known| &known.attributes);
            self.engine.ooms.add_alarm(id, event.time(), attributes);
        }
        if event.is_change() {
            self.refresh(id, || event.brief(self.runtime));
        }
    }

    /// A short listing, which needs the engine's locks as a ping does not.
    async fn probe(&self) -> Result<()> {
        self.engine.client.list("/containers/json?limit=1", &[], drop).await
    }

    /// Catches up on missed events.
    async fn reconcile(&self, which: Inspect) -> Result<()> {
        let started = Instant::now();
        let catalog = &self.engine.catalog;
        let mut listed = HashSet::new();
        let take = |entry: Value| {
            let Some(id) = entry["Id"].as_str().filter(|id| is_id(id)) else { return };
            if listed.len() >= MAX_CONTAINERS {
                return self.engine.health.count_cut(1);
            }
            listed.insert(id.to_owned());
            if which == Inspect::All || catalog.is_outdated(id, entry["State"].as_str()) {
                self.refresh(id, || brief_of_entry(&entry, self.runtime));
            }
        };
        self.engine.client.list("/containers/json", LIST_FIELDS, take).await?;
        catalog.retain(|id| listed.contains(id));
        self.engine.status.lock().listing_took = started.elapsed();
        Ok(())
    }

    fn refresh(&self, id: &str, brief: impl FnOnce() -> Option<Container>) {
        let session = self.clone();
        let own_id = id.to_owned();
        self.engine.catalog.refresh(id, brief, move || session.clone().inspect(own_id.clone()));
    }

    async fn inspect(self, id: String) -> Result<Option<Container>> {
        let target = format!("/containers/{id}/json");
        let reply = match self.engine.client.object(&target, Container::FIELDS).await {
            Err(error) if is_not_found(&error) => return Ok(None),
            outcome => outcome?,
        };
        let container = Container::from_inspect(&reply, self.runtime).bounded(&self.engine.health);
        let known = self.engine.catalog.get(&id);
        // Podman has no event for it.
        if self.runtime == "podman"
            && container.was_oom_killed
            && known.is_some_and(|known| !known.is_brief && !known.was_oom_killed)
        {
            self.engine.ooms.add(&id, Witness::Runtime, 1, &container.attributes);
        }
        Ok(Some(container))
    }
}

fn brief_of_entry(entry: &Value, runtime: &str) -> Option<Container> {
    // The other names are those of links, such as `/app/db`.
    let mut names = entry["Names"].as_array()?.iter().filter_map(Value::as_str);
    let name = names.find(|name| !name.trim_start_matches('/').contains('/'))?;
    let reply = json!({
        "Name": name,
        "State": {"Status": entry["State"]},
        "Config": {"Image": entry["Image"], "Labels": entry["Labels"]},
    });
    Some(Container::from_inspect(&reply, runtime).into_brief())
}

fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|refused| refused.status == StatusCode::NOT_FOUND)
}

fn is_unreadable(error: &anyhow::Error) -> bool {
    error.is::<Refused>() || error.is::<Malformed>() || error.is::<TooLarge>()
}
