//! A plugin's saved state. It is kept in memory and, if there is a state directory, written to a file at a bounded rate.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use crate::limits::Limits;
use crate::rate::{Bucket, Rate};
use crate::state_file::StateFile;

/// What a synced write and a rename cost the disk, however small the state is.
const MIN_WRITE_COST: usize = 64 << 10;

/// The kind of call in which a plugin saved.
#[derive(Clone, Copy, PartialEq)]
pub enum SavedIn {
    Collection,
    /// The plugin's start, or a route, which any client can call at any rate.
    OtherCall,
}

pub struct StateDir {
    directory: Option<PathBuf>,
    /// The stores in use, by file name. A new version of a plugin shares the store of the version that it replaces.
    open: Mutex<HashMap<String, Weak<StateStore>>>,
}

/// The flags are outside the writer's lock, so that a scrape never waits for the disk.
#[derive(Default)]
pub struct StateStore {
    blob: Mutex<Option<Arc<[u8]>>>,
    writer: Option<Mutex<StateWriter>>,
    has_failed: AtomicBool,
    /// The blob waits for the rate to allow its write.
    is_deferred: AtomicBool,
}

struct StateWriter {
    file: StateFile,
    bucket: Bucket,
    has_warned_of_rate: bool,
}

impl StateDir {
    pub fn new(directory: Option<PathBuf>) -> StateDir {
        StateDir { directory, open: Mutex::default() }
    }

    /// The manifest's name is part of the file's, so that another plugin loaded under the same name gets its own state.
    pub fn open(&self, name: &str, manifest_name: &str) -> Arc<StateStore> {
        let file_name = if name == manifest_name {
            format!("{name}.state")
        } else {
            format!("{name}.{manifest_name}.state")
        };
        let mut open = self.open.lock();
        open.retain(|_, store| store.strong_count() > 0);
        if let Some(store) = open.get(&file_name).and_then(Weak::upgrade) {
            return store;
        }
        let store = Arc::new(match &self.directory {
            Some(directory) => StateStore::load(directory.join(&file_name)),
            None => StateStore::default(),
        });
        open.insert(file_name, Arc::downgrade(&store));
        store
    }
}

impl StateStore {
    fn load(path: PathBuf) -> StateStore {
        let mut file = StateFile::new(path);
        let blob = file.read().unwrap_or_else(|error| {
            tracing::warn!("saved state {}: {error:#}", file.path.display());
            None
        });
        let writer = StateWriter { file, bucket: Bucket::default(), has_warned_of_rate: false };
        StateStore {
            blob: Mutex::new(blob),
            writer: Some(Mutex::new(writer)),
            ..StateStore::default()
        }
    }

    pub fn get(&self) -> Option<Arc<[u8]>> {
        self.blob.lock().clone()
    }

    /// Whether the latest state is in its file. `None` if there is no state, or no state directory.
    pub fn is_stored(&self) -> Option<bool> {
        if self.writer.is_none() || self.get().is_none() {
            return None;
        }
        Some(!self.is_file_outdated())
    }

    fn is_file_outdated(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed) || self.is_deferred.load(Ordering::Relaxed)
    }

    /// Keeps the state, and writes it now if the plugin's rate allows that.
    pub fn put(&self, blob: Arc<[u8]>, saved_in: SavedIn, limits: &Limits) {
        let is_unchanged = self.blob.lock().replace(blob.clone()).is_some_and(|old| old == blob);
        let Some(writer) = &self.writer else { return };
        if is_unchanged && !self.is_file_outdated() {
            return;
        }
        let mut writer = writer.lock();
        // Collections are already paced, so small totals skip the rate and are on disk before any scrape shows them.
        if saved_in == SavedIn::Collection && blob.len() <= MIN_WRITE_COST {
            return self.write(&mut writer.file, &blob);
        }
        if writer.wait_for(&blob, limits).is_zero() {
            writer.bucket.add(write_cost(&blob));
            return self.write(&mut writer.file, &blob);
        }
        self.is_deferred.store(true, Ordering::Relaxed);
        if !writer.has_warned_of_rate {
            writer.has_warned_of_rate = true;
            tracing::warn!(
                "saves to {} are over the plugin's state_rate of {} bytes a second, so some are written late",
                writer.file.path.display(),
                limits.state_rate
            );
        }
    }

    /// How long it is until a deferred state may be [flushed](StateStore::flush), if there is one.
    pub fn due_in(&self, limits: &Limits) -> Option<Duration> {
        Some(self.deferred_writer()?.wait_for(&self.get()?, limits))
    }

    /// Writes a deferred state now.
    pub fn flush(&self) {
        if let Some(mut writer) = self.deferred_writer()
            && let Some(blob) = self.get()
        {
            writer.bucket.add(write_cost(&blob));
            self.write(&mut writer.file, &blob);
        }
    }

    fn deferred_writer(&self) -> Option<MutexGuard<'_, StateWriter>> {
        if !self.is_deferred.load(Ordering::Relaxed) {
            return None;
        }
        self.writer.as_ref().map(Mutex::lock)
    }

    fn write(&self, file: &mut StateFile, blob: &[u8]) {
        let written = file.write(blob);
        let had_failed = self.has_failed.swap(written.is_err(), Ordering::Relaxed);
        self.is_deferred.store(false, Ordering::Relaxed);
        if !had_failed && let Err(error) = written {
            tracing::warn!(
                "cannot save state in {}: {error:#}; it is kept in memory",
                file.path.display()
            );
        }
    }
}

impl StateWriter {
    fn wait_for(&mut self, blob: &[u8], limits: &Limits) -> Duration {
        let rate = Rate { bytes_per_second: limits.state_rate, burst: limits.state };
        self.bucket.wait_for(write_cost(blob), rate)
    }
}

fn write_cost(blob: &[u8]) -> usize {
    blob.len().max(MIN_WRITE_COST)
}
