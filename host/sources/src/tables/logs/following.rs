//! Follows the log of every running container, within one bound on memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::attribute::ENDED_AT;
use gaugelet_model::snapshot::{Cell, Filter, Workload, unix_nanos};
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::buffer::Buffer;
use super::follower::{Follower, Log, LogState, Pool};
use crate::runtimes::docker::{Engine, Engines};

const MAX_TOTAL_BYTES: usize = 16 << 20;
const MAX_LOGS: usize = 20_000;
const MAX_FETCHES: usize = 4;
/// Each takes a socket. The other containers are polled.
const MAX_STREAMS: usize = 256;
/// How soon a new container is followed, whatever the interval of collections.
const SCAN_INTERVAL: Duration = Duration::from_millis(100);
/// Lines are kept for at least this long, and a new follower reaches back no further.
const LINE_LIFETIME: Duration = Duration::from_secs(300);
/// Longer than a follower reaches back, so that a container that starts again repeats no line.
const STOPPED_LIFETIME: Duration = Duration::from_secs(1200);
/// How long the endings of one read wait for their last lines. A fetch takes milliseconds.
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it ends all its tasks.
pub struct Following {
    shared: Arc<Shared>,
    _scanner: Task,
}

struct Shared {
    engines: Engines,
    runtime: Handle,
    pool: Arc<Pool>,
    began: Timestamp,
    /// By container id, so that a log goes on through a restart.
    logs: Mutex<HashMap<String, (Arc<Log>, Task)>>,
}

struct Task(AbortHandle);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Following {
    pub fn start(
        engines: Engines,
        filter: Option<Filter>,
        runtime: Handle,
        health: Health,
    ) -> Following {
        let (fetches, streams) = (Semaphore::new(MAX_FETCHES), Semaphore::new(MAX_STREAMS));
        let pool = Arc::new(Pool { fetches, streams, health });
        let began = Timestamp::now();
        let shared = Arc::new(Shared { engines, runtime, pool, began, logs: Mutex::default() });
        let scanner = shared.runtime.spawn(shared.clone().scan(filter)).abort_handle();
        Following { shared, _scanner: Task(scanner) }
    }

    /// A container's cells, or none if its log has not been read yet. From now on it is followed.
    pub fn cells(&self, container_id: &str) -> Vec<(&'static str, Cell)> {
        let Some(log) = self.shared.find(container_id) else { return Vec::new() };
        let state = log.state.lock();
        let is_known = state.fetched_at > 0 || state.buffer.has_gaps();
        if is_known { state.buffer.cells().into() } else { Vec::new() }
    }

    /// Waits for the last lines of containers that have ended. A log that they do not reach has a gap.
    pub fn read_to_end(&self, ended: &[Arc<Workload>]) {
        let (asked_at, deadline) = (unix_nanos(), Instant::now() + LAST_LINES_TIMEOUT);
        let unread: Vec<_> = ended.iter().filter_map(|one| self.unread_log(one)).collect();
        unread.iter().for_each(|log| log.wake.notify_one());
        for log in unread {
            let mut state = log.state.lock();
            log.fetched.wait_while_until(&mut state, |state| state.tried_at < asked_at, deadline);
            // The follower may not know yet that the run is over, since that takes an inspect.
            state.buffer.end_unfinished_lines();
            // A container that has started again goes on with the same log.
            let goes_on = log.engine.is_up() && log.engine.is_running(&log.container_id);
            if state.fetched_at < asked_at && !goes_on {
                state.buffer.add_gap();
            }
        }
    }

    /// An ended container's log, unless its follower has read it to the end already.
    fn unread_log(&self, ended: &Workload) -> Option<Arc<Log>> {
        let log = self.shared.find(ended.attribute("container.id")?)?;
        let ended_at = ended.attribute(ENDED_AT).and_then(|seconds| seconds.parse::<f64>().ok());
        let state = log.state.lock();
        let is_read = state.stopped_at.is_some()
            && ended_at.is_some_and(|seconds| seconds * 1e9 <= state.fetched_at as f64);
        (!is_read).then(|| log.clone())
    }

