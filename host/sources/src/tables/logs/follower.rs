//! The task that reads one container's log.
//!
//! An engine's stream of new entries can skip some at a rotation, and says nothing. So the stream
//! only tells when to fetch, and its entries are used only if the container has been removed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::unix_nanos;
use hyper::StatusCode;
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};

use super::buffer::{self, Buffer};
use super::position::Position;
use crate::runtimes::docker::{Engine, StatusError, Window};

/// How many entries a fetch asks for, until it reaches back to the one before.
const WINDOW_SIZES: [usize; 3] = [64, 1024, 16_384];
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// How long new entries gather before they are fetched.
const GATHER_TIME: Duration = Duration::from_secs(1);
/// A stream can also fall silent at a rotation.
const MAX_SILENCE: Duration = Duration::from_secs(30);
/// The time between fetches when there is no stream, or the engine is down.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const STREAMED_ENTRIES: usize = 2048;
const STREAMED_BYTES: usize = 128 << 10;

/// What all followers share.
pub struct Pool {
    pub fetches: Semaphore,
    pub streams: Semaphore,
    pub health: Health,
}

/// One container's log, as its follower and the source share it.
pub struct Log {
    pub engine: Arc<Engine>,
    pub container_id: String,
    pub state: Mutex<LogState>,
    /// Makes the follower fetch at once.
    pub wake: Notify,
    /// Tells that a fetch has ended.
    pub fetched: Condvar,
}

pub struct LogState {
    pub buffer: Buffer,
    /// When the last fetch began, in Unix nanoseconds.
    pub tried_at: u64,
    /// The same for the last one that succeeded, or 0.
    pub fetched_at: u64,
    /// Since when the follower has been waiting for the container to start again.
    pub stopped_at: Option<Instant>,
}

pub struct Follower {
    log: Arc<Log>,
    pool: Arc<Pool>,
    position: Position,
    is_first_fetch: bool,
    /// How many entries were new in the last fetch.
    last_count: usize,
    /// What the stream has sent since the last fetch.
    streamed: Window,
    is_removed: bool,
}

impl Follower {
    /// Reads the entries after `floor`.
    pub fn new(log: Arc<Log>, pool: Arc<Pool>, floor: Timestamp) -> Follower {
        Follower {
            log,
            pool,
            position: Position::at(floor),
            is_first_fetch: true,
            last_count: 0,
            streamed: Window::new(STREAMED_ENTRIES, STREAMED_BYTES),
            is_removed: false,
        }
    }

    pub async fn run(mut self) {
        let log = self.log.clone();
        let mut has_stream_ended = false;
        loop {
            let is_running = log.engine.is_running(&log.container_id);
            let pause = self.catch_up(has_stream_ended || !is_running).await;
            if pause.is_none() && (!is_running || self.is_removed) {
                log.state.lock().stopped_at.get_or_insert_with(Instant::now);
                log.wake.notified().await;
                has_stream_ended = false;
                continue;
            }
            log.state.lock().stopped_at = None;
            // A stream ends at once while the container is stopped, which must not make this spin.
            let pause = pause.or(has_stream_ended.then_some(GATHER_TIME / 4));
            has_stream_ended = tokio::select! {
                () = log.wake.notified() => false,
                has_ended = self.wait_for_entries(pause) => has_ended,
            };
        }
    }

    /// Fetches what is new. After a failure, returns how long to wait.
    async fn catch_up(&mut self, has_stopped: bool) -> Option<Duration> {
        let began = unix_nanos();
        let fetched = self.fetch().await;
        let log = self.log.clone();
        let mut state = log.state.lock();
        let mut pause = None;
        match fetched {
            Ok(window) => {
                self.pool.health.set_up(true);
                self.take(&window, &mut state.buffer);
            }
            Err(error) if is_removed(&error) => self.take_streamed(&mut state.buffer),
            Err(error) => {
                // An engine that answers is refusing this log, as for the log driver `none`.
                let is_refused = error.is::<StatusError>();
                pause = Some(if is_refused { MAX_SILENCE } else { POLL_INTERVAL });
                self.pool.health.set_up(is_refused);
                self.pool.health.error(format_args!("cannot follow a log: {}", error.root_cause()));
            }
        }
        if pause.is_none() && has_stopped {
            state.buffer.end_unfinished_lines();
        }
        state.tried_at = began;
        if pause.is_none() {
            state.fetched_at = began;
        }
        log.fetched.notify_all();
        pause
    }

