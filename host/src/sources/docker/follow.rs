//! Keeping one engine's containers known: list once, follow events, reconcile now and then.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::{EventsOptions, ListContainersOptions};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::{Container, Engine};
use crate::backoff::Backoff;
use crate::snapshot::unix_nanos;
use crate::sources::health::Health;
use crate::sources::ooms::Witness;

const CALL_DEADLINE: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// An engine that hangs sends no events, just as a quiet one.
const PROBE_EVERY: Duration = Duration::from_secs(60);
/// Listing 300 containers costs the engine more than several collections cost us.
const PROBES_TO_A_RECONCILE: u32 = 10;
const CALLS_AT_ONCE: usize = 8;

/// The events after which an inspect reply differs. `create` comes before the cgroup exists, so a
/// new container has its name from its first collection.
const CHANGES: [&str; 12] = [
    "create",
    "start",
    "restart",
    "die",
    "destroy",
    // Podman's words for those two.
    "died",
    "remove",
    "rename",
    "update",
    "pause",
    "unpause",
    "health_status",
];

#[derive(Debug, thiserror::Error)]
#[error("no answer in {CALL_DEADLINE:?}")]
struct TimedOut;

pub async fn keep_following(engine: Arc<Engine>, health: Health) {
    let mut backoff = Backoff::up_to(LONGEST_RETRY);
    loop {
        let Err(error) = follow(&engine, &health).await;
        let cause = error.root_cause().to_string();
        health.count_error(format_args!("{}: {cause}", engine.url));
        let first_of_outage = {
            let mut known = engine.known.lock();
            known.client = None;
            known.timed_out = error.is::<TimedOut>();
            known
                .containers
                .values_mut()
                .for_each(|container| Arc::make_mut(container).mark_stale());
            known.error.replace(cause.clone()).is_none()
        };
        if first_of_outage {
            tracing::warn!(
                "no Docker at {} ({cause}); new containers have no names until it answers",
                engine.url
            );
        }
        engine.tried.send_replace(true);
        sleep(backoff.fail(Instant::now())).await;
    }
}

async fn follow(engine: &Engine, health: &Health) -> Result<Infallible> {
    // Negotiated on every connection, since the engine may have been upgraded meanwhile.
    let docker = connect(&engine.url).await?;
    let version = leniently(within_deadline(docker.version()).await?)?;
    let is_podman = version["Components"].to_string().contains("Podman");
    let session =
        Session { docker, engine, health, runtime: if is_podman { "podman" } else { "docker" } };

    // The stream opens only when first polled, so it asks for what happened during the listing too.
    let mut events = session
        .docker
        .events(Some(EventsOptions {
            since: Some((unix_nanos() / 1_000_000_000).saturating_sub(1).to_string()),
            filters: Some(HashMap::from([("type".to_owned(), vec!["container".to_owned()])])),
            ..EventsOptions::default()
        }))
        .ready_chunks(256);
    session.reconcile().await?;
    {
        let mut known = engine.known.lock();
        known.client = Some(session.docker.clone());
        known.timed_out = false;
        known.version = version["Version"].as_str().map(str::to_owned);
        known.api_version = Some(session.docker.client_version().to_string());
        if known.error.take().is_some() {
            tracing::info!("Docker answers at {}", engine.url);
        }
    }
    engine.tried.send_replace(true);

    let mut probing = interval(PROBE_EVERY);
    let mut probes = 0;
    probing.set_missed_tick_behavior(MissedTickBehavior::Delay);
    probing.reset();
    loop {
        tokio::select! {
            _ = probing.tick() => {
                probes += 1;
                let is_due = probes % PROBES_TO_A_RECONCILE == 0 || engine.known.lock().has_missed_one;
                if is_due { session.reconcile().await? } else { session.probe().await? }
            }
            batch = events.next() => {
                let Some(batch) = batch else { bail!("it closed the connection") };
                let mut changed = BTreeSet::new();
                for event in batch {
                    let event = leniently(event)?;
                    session.note_oom(&event);
                    changed.extend(changed_container(&event));
                }
                session.inspect_all(changed).await;
            }
        }
    }
}

fn changed_container(event: &Value) -> Option<String> {
    // Some actions carry a detail, as in `health_status: healthy`.
    let action = event["Action"].as_str()?.split(':').next()?;
    CHANGES.contains(&action).then_some(event["Actor"]["ID"].as_str()?.to_owned())
}

