//! Where a plugin's saved state is kept: in memory, and in a file if there is a state directory.
//!
//! The file is the line `gaugelet state 1`, the SHA-256 of the state, and the state.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::Limits;
use super::rate::{Bucket, Rate};
use gaugelet_model::snapshot::unix_nanos;

const HEADER: &[u8] = b"gaugelet state 1\n";
/// What a synced write and a rename cost the disk, however small the state is.
const MIN_WRITE_COST: usize = 64 << 10;

/// The kind of call in which a plugin saved.
#[derive(Clone, Copy, PartialEq)]
pub enum SavedIn {
    Collection,
    /// Its start, or a route, which any client can call at any rate.
    OtherCall,
}

pub struct StateDir {
    directory: Option<PathBuf>,
    /// A replacement shares the state store of the plugin that it replaces.
    open: Mutex<HashMap<String, Weak<StateStore>>>,
}

#[derive(Default)]
pub struct StateStore {
    blob: Mutex<Option<Arc<[u8]>>>,
    file: Option<Mutex<StateFile>>,
    has_failed: AtomicBool,
    /// The blob waits for the rate to allow its write.
    is_deferred: AtomicBool,
}

struct StateFile {
    path: PathBuf,
    /// So that two processes never take turns at overwriting each other's totals.
    lock: Option<File>,
    /// False if something is there that could be neither read nor set aside.
    may_overwrite: bool,
    written: Bucket,
    has_told_of_rate: bool,
}

impl StateDir {
    pub fn new(directory: Option<PathBuf>) -> StateDir {
        StateDir { directory, open: Mutex::default() }
    }

    /// Another plugin, loaded under the same name later, gets a state store of its own.
    pub fn open(&self, name: &str, manifest_name: &str) -> Arc<StateStore> {
        let file_name = if name == manifest_name {
            format!("{name}.state")
        } else {
            format!("{name}.{manifest_name}.state")
        };
        let mut open = self.open.lock();
        open.retain(|_, state_store| state_store.strong_count() > 0);
        let state_store = open.get(&file_name).and_then(Weak::upgrade).unwrap_or_else(|| {
            Arc::new(self.directory.as_ref().map_or_else(StateStore::default, |directory| {
                StateStore::at(directory.join(&file_name))
            }))
        });
        open.insert(file_name, Arc::downgrade(&state_store));
        state_store
    }
}

impl StateStore {
    fn at(path: PathBuf) -> StateStore {
        let blob = read(&path)
            .inspect_err(|error| tracing::warn!("saved state {}: {error:#}", path.display()));
        let file = StateFile {
            path,
            lock: None,
            may_overwrite: blob.is_ok(),
            written: Bucket::default(),
            has_told_of_rate: false,
        };
        StateStore {
            blob: Mutex::new(blob.unwrap_or_default()),
            file: Some(Mutex::new(file)),
            ..StateStore::default()
        }
    }

    pub fn get(&self) -> Option<Arc<[u8]>> {
        self.blob.lock().clone()
    }

    /// Whether the last state is in its file. `None` with no state, or no directory.
    pub fn is_stored(&self) -> Option<bool> {
        self.file.as_ref().and(self.get()).map(|_| !self.is_behind())
    }

    fn is_behind(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed) || self.is_deferred.load(Ordering::Relaxed)
    }

    /// Keeps the state, and writes it now if the plugin's rate allows that.
    pub fn put(&self, blob: Arc<[u8]>, saved_in: SavedIn, limits: &Limits) {
        let is_same = self.blob.lock().replace(blob.clone()).is_some_and(|old| old == blob);
        let Some(file) = self.file.as_ref().filter(|_| !is_same || self.is_behind()) else {
            return;
        };
        let mut file = file.lock();
        // Collections have a pace of their own, so small totals are on disk before any scrape shows them.
        let is_exempt = saved_in == SavedIn::Collection && blob.len() <= MIN_WRITE_COST;
        if is_exempt {
            return self.write(&mut file, &blob);
        }
        if file.wait_for(&blob, limits).is_zero() {
            file.written.add(blob.len().max(MIN_WRITE_COST));
            return self.write(&mut file, &blob);
        }
        self.is_deferred.store(true, Ordering::Relaxed);
        if !std::mem::replace(&mut file.has_told_of_rate, true) {
            tracing::warn!(
                "saves to {} are over the plugin's state_rate of {} bytes a second, so some are written late",
                file.path.display(),
                limits.state_rate
            );
        }
    }

    /// How long it is until a deferred state may be [flushed](StateStore::flush), if there is one.
    pub fn due_in(&self, limits: &Limits) -> Option<Duration> {
        let file = self.file.as_ref().filter(|_| self.is_deferred.load(Ordering::Relaxed))?;
        Some(file.lock().wait_for(&self.get()?, limits))
    }

    /// Writes a deferred state now.
    pub fn flush(&self) {
        let Some(file) = self.file.as_ref().filter(|_| self.is_deferred.load(Ordering::Relaxed))
        else {
            return;
        };
        let mut file = file.lock();
        if let Some(blob) = self.get() {
            file.written.add(blob.len().max(MIN_WRITE_COST));
            self.write(&mut file, &blob);
        }
    }

    fn write(&self, file: &mut StateFile, blob: &[u8]) {
        let written = file.write(blob);
        let had_failed = self.has_failed.swap(written.is_err(), Ordering::Relaxed);
        self.is_deferred.store(false, Ordering::Relaxed);
        if let (Err(error), false) = (written, had_failed) {
            tracing::warn!(
                "cannot save state in {}: {error:#}; it is kept in memory",
                file.path.display()
            );
        }
    }
}

fn read(path: &Path) -> Result<Option<Arc<[u8]>>> {
    let bytes = match fs::read(path) {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            return Ok(None);
        }
        other => other?,
    };
    let parts =
        bytes.strip_prefix(HEADER).and_then(|rest| rest.split_at_checked(Sha256::output_size()));
    if let Some((_, blob)) = parts.filter(|(checksum, blob)| **checksum == Sha256::digest(blob)[..])
    {
        return Ok(Some(blob.into()));
    }
    let aside = path.with_added_extension(format!("unreadable-{}", unix_nanos()));
    fs::rename(path, &aside).context("it is damaged, and cannot be set aside")?;
    tracing::warn!(
        "saved state {} is damaged or from a later Gaugelet; it is kept as {}, and the plugin starts without it",
        path.display(),
        aside.display()
    );
    Ok(None)
}

impl StateFile {
    fn wait_for(&mut self, blob: &[u8], limits: &Limits) -> Duration {
        let rate = Rate { bytes_per_second: limits.state_rate, burst: limits.state };
        self.written.wait_for(blob.len().max(MIN_WRITE_COST), rate)
    }

    fn write(&mut self, blob: &[u8]) -> Result<()> {
        ensure!(self.may_overwrite, "what is there could not be read");
        let create = |extension| {
            OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(self.path.with_extension(extension))
        };
        if self.lock.is_none() {
            DirBuilder::new().recursive(true).mode(0o700).create(self.path.with_file_name(""))?;
            let lock = create("lock")?;
            lock.try_lock().context("another Gaugelet saves there")?;
            self.lock = Some(lock);
        }
        let mut draft = create("new")?;
        draft.write_all(&[HEADER, &Sha256::digest(blob)].concat())?;
        draft.write_all(blob)?;
        draft.sync_data()?;
        Ok(fs::rename(self.path.with_extension("new"), &self.path)?)
    }
}
