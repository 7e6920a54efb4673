//! Writing a plugin's state file on another thread, so that a slow or hung disk costs no scrape.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::state_file::StateFile;

/// How long a plugin's series wait for its state. It is well within the default request deadline.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long one write may take when the plugin is removed or Gaugelet stops.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct StateWriter {
    pub path: PathBuf,
    /// Only the writing thread locks it.
    file: Mutex<StateFile>,
    progress: Mutex<Progress>,
    written: Condvar,
}

#[derive(Default)]
struct Progress {
    /// The state to write next. A later one takes its place.
    queued: Option<Arc<[u8]>>,
    /// When the write under way began. The thread exists for as long as this is set.
    writing_since: Option<Instant>,
    has_failed: bool,
    /// Nobody waits for the disk again until a write has taken less than [`WRITE_TIMEOUT`].
    is_slow: bool,
    has_warned_of_slowness: bool,
}

impl StateWriter {
    pub fn new(file: StateFile) -> Arc<StateWriter> {
        let (progress, written) = Default::default();
        Arc::new(StateWriter { path: file.path.clone(), file: Mutex::new(file), progress, written })
    }

    pub fn has_failed(&self) -> bool {
        self.progress.lock().has_failed
    }

    /// Whether a state is still being written that nobody waits for.
    pub fn is_late(&self) -> bool {
        let progress = self.progress.lock();
        progress.is_slow && progress.writing_since.is_some()
    }

    /// Returns when the state is in its file, unless the disk is slow.
    pub fn write(self: &Arc<Self>, blob: Arc<[u8]>) {
        let mut progress = self.progress.lock();
        progress.queued = Some(blob);
        if progress.writing_since.is_none() {
            let writer = self.clone();
            match thread::Builder::new().name("state-file".into()).spawn(move || writer.run()) {
                Ok(_) => progress.writing_since = Some(Instant::now()),
                Err(error) => self.record(&mut progress, Err(error.into())),
            }
        }
        if !progress.is_slow && !self.wait(&mut progress, WRITE_TIMEOUT) {
            progress.is_slow = true;
            if !std::mem::replace(&mut progress.has_warned_of_slowness, true) {
                tracing::warn!(
                    "saving state in {} takes over {WRITE_TIMEOUT:?}; the plugin goes on, and its state is written late",
                    self.path.display()
                );
            }
        }
    }

    /// Waits for a slow disk too, but not for one that hangs.
    pub fn finish(&self) {
        self.wait(&mut self.progress.lock(), LAST_WRITE_TIMEOUT);
    }

    /// Waits until all is written. Returns false once one write has taken `timeout`.
    fn wait(&self, progress: &mut MutexGuard<'_, Progress>, timeout: Duration) -> bool {
        while let Some(since) = progress.writing_since {
            if since.elapsed() >= timeout {
                return false;
            }
            self.written.wait_until(progress, since + timeout);
        }
        true
    }

    fn run(&self) {
        let mut progress = self.progress.lock();
        while let Some(blob) = progress.queued.take() {
            let began = *progress.writing_since.insert(Instant::now());
            let outcome = MutexGuard::unlocked(&mut progress, || self.file.lock().write(&blob));
            progress.is_slow = began.elapsed() >= WRITE_TIMEOUT;
            self.record(&mut progress, outcome);
        }
        progress.writing_since = None;
        self.written.notify_all();
    }

    fn record(&self, progress: &mut Progress, outcome: Result<()>) {
        let had_failed = std::mem::replace(&mut progress.has_failed, outcome.is_err());
        if !had_failed && let Err(error) = outcome {
            let path = self.path.display();
            tracing::warn!("cannot save state in {path}: {error:#}; it is kept in memory");
        }
    }
}
