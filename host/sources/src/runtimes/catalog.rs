//! The descriptions of one runtime's containers, and the tasks that keep them up to date.
//!
//! Each container is inspected by a task of its own, so a call that fails or hangs delays no other container.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use gaugelet_model::health::Health;
use gaugelet_util::backoff::Backoff;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::timeout;

use super::attributes::{attribute_bytes, trim_groups};
use super::container::ContainerInfo;
use super::recent::Recent;

pub const MAX_CONTAINERS: usize = 50_000;
/// A description of up to this size is always kept whole.
const MAX_SMALL_BYTES: usize = 16 << 10;
/// The limit on all larger descriptions together.
const MAX_LARGE_TOTAL_BYTES: usize = 64 << 20;
/// Past that limit, a large description keeps this much each of its labels, environment, command and mounts.
const TRIMMED_GROUP_BYTES: usize = MAX_SMALL_BYTES / 4;
const MAX_ID_BYTES: usize = 128;
const MAX_CONCURRENT_CALLS: usize = 8;
/// A call that takes longer releases its permit and goes on, so hung calls cannot use up the permits.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(1);
/// After this long with no answer, a new container gets its brief description. After this long of failed calls,
/// a known container is marked stale.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Catalog(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    /// New containers have their own permits, so they never wait behind retries.
    permits_for_new: Semaphore,
    permits_for_known: Semaphore,
    task_ended: Notify,
    on_change: OnceLock<Arc<dyn Fn() + Send + Sync>>,
    health: Health,
}

/// Each map is keyed by container id.
#[derive(Default)]
struct State {
    /// The descriptions are kept while the runtime is down.
    containers: HashMap<String, Arc<ContainerInfo>>,
    /// The last descriptions of containers that have gone, whose endings may not have been handed on yet.
    departed: Recent<Arc<ContainerInfo>>,
    /// The size of each description that is over [`MAX_SMALL_BYTES`].
    large_sizes: HashMap<String, usize>,
    tasks: HashMap<String, InspectTask>,
}

struct InspectTask {
    /// Tells the task that the container has changed again.
    changes: watch::Sender<()>,
    /// The description to use if the inspection is slow or fails.
    brief: Option<ContainerInfo>,
    /// False once the container is no longer listed, or the runtime is down. A failed call is then not repeated.
    is_followed: bool,
}

impl Catalog {
    pub fn new(health: Health) -> Catalog {
        Catalog(Arc::new(Shared {
            state: Mutex::default(),
            permits_for_new: Semaphore::new(MAX_CONCURRENT_CALLS),
            permits_for_known: Semaphore::new(MAX_CONCURRENT_CALLS),
            task_ended: Notify::new(),
            on_change: OnceLock::new(),
            health,
        }))
    }

    pub fn get(&self, id: &str) -> Option<Arc<ContainerInfo>> {
        self.0.state.lock().containers.get(id).cloned()
    }

    /// The best description there is, even of a container that has gone, and whether an inspection is under way.
    pub fn last_known(&self, id: &str) -> (Option<Arc<ContainerInfo>>, bool) {
        let state = self.0.state.lock();
        let task = state.tasks.get(id);
        let known = state.containers.get(id).or(state.departed.get(id)).cloned();
        (known.or_else(|| task?.brief.clone().map(Arc::new)), task.is_some())
    }

    pub fn on_change(&self, wake: Arc<dyn Fn() + Send + Sync>) {
        self.0.on_change.get_or_init(|| wake);
    }

    /// Tells the listener that the runtime has said something. The caller must not hold the catalog's lock.
    pub fn announce_change(&self) {
        if let Some(wake) = self.0.on_change.get() {
            wake();
        }
    }

    pub fn count(&self) -> usize {
        self.0.state.lock().containers.len()
    }

    /// The containers that `is_wanted` accepts, each with its id.
    pub fn select(
        &self,
        is_wanted: impl Fn(&ContainerInfo) -> bool,
    ) -> Vec<(String, Arc<ContainerInfo>)> {
        let state = self.0.state.lock();
        let wanted = state.containers.iter().filter(|(_, info)| is_wanted(info));
        wanted.map(|(id, info)| (id.clone(), info.clone())).collect()
    }

