//! Pulled plugins on disk, so that a node starts with the registry down.
//!
//! `HASH.wasm` is a plugin, by the SHA-256 of its bytes. `HASH.json`, by the SHA-256 of a reference, has
//! the manifest and the signatures that the reference last led to. A reader checks all of it again.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use crate::artifact::{Artifact, check_blob, digest_of, wasm_layer};
use crate::reference::Reference;

/// A reference that has not been used for this long is forgotten.
const MAX_UNUSED_AGE: Duration = Duration::from_secs(30 * 86400);

#[derive(Clone)]
pub struct Store {
    directory: PathBuf,
}

impl Store {
    pub fn new(directory: PathBuf) -> Store {
        Store { directory }
    }

    /// `None` if nothing is kept for the reference, or what is kept is damaged.
    pub fn get(&self, reference: &Reference) -> Option<Artifact> {
        let file = self.record_file(reference);
        if !file.exists() {
            return None;
        }
        let warn = |error: &_| tracing::warn!("the kept copy of {reference} is ignored: {error:#}");
        self.read(reference, &file).inspect_err(warn).ok()
    }

    fn read(&self, reference: &Reference, file: &Path) -> Result<Artifact> {
        let mut artifact = read_record(file)?;
        let layer = wasm_layer(&artifact.manifest)?;
        artifact.wasm = fs::read(self.file(&layer.digest, "wasm"))?;
        check_blob(&artifact.wasm, &layer)?;
        ensure!(reference.digest().is_none_or(|digest| digest == artifact.digest()), "altered");
        // The time only keeps it from being pruned, so a read-only disk is no error.
        _ = File::open(file).and_then(|file| file.set_modified(SystemTime::now()));
        Ok(artifact)
    }

    pub fn put(&self, reference: &Reference, artifact: &Artifact) -> Result<()> {
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
            // Another process must not prune the plugin before its record is there.
            let lock = File::open(&self.directory)?;
            lock.lock()?;
            self.write(&self.file(&digest_of(&artifact.wasm), "wasm"), &artifact.wasm)?;
            self.write(&self.record_file(reference), &serde_json::to_vec(artifact)?)?;
            lock.sync_all()?;
            self.prune()
        };
        write().with_context(|| format!("cannot keep {reference} in {}", self.directory.display()))
    }

    fn write(&self, file: &Path, bytes: &[u8]) -> Result<()> {
        if fs::read(file).is_ok_and(|stored| stored == bytes) {
            return Ok(());
        }
        let mut temporary = tempfile::NamedTempFile::new_in(&self.directory)?;
        temporary.write_all(bytes)?;
        temporary.as_file().sync_all()?;
        temporary.persist(file)?;
        Ok(())
    }

    /// Removes every file but the records in use and their plugins.
    fn prune(&self) -> Result<()> {
        let files = fs::read_dir(&self.directory)?.map(|entry| Ok(entry?.path()));
        let files = files.collect::<Result<Vec<_>>>()?;
        let mut in_use = HashSet::new();
        for file in files.iter().filter(|file| file.extension().is_some_and(|end| end == "json")) {
            let age = file.metadata()?.modified()?.elapsed().unwrap_or_default();
            let layer = read_record(file).and_then(|record| wasm_layer(&record.manifest));
            if let Ok(layer) = layer
                && age < MAX_UNUSED_AGE
            {
                in_use.extend([file.clone(), self.file(&layer.digest, "wasm")]);
            }
        }
        Ok(files.iter().filter(|file| !in_use.contains(*file)).try_for_each(fs::remove_file)?)
    }

    fn record_file(&self, reference: &Reference) -> PathBuf {
        self.file(&digest_of(reference.to_string().as_bytes()), "json")
    }

    fn file(&self, digest: &str, extension: &str) -> PathBuf {
        let hash = digest.trim_start_matches("sha256:").replace(['/', '.'], "");
        self.directory.join(format!("{hash}.{extension}"))
    }
}

fn read_record(file: &Path) -> Result<Artifact> {
    Ok(serde_json::from_slice(&fs::read(file)?)?)
}
