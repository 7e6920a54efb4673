//! The cache of compiled plugins on disk. An entry is native code followed by its CRC-32.
//!
//! That code is run on trust, so only this user may be able to write to the directory. Any trouble with
//! the cache costs a compilation and nothing more.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};
use wasmtime::Engine;
use wasmtime::component::Component;

const SUFFIX: &str = ".compiled";
const MAX_UNUSED_AGE: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Cache {
    directory: PathBuf,
}

impl Cache {
    pub fn open(directory: &Path) -> Result<Cache> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        ensure_private(&fs::metadata(directory)?)?;
        Ok(Cache { directory: directory.to_owned() })
    }

    /// The entry is copied and not mapped, so that no later change to the file can reach running code,
    /// and so that the cache works on a `noexec` mount.
    pub(crate) fn load(&self, engine: &Engine, sha256: &str) -> Result<Component> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file =
            File::from(rustix::fs::open(self.entry(engine, sha256), flags, Mode::empty())?);
        // The open file is checked too, in case another user can swap the directory.
        ensure_private(&file.metadata()?)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let (code, stored_checksum) = bytes.split_last_chunk().context("the entry is cut short")?;
        ensure!(checksum(sha256, code) == *stored_checksum, "the entry is damaged");
        if let Err(error) = file.set_modified(SystemTime::now()) {
            tracing::debug!("cannot mark a cache entry as used: {error}");
        }
        #[allow(unsafe_code, reason = "wasmtime cannot verify native code")]
        // SAFETY: only this user can have written the entry, and the checksum shows that it is the code
        // that `store` was given for this very plugin.
        Ok(unsafe { Component::deserialize(engine, code) }?)
    }

    pub(crate) fn store(&self, engine: &Engine, sha256: &str, code: &[u8]) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(code)?;
        file.write_all(&checksum(sha256, code))?;
        file.persist(self.entry(engine, sha256))?;
        self.remove_unused()
    }

    fn remove_unused(&self) -> Result<()> {
        for entry in fs::read_dir(&self.directory)?.flatten() {
            let Ok(last_used) = entry.metadata().and_then(|metadata| metadata.modified()) else {
                continue;
            };
            let is_unused = last_used.elapsed().is_ok_and(|age| age > MAX_UNUSED_AGE);
            if is_unused && entry.file_name().to_string_lossy().ends_with(SUFFIX) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    fn entry(&self, engine: &Engine, sha256: &str) -> PathBuf {
        let mut compiler = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut compiler);
        self.directory.join(format!("{sha256}-{:016x}{SUFFIX}", compiler.finish()))
    }
}

/// Detects damage only. Whoever could forge an entry could forge any checksum.
fn checksum(sha256: &str, code: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(sha256.as_bytes());
    hasher.update(code);
    hasher.finalize().to_le_bytes()
}

fn ensure_private(metadata: &fs::Metadata) -> Result<()> {
    ensure!(metadata.uid() == rustix::process::geteuid().as_raw(), "it belongs to another user");
    ensure!(metadata.mode() & 0o022 == 0, "other users can write to it");
    Ok(())
}
