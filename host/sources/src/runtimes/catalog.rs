//! The tasks that keep the descriptions of one runtime's containers up to date.
//!
//! Each container is inspected by a task of its own, so a call that fails or hangs delays no other container.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use gaugelet_model::health::Health;
use gaugelet_util::backoff::Backoff;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::timeout;

use super::container::ContainerInfo;
use super::descriptions::Descriptions;

pub const MAX_CONTAINERS: usize = 50_000;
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
    health: Health,
}

#[derive(Default)]
struct State {
    /// They are kept while the runtime is down.
    descriptions: Descriptions,
    /// By container id.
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
            health,
        }))
    }

    pub fn get(&self, id: &str) -> Option<Arc<ContainerInfo>> {
        self.0.state.lock().descriptions.get(id).cloned()
    }

    /// The best description there is, even of a container that has gone, and whether an inspection is under way.
    pub fn last_known(&self, id: &str) -> (Option<Arc<ContainerInfo>>, bool) {
        let state = self.0.state.lock();
        let task = state.tasks.get(id);
        let known = state.descriptions.last_known(id).cloned();
        (known.or_else(|| task?.brief.clone().map(Arc::new)), task.is_some())
    }

    pub fn is_inspecting(&self, id: &str) -> bool {
        self.0.state.lock().is_followed(id)
    }

    pub fn count(&self) -> usize {
        self.0.state.lock().descriptions.count()
    }

    /// The containers that `is_wanted` accepts, each with its id.
    pub fn select(
        &self,
        is_wanted: impl Fn(&ContainerInfo) -> bool,
    ) -> Vec<(String, Arc<ContainerInfo>)> {
        let state = self.0.state.lock();
        let wanted = state.descriptions.iter().filter(|(_, info)| is_wanted(info));
        wanted.map(|(id, info)| (id.clone(), info.clone())).collect()
    }

    pub fn has_sandboxes(&self) -> bool {
        self.0.state.lock().descriptions.iter().any(|(_, info)| info.sandbox_of.is_some())
    }

    /// Whether a container that is listed in `listed_state` needs an inspection that has not begun yet.
    pub fn is_outdated(&self, id: &str, listed_state: Option<&str>) -> bool {
        let state = self.0.state.lock();
        let known_state = state.descriptions.get(id).and_then(|known| known.state.as_deref());
        (known_state.is_none() || known_state != listed_state) && !state.is_followed(id)
    }

    /// Forgets the containers that are no longer listed.
    pub fn retain(&self, is_listed: impl Fn(&str) -> bool) {
        let mut state = self.0.state.lock();
        state.descriptions.retain(&is_listed);
        for (id, task) in &mut state.tasks {
            task.is_followed &= is_listed(id);
        }
    }

    /// Marks every container as stale, because the runtime is down.
    pub fn mark_stale(&self) {
        let mut state = self.0.state.lock();
        state.descriptions.mark_all_stale();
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
        let is_known = state.descriptions.get(id).is_some();
        if let Some(task) = state.tasks.get_mut(id) {
            task.is_followed = true;
            task.brief = brief.or(task.brief.take());
            task.changes.send_replace(());
        } else if is_known || state.descriptions.count() + state.tasks.len() < MAX_CONTAINERS {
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
            && state.descriptions.get(id).is_none_or(|known| known.is_brief)
        {
            state.descriptions.insert(id, brief, &self.0.health);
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
            state.descriptions.insert(id, info, &self.0.health);
        } else {
            let brief = state.tasks.get_mut(id).and_then(|task| task.brief.take());
            state.descriptions.remove(id, brief);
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
        if failing_since.elapsed() >= GRACE_PERIOD {
            state.descriptions.mark_stale(id);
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
}

/// Whether `id` is safe to use as a container's id, which goes into URLs and the log.
pub fn is_valid_id(id: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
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