    /// The smallest window that reaches back to the position, or else the largest.
    async fn fetch(&self) -> Result<Window> {
        let _permit = self.pool.fetches.acquire().await?;
        let [.., largest] = WINDOW_SIZES;
        for size in
            WINDOW_SIZES.into_iter().filter(|size| (self.last_count..largest).contains(size))
        {
            let window = self.fetch_last(size).await?;
            if window.is_whole() || self.position.find(&window).is_some() {
                return Ok(window);
            }
        }
        self.fetch_last(largest).await
    }

    async fn fetch_last(&self, size: usize) -> Result<Window> {
        let fetching = async {
            let mut window = Window::new(size, buffer::MAX_BYTES);
            let mut reply = self.log.engine.open_log(&self.log.container_id, size, false).await?;
            while reply.read_into(&mut window).await? {}
            Ok(window)
        };
        timeout(FETCH_TIMEOUT, fetching).await?
    }

    fn take(&mut self, window: &Window, buffer: &mut Buffer) {
        let first_new = self.position.first_new(window);
        // A log that was empty gives no overlap, but the stream may have seen what is now gone.
        let oldest = window.entries.front().map(|entry| entry.time);
        let is_rotated = first_new == 0
            && self.streamed.entries.front().is_some_and(|streamed| {
                self.position.is_before(streamed) && oldest.is_none_or(|time| streamed.time < time)
            });
        // Entries from before the following began are a gap too, since no plugin may have had them.
        let begins_late = std::mem::take(&mut self.is_first_fetch) && first_new > 0;
        if self.position.find(window).is_none() || is_rotated || begins_late {
            buffer.add_gap();
        }
        buffer.add(window.entries.range(first_new..));
        self.last_count = window.entries.len() - first_new;
        self.position.move_past(window);
        self.streamed = Window::new(STREAMED_ENTRIES, STREAMED_BYTES);
    }

    /// Takes the last entries of a removed container. Nothing can show that they are all.
    fn take_streamed(&mut self, buffer: &mut Buffer) {
        if std::mem::replace(&mut self.is_removed, true) {
            return;
        }
        let streamed = std::mem::replace(&mut self.streamed, Window::new(0, 0));
        buffer.add(streamed.entries.range(self.position.first_new(&streamed)..));
        buffer.add_gap();
    }

    /// Waits until a fetch is due. Returns true if that is because the container has stopped.
    async fn wait_for_entries(&mut self, pause: Option<Duration>) -> bool {
        if let Some(pause) = pause {
            sleep(pause).await;
            return false;
        }
        let pool = self.pool.clone();
        if let Ok(_permit) = pool.streams.try_acquire() {
            match timeout(MAX_SILENCE, self.stream()).await {
                Ok(Ok(has_ended)) => return has_ended,
                Err(_) => return false,
                // The next fetch reports the fault, if it lasts.
                Ok(Err(_)) => {}
            }
        }
        sleep(POLL_INTERVAL).await;
        false
    }

    /// Returns false a moment after the first new entry, and true if the stream ends before that.
    async fn stream(&mut self) -> Result<bool> {
        let Follower { log, position, streamed, .. } = self;
        let mut reply = log.engine.open_log(&log.container_id, WINDOW_SIZES[0], true).await?;
        *streamed = Window::new(STREAMED_ENTRIES, STREAMED_BYTES);
        while !streamed.entries.back().is_some_and(|entry| position.is_before(entry)) {
            if !reply.read_into(streamed).await? {
                return Ok(true);
            }
        }
        let gathering = async {
            while reply.read_into(streamed).await? {}
            Ok(true)
        };
        timeout(GATHER_TIME, gathering).await.unwrap_or(Ok(false))
    }
}

/// Docker answers with a conflict while it is removing the container.
fn is_removed(error: &anyhow::Error) -> bool {
    let status = error.downcast_ref::<StatusError>().map(|error| error.status);
    matches!(status, Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT))
}