struct Session<'a> {
    docker: Docker,
    engine: &'a Engine,
    health: &'a Health,
    runtime: &'static str,
}

impl Session<'_> {
    fn note_oom(&self, event: &Value) {
        if let Some(id) = event["Actor"]["ID"].as_str().filter(|_| event["Action"] == "oom") {
            // One that lived for a moment may never have been inspected.
            let told = &event["Actor"]["Attributes"];
            let brief = || {
                Arc::new(Container::from_inspect(
                    &json!({"Name": told["name"], "Config": {"Image": told["image"]}}),
                    self.runtime,
                ))
            };
            let container =
                self.engine.known.lock().containers.get(id).cloned().unwrap_or_else(brief);
            let at = event["timeNano"].as_u64().map(Duration::from_nanos);
            self.engine.ooms.add_alarm(id, at, &container.attributes);
        }
    }

    /// A short listing, which needs the engine's locks as a ping does not.
    async fn probe(&self) -> Result<()> {
        let options = ListContainersOptions { limit: Some(1), ..ListContainersOptions::default() };
        leniently(within_deadline(self.docker.list_containers(Some(options))).await?).map(drop)
    }

    /// Catches up on missed events.
    async fn reconcile(&self) -> Result<()> {
        let started = Instant::now();
        let listing = self.docker.list_containers(Some(ListContainersOptions::default()));
        let listing = leniently(within_deadline(listing).await?)?;
        let running = listing.as_array().context("its list of containers is not a list")?;
        let running: HashMap<&str, Option<&str>> = running
            .iter()
            .filter_map(|entry| Some((entry["Id"].as_str()?, entry["State"].as_str())))
            .collect();
        let outdated: HashSet<String> = {
            let containers = &mut self.engine.known.lock().containers;
            containers.retain(|id, _| running.contains_key(id.as_str()));
            let outdated = running.iter().filter(|(id, state)| {
                containers
                    .get(**id)
                    .is_none_or(|known| known.state.is_none() || known.state.as_deref() != **state)
            });
            outdated.map(|(id, _)| id.to_string()).collect()
        };
        self.engine.known.lock().has_missed_one = false;
        self.inspect_all(outdated).await;
        self.engine.known.lock().listing_took = started.elapsed();
        Ok(())
    }

    async fn inspect_all(&self, ids: impl IntoIterator<Item = String>) {
        let inspect = |id: String| async move {
            if let Err(error) = self.inspect(&id).await {
                self.engine.known.lock().has_missed_one = true;
                if let Some(known) = self.engine.known.lock().containers.get_mut(&id) {
                    Arc::make_mut(known).mark_stale();
                }
                self.health
                    .error(format_args!("cannot inspect container {id}: {}", error.root_cause()));
            }
        };
        stream::iter(ids).for_each_concurrent(CALLS_AT_ONCE, inspect).await;
    }

    async fn inspect(&self, id: &str) -> Result<()> {
        let reply = within_deadline(self.docker.inspect_container(id, None)).await?;
        let containers = &mut self.engine.known.lock().containers;
        if matches!(reply, Err(Error::DockerResponseServerError { status_code: 404, .. })) {
            containers.remove(id);
            return Ok(());
        }
        let container = Container::from_inspect(&leniently(reply)?, self.runtime);
        // Podman has no event for it.
        if self.runtime == "podman"
            && container.was_oom_killed
            && containers.get(id).is_some_and(|known| !known.was_oom_killed)
        {
            self.engine.ooms.add(id, Witness::Runtime, 1, &container.attributes);
        }
        if containers.get(id).is_none_or(|known| **known != container) {
            containers.insert(id.to_owned(), Arc::new(container));
        }
        Ok(())
    }
}

pub async fn connect(url: &str) -> Result<Docker> {
    Ok(within_deadline(Docker::connect_with_host(url)?.negotiate_version()).await??)
}

pub async fn within_deadline<T>(call: impl Future<Output = T>) -> Result<T> {
    timeout(CALL_DEADLINE, call).await.map_err(|_| TimedOut.into())
}

/// A reply as plain JSON, even where a field that we may not need does not fit bollard's types.
pub fn leniently(reply: Result<impl Serialize, Error>) -> Result<Value> {
    match reply {
        Ok(typed) => Ok(serde_json::to_value(typed)?),
        Err(Error::JsonDataError { contents, .. }) => Ok(serde_json::from_str(&contents)?),
        Err(error) => Err(error.into()),
    }
}
