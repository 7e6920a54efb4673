//! The file of a plugin's saved state: the line `gaugelet state 1`, the SHA-256 of the state, and the state.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gaugelet_model::snapshot::unix_nanos;
use sha2::{Digest, Sha256};

const HEADER: &[u8] = b"gaugelet state 1\n";

pub struct StateFile {
    pub path: PathBuf,
    /// Held from the first write on, so that two processes never overwrite each other's totals.
    lock: Option<File>,
    /// False if a file is there that could be neither read nor set aside.
    may_overwrite: bool,
}

impl StateFile {
    pub fn new(path: PathBuf) -> StateFile {
        StateFile { path, lock: None, may_overwrite: false }
    }

    /// A damaged file is renamed, and then counts as absent.
    pub fn read(&mut self) -> Result<Option<Arc<[u8]>>> {
        let blob = match fs::read(&self.path) {
            Ok(bytes) => {
                let blob = verified_state(&bytes).map(Arc::from);
                if blob.is_none() {
                    self.set_aside()?;
                }
                blob
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                None
            }
            Err(error) => return Err(error.into()),
        };
        self.may_overwrite = true;
        Ok(blob)
    }

    /// Syncs a new file and renames it into place, so that a crash leaves the old state or the new.
    pub fn write(&mut self, blob: &[u8]) -> Result<()> {
        ensure!(self.may_overwrite, "what is there could not be read");
        if self.lock.is_none() {
            DirBuilder::new().recursive(true).mode(0o700).create(self.path.with_file_name(""))?;
            let lock = self.create_sibling("lock")?;
            lock.try_lock().context("another Gaugelet saves there")?;
            self.lock = Some(lock);
        }
        let mut new = self.create_sibling("new")?;
        new.write_all(&[HEADER, &Sha256::digest(blob)].concat())?;
        new.write_all(blob)?;
        new.sync_data()?;
        Ok(fs::rename(self.path.with_extension("new"), &self.path)?)
    }

    fn create_sibling(&self, extension: &str) -> io::Result<File> {
        let path = self.path.with_extension(extension);
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
    }

    fn set_aside(&self) -> Result<()> {
        let aside = self.path.with_added_extension(format!("unreadable-{}", unix_nanos()));
        fs::rename(&self.path, &aside).context("it is damaged, and cannot be set aside")?;
        tracing::warn!(
            "saved state {} is damaged or from a later Gaugelet; it is kept as {}, and the plugin starts without it",
            self.path.display(),
            aside.display()
        );
        Ok(())
    }
}

fn verified_state(file: &[u8]) -> Option<&[u8]> {
    let (checksum, blob) = file.strip_prefix(HEADER)?.split_at_checked(Sha256::output_size())?;
    if *checksum == Sha256::digest(blob)[..] { Some(blob) } else { None }
}
