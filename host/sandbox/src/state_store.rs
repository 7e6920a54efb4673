//! A plugin's saved state. It is kept in memory and, if there is a state directory, written to a file at a bounded rate.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::limits::Limits;
use crate::rate::{Bucket, Rate};
use crate::state_file::StateFile;
use crate::state_writer::StateWriter;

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

#[derive(Default)]
pub struct StateStore {
    blob: Mutex<Option<Arc<[u8]>>>,
    writer: Option<Arc<StateWriter>>,
    pace: Mutex<Pace>,
}

#[derive(Default)]
struct Pace {
    bucket: Bucket,
    /// The blob waits for the rate to allow its write.
    is_deferred: bool,
    has_warned: bool,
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
        let writer = Some(StateWriter::new(file));
        StateStore { blob: Mutex::new(blob), writer, pace: Mutex::default() }
    }

    pub fn get(&self) -> Option<Arc<[u8]>> {
        self.blob.lock().clone()
    }

    /// Whether the latest state is in its file. `None` if there is no state, or no state directory.
    pub fn is_stored(&self) -> Option<bool> {
        let writer = self.writer.as_ref().filter(|_| self.get().is_some())?;
        Some(!self.needs_write() && !writer.is_late())
    }

    fn needs_write(&self) -> bool {
        let is_deferred = self.pace.lock().is_deferred;
        is_deferred || self.writer.as_ref().is_some_and(|writer| writer.has_failed())
    }

    /// Keeps the state, and writes it now if the plugin's rate allows that.
    pub fn put(&self, blob: Arc<[u8]>, saved_in: SavedIn, limits: &Limits) {
        let is_unchanged = self.blob.lock().replace(blob.clone()).is_some_and(|old| old == blob);
        let Some(writer) = &self.writer else { return };
        if is_unchanged && !self.needs_write() {
            return;
        }
        // Collections are already paced, so small totals skip the rate and are on disk before any scrape shows them.
        if saved_in == SavedIn::Collection && blob.len() <= MIN_WRITE_COST {
            self.pace.lock().is_deferred = false;
            return writer.write(blob);
        }
        let mut pace = self.pace.lock();
        if pace.wait_for(&blob, limits).is_zero() {
            drop(pace);
            return self.write_at_rate(blob);
        }
        pace.is_deferred = true;
        if !std::mem::replace(&mut pace.has_warned, true) {
            tracing::warn!(
                "saves to {} are over the plugin's state_rate of {} bytes a second, so some are written late",
                writer.path.display(),
                limits.state_rate
            );
        }
    }

    /// How long it is until a deferred state may be [flushed](StateStore::flush), if there is one.
    pub fn due_in(&self, limits: &Limits) -> Option<Duration> {
        let blob = self.get()?;
        let mut pace = self.pace.lock();
        pace.is_deferred.then(|| pace.wait_for(&blob, limits))
    }

    /// Writes the state now, if the rate has held it back or its write has failed.
    pub fn flush(&self) {
        if let Some(blob) = self.get().filter(|_| self.needs_write()) {
            self.write_at_rate(blob);
        }
    }

    /// The flush for a plugin that has made its last call, which waits for a slow disk too.
    pub fn finish(&self) {
        self.flush();
        self.writer.iter().for_each(|writer| writer.finish());
    }

    fn write_at_rate(&self, blob: Arc<[u8]>) {
        let Some(writer) = &self.writer else { return };
        let mut pace = self.pace.lock();
        pace.bucket.add(write_cost(&blob));
        pace.is_deferred = false;
        drop(pace);
        writer.write(blob);
    }
}

impl Pace {
    fn wait_for(&mut self, blob: &[u8], limits: &Limits) -> Duration {
        let rate = Rate { bytes_per_second: limits.state_rate, burst: limits.state };
        self.bucket.wait_for(write_cost(blob), rate)
    }
}

fn write_cost(blob: &[u8]) -> usize {
    blob.len().max(MIN_WRITE_COST)
}