    /// Frees the lines of containers that have ended and not started again.
    pub fn release(&self, ended: &[Arc<Workload>]) {
        let ids = ended.iter().filter_map(|workload| workload.attribute("container.id"));
        for log in ids.filter_map(|id| self.shared.get(id)) {
            if !log.engine.is_running(&log.container_id) {
                log.state.lock().buffer.keep_last(0);
            }
        }
    }
}

/// A rule for a path cannot match yet, so what it includes waits for a collection.
fn admits(filter: &Filter, attributes: &[(String, String)]) -> bool {
    let kind = ("kind".to_owned(), "container".to_owned());
    filter.admits(&Workload { id: 0, attributes: [attributes, &[kind]].concat() })
}

impl Shared {
    fn get(&self, container_id: &str) -> Option<Arc<Log>> {
        self.logs.lock().get(container_id).map(|(log, _)| log.clone())
    }

    /// The log of any container that an engine has had, even one that no scan has found.
    fn find(&self, container_id: &str) -> Option<Arc<Log>> {
        self.get(container_id).or_else(|| {
            let engine = self.engines.iter().find(|engine| engine.has_had(container_id))?;
            self.follow(engine, container_id)
        })
    }

    fn follow(&self, engine: &Arc<Engine>, container_id: &str) -> Option<Arc<Log>> {
        let mut logs = self.logs.lock();
        if let Some((log, _)) = logs.get(container_id) {
            return Some(log.clone());
        }
        if logs.len() >= MAX_LOGS {
            return None;
        }
        // Only one log is made at a time, so no two have the same time.
        let buffer = Buffer::new(unix_nanos());
        let state = LogState { buffer, tried_at: 0, fetched_at: 0, stopped_at: None };
        let log = Arc::new(Log {
            engine: engine.clone(),
            container_id: container_id.to_owned(),
            state: Mutex::new(state),
            wake: Notify::new(),
            fetched: Condvar::new(),
        });
        let floor = (Timestamp::now() - LINE_LIFETIME).max(self.began);
        let follower = Follower::new(log.clone(), self.pool.clone(), floor);
        let task = Task(self.runtime.spawn(follower.run()).abort_handle());
        logs.insert(container_id.to_owned(), (log.clone(), task));
        Some(log)
    }

    async fn scan(self: Arc<Shared>, filter: Option<Filter>) {
        let mut aged_at = Instant::now();
        loop {
            for engine in self.engines.iter() {
                for (id, container) in engine.running() {
                    if let Some(log) = self.get(&id) {
                        if log.state.lock().stopped_at.take().is_some() {
                            log.wake.notify_one();
                        }
                    } else if filter
                        .as_ref()
                        .is_some_and(|filter| admits(filter, &container.attributes))
                    {
                        self.follow(engine, &id);
                    }
                }
            }
            if aged_at.elapsed() >= LINE_LIFETIME {
                aged_at = Instant::now();
                self.age();
            }
            self.trim();
            sleep(SCAN_INTERVAL).await;
        }
    }

    fn age(&self) {
        self.logs.lock().retain(|_, (log, _)| {
            let mut state = log.state.lock();
            state.buffer.age();
            state.stopped_at.is_none_or(|at| at.elapsed() < STOPPED_LIFETIME)
        });
    }

    /// Halves the largest buffers until all fit, so that a noisy container costs a quiet one nothing.
    fn trim(&self) {
        let logs = self.logs.lock();
        let bytes_of = |log: &Log| log.state.lock().buffer.bytes();
        let all = || logs.values().map(|(log, _)| log);
        while all().map(|log| bytes_of(log)).sum::<usize>() > MAX_TOTAL_BYTES {
            let share = all().map(|log| bytes_of(log)).max().unwrap_or(0) / 2;
            for log in all().filter(|log| bytes_of(log) > share) {
                let buffer = &mut log.state.lock().buffer;
                buffer.end_unfinished_lines();
                buffer.keep_last(share);
            }
        }
    }
}
