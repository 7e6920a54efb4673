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

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::snapshot::unix_nanos;

const HEADER: &[u8] = b"gaugelet state 1\n";

pub struct Shelves {
    directory: Option<PathBuf>,
    /// A replacement shares the shelf of the plugin that it replaces.
    open: Mutex<HashMap<String, Weak<Shelf>>>,
}

#[derive(Default)]
pub struct Shelf {
    blob: Mutex<Option<Arc<[u8]>>>,
    file: Option<Mutex<StateFile>>,
    has_failed: AtomicBool,
}

struct StateFile {
    path: PathBuf,
    /// So that two processes never take turns at overwriting each other's totals.
    lock: Option<File>,
    /// False if something is there that could be neither read nor set aside.
    may_overwrite: bool,
}

impl Shelves {
    pub fn new(directory: Option<PathBuf>) -> Shelves {
        Shelves { directory, open: Mutex::default() }
    }

    /// Another plugin, loaded under the same name later, gets a shelf of its own.
    pub fn open(&self, name: &str, manifest_name: &str) -> Arc<Shelf> {
        let file_name = if name == manifest_name {
            format!("{name}.state")
        } else {
            format!("{name}.{manifest_name}.state")
        };
        let mut open = self.open.lock();
        open.retain(|_, shelf| shelf.strong_count() > 0);
        let shelf = open.get(&file_name).and_then(Weak::upgrade).unwrap_or_else(|| {
            Arc::new(
                self.directory
                    .as_ref()
                    .map_or_else(Shelf::default, |directory| Shelf::at(directory.join(&file_name))),
            )
        });
        open.insert(file_name, Arc::downgrade(&shelf));
        shelf
    }
}

impl Shelf {
    fn at(path: PathBuf) -> Shelf {
        let blob = read(&path)
            .inspect_err(|error| tracing::warn!("saved state {}: {error:#}", path.display()));
        let file = StateFile { path, lock: None, may_overwrite: blob.is_ok() };
        Shelf {
            blob: Mutex::new(blob.unwrap_or_default()),
            file: Some(Mutex::new(file)),
            ..Shelf::default()
        }
    }

    pub fn get(&self) -> Option<Arc<[u8]>> {
        self.blob.lock().clone()
    }

    /// Whether the last state is in its file. `None` with no state, or no directory.
    pub fn is_stored(&self) -> Option<bool> {
        self.file.as_ref().and(self.get()).map(|_| !self.has_failed.load(Ordering::Relaxed))
    }

    pub fn put(&self, blob: Arc<[u8]>) {
        let is_same = self.blob.lock().replace(blob.clone()).is_some_and(|old| old == blob);
        let had_failed = self.has_failed.load(Ordering::Relaxed);
        let Some(mut file) = self.file.as_ref().filter(|_| !is_same || had_failed).map(Mutex::lock)
        else {
            return;
        };
        let written = file.write(&blob);
        self.has_failed.store(written.is_err(), Ordering::Relaxed);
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
        draft.write_all(&[HEADER, &Sha256::digest(blob), blob].concat())?;
        draft.sync_data()?;
        Ok(fs::rename(self.path.with_extension("new"), &self.path)?)
    }
}
