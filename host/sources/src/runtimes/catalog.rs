//! What one runtime has said of its containers.
//!
//! Each container is inspected by a task of its own, so one whose call fails or hangs holds up no other.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::timeout;

use crate::docker::Container;
use crate::inventory::{attribute_bytes, trim_groups};
use gaugelet_model::health::Health;
use gaugelet_util::backoff::Backoff;

pub const MAX_CONTAINERS: usize = 50_000;
/// A description of up to this size is always kept whole.
const SMALL_BYTES: usize = 16 << 10;
/// Of all the larger ones together. The next keeps only a quarter of [`SMALL_BYTES`] of its labels,
/// and as much of each other group.
const MAX_LARGE_BYTES: usize = 64 << 20;
const MAX_ID_BYTES: usize = 128;
const CALLS_AT_ONCE: usize = 8;
/// A call that takes longer goes on, and no longer counts among those at once.
const TURN: Duration = Duration::from_secs(1);
/// With no answer in this time, a new container makes do with its brief description. One whose calls have
/// failed for this long is stale.
const GRACE: Duration = Duration::from_secs(2);
const MAX_RETRY_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Catalog(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    /// New containers have turns of their own, so they never wait behind retries.
    turns_of_new: Semaphore,
    turns_of_known: Semaphore,
    settled: Notify,
    health: Health,
}

#[derive(Default)]
struct State {
    /// Kept while the runtime is down.
    containers: HashMap<String, Arc<Container>>,
    /// The size of each that is over [`SMALL_BYTES`].
    large: HashMap<String, usize>,
    pending: HashMap<String, Pending>,
}

struct Pending {
    /// Tells the task that the container has changed again.
    changes: watch::Sender<()>,
    brief: Option<Container>,
    /// False once it is no longer listed, or the runtime is down. Its call is then not repeated.
    is_followed: bool,
}

impl Catalog {
    pub fn new(health: Health) -> Catalog {
        Catalog(Arc::new(Shared {
            state: Mutex::default(),
            turns_of_new: Semaphore::new(CALLS_AT_ONCE),
            turns_of_known: Semaphore::new(CALLS_AT_ONCE),
            settled: Notify::new(),
            health,
        }))
    }

    pub fn get(&self, id: &str) -> Option<Arc<Container>> {
        self.0.state.lock().containers.get(id).cloned()
    }

    pub fn count(&self) -> usize {
        self.0.state.lock().containers.len()
    }

    /// Each with its id.
    pub fn sandboxes(&self) -> Vec<(String, Arc<Container>)> {
        let state = self.0.state.lock();
        let sandboxes = state.containers.iter().filter(|(_, one)| one.sandbox_of.is_some());
        sandboxes.map(|(id, one)| (id.clone(), one.clone())).collect()
    }

    pub fn has_sandboxes(&self) -> bool {
        self.0.state.lock().containers.values().any(|one| one.sandbox_of.is_some())
    }

    /// Whether a container that is listed in `listed_state` needs a call that is not yet under way.
    pub fn is_outdated(&self, id: &str, listed_state: Option<&str>) -> bool {
        let state = self.0.state.lock();
        let known_state = state.containers.get(id).and_then(|known| known.state.as_deref());
        (known_state.is_none() || known_state != listed_state)
            && state.pending.get(id).is_none_or(|pending| !pending.is_followed)
    }

    /// Forgets those that are no longer listed.
    pub fn retain(&self, is_listed: impl Fn(&str) -> bool) {
        let mut state = self.0.state.lock();
        state.containers.retain(|id, _| is_listed(id));
        state.pending.iter_mut().for_each(|(id, pending)| pending.is_followed &= is_listed(id));
    }

    /// The runtime is down.
    pub fn mark_stale(&self) {
        let mut state = self.0.state.lock();
        state.containers.values_mut().for_each(mark_stale);
        state.pending.values_mut().for_each(|pending| pending.is_followed = false);
    }

    /// Waits until no container is being inspected.
    pub async fn settled(&self) {
        loop {
            let notified = self.0.settled.notified();
            if self.0.state.lock().pending.is_empty() {
                return;
            }
            notified.await;
        }
    }