    pub fn has_sandboxes(&self) -> bool {
        self.0.state.lock().containers.values().any(|info| info.sandbox_of.is_some())
    }

    /// Whether a container that is listed in `listed_state` needs an inspection that has not begun yet.
    pub fn is_outdated(&self, id: &str, listed_state: Option<&str>) -> bool {
        let state = self.0.state.lock();
        let known_state = state.containers.get(id).and_then(|known| known.state.as_deref());
        (known_state.is_none() || known_state != listed_state) && !state.is_followed(id)
    }

    /// Forgets the containers that are no longer listed.
    pub fn retain(&self, is_listed: impl Fn(&str) -> bool) {
        let mut state = self.0.state.lock();
        let unlisted: Vec<_> = state.containers.extract_if(|id, _| !is_listed(id)).collect();
        for (id, info) in unlisted {
            state.add_departed(&id, info);
        }
        for (id, task) in &mut state.tasks {
            task.is_followed &= is_listed(id);
        }
    }

    /// Marks every container as stale, because the runtime is down.
    pub fn mark_stale(&self) {
        let mut state = self.0.state.lock();
        state.containers.values_mut().for_each(mark_stale);
        for task in state.tasks.values_mut() {
            task.is_followed = false;
        }
    }

    /// Waits until no container is being inspected.
    pub async fn wait_until_idle(&self) {
        loop {
            let task_ended = self.0.task_ended.notified();
            if self.0.state.lock().tasks.is_empty() {
                return;
            }
            task_ended.await;
        }
    }

    /// Calls `inspect` in the background until it succeeds. `inspect` gives `None` if the container is gone.
    /// `brief` describes the container from a list or an event, for use in the meantime.
    pub fn refresh<F>(
        &self,
        id: &str,
        brief: impl FnOnce() -> Option<ContainerInfo>,
        inspect: impl Fn() -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<Option<ContainerInfo>>> + Send + 'static,
    {
        let brief = match self.get(id) {
            Some(known) if !known.is_brief => None,
            _ => brief().map(|brief| brief.bounded(&self.0.health)),
        };
        let state = &mut *self.0.state.lock();
        let is_known = state.containers.contains_key(id);
        if let Some(task) = state.tasks.get_mut(id) {
            task.is_followed = true;
            task.brief = brief.or(task.brief.take());
            task.changes.send_replace(());
        } else if is_known || state.containers.len() + state.tasks.len() < MAX_CONTAINERS {
            let (changes, receiver) = watch::channel(());
            state.tasks.insert(id.to_owned(), InspectTask { changes, brief, is_followed: true });
            tokio::spawn(self.clone().run_task(id.to_owned(), receiver, inspect));
        } else {
            self.0.health.count_cut(1);
        }
    }

    async fn run_task<F>(
        self,
        id: String,
        mut changes: watch::Receiver<()>,
        inspect: impl Fn() -> F,
    ) where
        F: Future<Output = Result<Option<ContainerInfo>>>,
    {
        let mut backoff = Backoff::up_to(MAX_RETRY_DELAY);
        let mut failing_since = None;
        loop {
            changes.mark_unchanged();
            let started = Instant::now();
            let is_new = failing_since.is_none() && self.get(&id).is_none();
            let permits = if is_new { &self.0.permits_for_new } else { &self.0.permits_for_known };
            let call = with_permit(permits, inspect());
            let is_done = match on_slow(call, GRACE_PERIOD, || self.use_brief(&id)).await {
                Ok(info) => {
                    failing_since = None;
                    self.record_success(&id, info, &changes)
                }
                Err(error) => {
                    self.use_brief(&id);
                    self.record_failure(&id, &error, *failing_since.get_or_insert(started))
                }
            };
            self.announce_change();
            if is_done {
                self.0.task_ended.notify_waiters();
                return;
            }
            if failing_since.is_some() {
                // A change to the container ends the back-off early.
                _ = timeout(backoff.fail(Instant::now()), changes.changed()).await;
            }
        }
    }

    fn use_brief(&self, id: &str) {
        let state = &mut *self.0.state.lock();
        if let Some(brief) = state.tasks.get_mut(id).and_then(|task| task.brief.take())
            && state.containers.get(id).is_none_or(|known| known.is_brief)
        {
            state.insert(id, brief, &self.0.health);
        }
    }

    /// Returns whether the task is done. It is not if the container changed during the call.
    fn record_success(
        &self,
        id: &str,
        info: Option<ContainerInfo>,
        changes: &watch::Receiver<()>,
    ) -> bool {
        let mut state = self.0.state.lock();
        if let Some(mut info) = info {
            if !state.is_followed(id) {
                info.mark_stale();
            }
            state.insert(id, info, &self.0.health);
        } else {
            state.remove(id);
        }
        let is_done = !changes.has_changed().unwrap_or(false);
        if is_done {
            state.tasks.remove(id);
        }
        is_done
    }

    /// Returns whether the task is done. It is if the container is no longer followed.
    fn record_failure(&self, id: &str, error: &anyhow::Error, failing_since: Instant) -> bool {
        let mut state = self.0.state.lock();
        if !state.is_followed(id) {
            state.tasks.remove(id);
            return true;
        }
        if failing_since.elapsed() >= GRACE_PERIOD
            && let Some(info) = state.containers.get_mut(id)
        {
            mark_stale(info);
        }
        drop(state);
        self.0.health.error(format_args!("cannot inspect container {id}: {}", error.root_cause()));
        false
    }
}

impl State {
    fn is_followed(&self, id: &str) -> bool {
        self.tasks.get(id).is_some_and(|task| task.is_followed)
    }

