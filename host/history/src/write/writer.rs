//! The handle for writing, and its thread.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use gaugelet_database::FaultLog;
use gaugelet_model::metrics::Samples;
use gaugelet_model::snapshot::{Catalogue, Frame};
use gaugelet_util::backoff::Backoff;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::metrics::{self, Status};
use super::queue::{Job, Queue};
use super::retention::Retention;
use super::store::Store;
use crate::reports::Report;
use crate::schema::FILE_NAME;

const MAX_RETRY_WAIT: Duration = Duration::from_secs(8);

/// Only `flush` and `close` wait for the disk. A fault is logged once, and writing resumes by
/// itself when the fault is over.
#[derive(Clone)]
pub struct Writer(Arc<Handle>);

/// Ends the thread when the last `Writer` is dropped.
struct Handle(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    queue: Queue,
    status: Status,
    /// Reports a disk that hangs, which the thread cannot do.
    stalls: FaultLog,
    is_writing: bool,
    has_failed: bool,
    is_closing: bool,
    is_closed: bool,
}

impl Writer {
    pub fn open(state_dir: &Path, retention: Retention, catalogue: Catalogue) -> Writer {
        let subject = format!("history {}", state_dir.join(FILE_NAME).display());
        let state = State {
            queue: Queue::default(),
            status: Status::default(),
            stalls: FaultLog::new(subject, "collections are left out meanwhile"),
            is_writing: false,
            has_failed: false,
            is_closing: false,
            is_closed: false,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        // Without the id, a reboot still shows if the clock has fallen.
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let store = Store::new(state_dir, retention, catalogue, boot_id.trim().to_owned());
        let theirs = shared.clone();
        let spawned = thread::Builder::new().name("history".to_owned()).spawn(move || {
            theirs.work(store);
            theirs.update(|state| state.is_closed = true);
        });
        if let Err(error) = spawned {
            shared.update(|state| {
                state.stalls.fail(&format!("its thread cannot start: {error}"));
                state.is_closed = true;
            });
        }
        Writer(Arc::new(Handle(shared)))
    }

    /// Takes a frame with the daemon's own workload numbers.
    pub fn append(&self, frame: Frame) {
        self.shared().update(|state| {
            let dropped = state.queue.dropped_frames;
            state.queue.push_frame(frame);
            if state.queue.dropped_frames > dropped && !state.has_failed && !state.is_closing {
                state.stalls.fail("the disk does not keep up");
                state.status.is_up = Some(false);
            }
        });
    }

    pub fn add_reports(&self, reports: Vec<Report>) {
        self.shared().update(|state| state.queue.push_reports(reports));
    }

    /// Waits until all that is queued has been committed, and returns whether it has.
    pub fn flush(&self, timeout: Duration) -> bool {
        self.shared().wait_until(timeout, |state| state.queue.is_empty() && !state.is_writing)
    }

    /// Commits what is queued, and closes the file.
    pub fn close(&self, timeout: Duration) {
        self.shared().update(|state| state.is_closing = true);
        self.shared().wait_until(timeout, |state| state.is_closed);
    }

    pub fn metrics(&self) -> Vec<Samples> {
        let state = self.shared().state.lock();
        metrics::families(&state.status, &state.queue)
    }

    fn shared(&self) -> &Shared {
        &self.0.0
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.update(|state| state.is_closing = true);
    }
}

impl Shared {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    fn wait_until(&self, timeout: Duration, is_done: impl Fn(&State) -> bool) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !is_done(state), timeout);
        is_done(&state)
    }

    fn work(&self, mut store: Store) {
        let mut backoff = Backoff::up_to(MAX_RETRY_WAIT);
        let mut state = self.state.lock();
        loop {
            self.changed
                .wait_while(&mut state, |state| state.queue.is_empty() && !state.is_closing);
            let Some(job) = state.queue.pop() else { break };
            let was_closing = state.is_closing;
            state.is_writing = true;
            let (is_written, bytes, oldest_nanos) = MutexGuard::unlocked(&mut state, || {
                let is_written = match &job {
                    Job::Frame(waiting) => store.append(&waiting.frame, waiting.lacks_endings),
                    Job::Reports(reports) => store.add_reports(reports),
                };
                (is_written, store.bytes(), store.oldest())
            });
            (state.is_writing, state.has_failed) = (false, !is_written);
            state.status = Status { is_up: Some(is_written), bytes, oldest_nanos, ..state.status };
            self.changed.notify_all();
            if is_written {
                state.status.frames += u64::from(matches!(job, Job::Frame(_)));
                state.stalls.succeed();
                continue;
            }
            state.status.errors += 1;
            state.queue.retry(job);
            if was_closing {
                break;
            }
            let wait = backoff.fail(Instant::now());
            self.changed.wait_while_for(&mut state, |state| !state.is_closing, wait);
        }
        // Closing the file waits for the disk.
        drop(state);
        drop(store);
    }
}