    /// Calls `inspect` until it answers, with `None` if the container is gone. `brief` stands in meanwhile.
    pub fn refresh<F>(
        &self,
        id: &str,
        brief: impl FnOnce() -> Option<Container>,
        inspect: impl Fn() -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<Option<Container>>> + Send + 'static,
    {
        let brief = self.get(id).is_none_or(|known| known.is_brief).then(brief).flatten();
        let brief = brief.map(|brief| brief.bounded(&self.0.health));
        let state = &mut *self.0.state.lock();
        let is_known = state.containers.contains_key(id);
        if let Some(pending) = state.pending.get_mut(id) {
            pending.is_followed = true;
            pending.brief = brief.or(pending.brief.take());
            pending.changes.send_replace(());
        } else if is_known || state.containers.len() + state.pending.len() < MAX_CONTAINERS {
            let (changes, receiver) = watch::channel(());
            state.pending.insert(id.to_owned(), Pending { changes, brief, is_followed: true });
            tokio::spawn(self.clone().keep_asking(id.to_owned(), receiver, inspect));
        } else {
            self.0.health.count_cut(1);
        }
    }

    async fn keep_asking<F>(
        self,
        id: String,
        mut changes: watch::Receiver<()>,
        inspect: impl Fn() -> F,
    ) where
        F: Future<Output = Result<Option<Container>>>,
    {
        let mut backoff = Backoff::up_to(MAX_RETRY_WAIT);
        let mut failing_since = None;
        loop {
            changes.mark_unchanged();
            let started = Instant::now();
            let is_new = failing_since.is_none() && self.get(&id).is_none();
            let turns = if is_new { &self.0.turns_of_new } else { &self.0.turns_of_known };
            let call = in_turn(turns, inspect());
            let outcome = noting_delay(call, GRACE, || self.use_brief(&id)).await;
            let is_done = match outcome {
                Ok(described) => {
                    failing_since = None;
                    self.keep(&id, described, &changes)
                }
                Err(error) => {
                    self.use_brief(&id);
                    self.note_failure(&id, &error, *failing_since.get_or_insert(started))
                }
            };
            if is_done {
                self.0.settled.notify_waiters();
                return;
            }
            if failing_since.is_some() {
                drop(timeout(backoff.fail(Instant::now()), changes.changed()).await);
            }
        }
    }

    fn use_brief(&self, id: &str) {
        let state = &mut *self.0.state.lock();
        if let Some(brief) = state.pending.get_mut(id).and_then(|pending| pending.brief.take())
            && state.containers.get(id).is_none_or(|known| known.is_brief)
        {
            state.insert(id, brief, &self.0.health);
        }
    }

    /// Returns whether the task is done.
    fn keep(&self, id: &str, described: Option<Container>, changes: &watch::Receiver<()>) -> bool {
        let mut state = self.0.state.lock();
        match described {
            Some(mut container) => {
                if !state.is_followed(id) {
                    container.mark_stale();
                }
                state.insert(id, container, &self.0.health);
            }
            None => drop(state.containers.remove(id)),
        }
        let is_done = !changes.has_changed().unwrap_or(false);
        if is_done {
            state.pending.remove(id);
        }
        is_done
    }

    /// Returns whether the task is done.
    fn note_failure(&self, id: &str, error: &anyhow::Error, failing_since: Instant) -> bool {
        let mut state = self.0.state.lock();
        if !state.is_followed(id) {
            state.pending.remove(id);
            return true;
        }
        if failing_since.elapsed() >= GRACE {
            state.containers.get_mut(id).into_iter().for_each(mark_stale);
        }
        drop(state);
        self.0.health.error(format_args!("cannot inspect container {id}: {}", error.root_cause()));
        false
    }
}

impl State {
    fn is_followed(&self, id: &str) -> bool {
        self.pending.get(id).is_some_and(|pending| pending.is_followed)
    }

    /// The inventory takes a new `Arc` for news, so an equal description keeps the old one.
    fn insert(&mut self, id: &str, mut container: Container, health: &Health) {
        let bytes: usize = container.attributes.iter().map(attribute_bytes).sum();
        self.large.remove(id);
        if bytes > SMALL_BYTES {
            self.large.retain(|other, _| self.containers.contains_key(other));
            if self.large.values().sum::<usize>() + bytes <= MAX_LARGE_BYTES {
                self.large.insert(id.to_owned(), bytes);
            } else {
                health.count_cut(trim_groups(&mut container.attributes, SMALL_BYTES / 4) as u64);
            }
        }
        if self.containers.get(id).is_none_or(|known| **known != container) {
            self.containers.insert(id.to_owned(), Arc::new(container));
        }
    }
}

/// Whether this could be a container's id. It is put in URLs and in the log.
pub fn is_id(text: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

fn mark_stale(container: &mut Arc<Container>) {
    if container.state.is_some() {
        Arc::make_mut(container).mark_stale();
    }
}

async fn in_turn<T>(turns: &Semaphore, call: impl Future<Output = T>) -> T {
    let turn = turns.acquire().await;
    noting_delay(call, TURN, || drop(turn)).await
}

/// Awaits `call`, and runs `on_delay` meanwhile if it takes over `limit`.
async fn noting_delay<T>(
    call: impl Future<Output = T>,
    limit: Duration,
    on_delay: impl FnOnce(),
) -> T {
    let mut call = pin!(call);
    if let Ok(outcome) = timeout(limit, &mut call).await {
        return outcome;
    }
    on_delay();
    call.await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_descriptions_are_bounded_together_and_keep_their_short_labels() {
        let labels = (0..15).map(|key| (format!("label.{key}"), "x".repeat(4000)));
        let team = ("label.team".to_owned(), "shop".to_owned());
        let container = Container {
            attributes: labels.chain([team.clone()]).collect(),
            ..Container::from_inspect(&serde_json::json!({}), "docker")
        };
        let (mut state, health) = (State::default(), Health::new("docker"));
        for id in 0..2000 {
            state.insert(&id.to_string(), container.clone(), &health);
        }
        let attributes = state.containers.values().flat_map(|kept| &kept.attributes);
        assert!(attributes.map(attribute_bytes).sum::<usize>() < 70 << 20);
        assert!(state.containers.values().all(|kept| kept.attributes.contains(&team)));

        state.containers.remove("0");
        state.insert("next", container.clone(), &health);
        assert_eq!(*state.containers["next"], container);
    }
}