    /// A container that was removed before it could be inspected leaves its brief description.
    fn remove(&mut self, id: &str) {
        let brief = self.tasks.get_mut(id).and_then(|task| task.brief.take()).map(Arc::new);
        if let Some(info) = self.containers.remove(id).or(self.departed.remove(id)).or(brief) {
            self.add_departed(id, info);
        }
    }

    fn add_departed(&mut self, id: &str, info: Arc<ContainerInfo>) {
        let bytes = info.attributes.iter().map(attribute_bytes).sum();
        self.departed.insert(id, info, bytes);
    }

    fn insert(&mut self, id: &str, mut info: ContainerInfo, health: &Health) {
        let bytes: usize = info.attributes.iter().map(attribute_bytes).sum();
        self.large_sizes.remove(id);
        if bytes > MAX_SMALL_BYTES {
            self.large_sizes.retain(|other, _| self.containers.contains_key(other));
            if self.large_sizes.values().sum::<usize>() + bytes <= MAX_LARGE_TOTAL_BYTES {
                self.large_sizes.insert(id.to_owned(), bytes);
            } else {
                health.count_cut(trim_groups(&mut info.attributes, TRIMMED_GROUP_BYTES) as u64);
            }
        }
        // The inventory detects a change by comparing pointers, so an equal description keeps the old `Arc`.
        if self.containers.get(id).is_none_or(|known| **known != info) {
            self.containers.insert(id.to_owned(), Arc::new(info));
        }
    }
}

/// Whether `id` is safe to use as a container's id, which goes into URLs and the log.
pub fn is_valid_id(id: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

/// Copies a shared description only if it is not stale yet.
fn mark_stale(info: &mut Arc<ContainerInfo>) {
    if info.state.is_some() {
        Arc::make_mut(info).mark_stale();
    }
}

async fn with_permit<T>(permits: &Semaphore, call: impl Future<Output = T>) -> T {
    let permit = permits.acquire().await;
    on_slow(call, PERMIT_TIMEOUT, || drop(permit)).await
}

/// Awaits `call` to its end, and runs `action` meanwhile if the call takes longer than `limit`.
async fn on_slow<T>(call: impl Future<Output = T>, limit: Duration, action: impl FnOnce()) -> T {
    let mut call = pin!(call);
    if let Ok(outcome) = timeout(limit, &mut call).await {
        return outcome;
    }
    action();
    call.await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_descriptions_are_bounded_together_and_keep_their_short_labels() {
        let labels = (0..15).map(|key| (format!("label.{key}"), "x".repeat(4000)));
        let team = ("label.team".to_owned(), "shop".to_owned());
        let attributes = labels.chain([team.clone()]).collect();
        let container = ContainerInfo { attributes, ..ContainerInfo::default() };
        let mut state = State::default();
        let health = Health::new("docker");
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
