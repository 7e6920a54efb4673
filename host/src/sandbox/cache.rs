//! Compiled plugins on disk.
//!
//! An entry is native code that is run on trust, so the directory must be ours alone. Any trouble
//! with the cache costs a compilation and nothing more.

use std::fs::{self, DirBuilder, File};
use std::hash::{Hash, Hasher};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use rustix::fs::{Mode, OFlags};
use wasmtime::Engine;
use wasmtime::component::Component;

const SUFFIX: &str = ".compiled";
const UNUSED_KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Cache {
    directory: PathBuf,
}

impl Cache {
    pub fn open(directory: &Path) -> Result<Cache> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        ensure_private(&fs::metadata(directory)?)?;
        Ok(Cache { directory: directory.to_owned() })
    }

    pub fn load(&self, engine: &Engine, sha256: &str) -> Result<Component> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file =
            File::from(rustix::fs::open(self.entry(engine, sha256), flags, Mode::empty())?);
        // Checked on the open file, in case another user can swap the directory.
        ensure_private(&file.metadata()?)?;
        let mut entry = Vec::new();
        file.read_to_end(&mut entry)?;
        let (checksum, code) = entry.split_at(entry.len().min(size_of::<u32>()));
        ensure!(checksum == checksum_of(sha256, code), "the entry is damaged");
        if let Err(error) = file.set_modified(SystemTime::now()) {
            tracing::debug!("cannot mark a cache entry as used: {error}");
        }
        #[allow(unsafe_code, reason = "wasmtime cannot verify native code")]
        // SAFETY: only this user can have written the file, and the checksum shows that it is
        // what `store` made of this very plugin.
        Ok(unsafe { Component::deserialize(engine, code) }?)
    }

    pub fn store(&self, engine: &Engine, sha256: &str, code: &[u8]) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(&checksum_of(sha256, code))?;
        file.write_all(code)?;
        file.persist(self.entry(engine, sha256))?;
        self.remove_unused()
    }

    fn remove_unused(&self) -> Result<()> {
        for entry in fs::read_dir(&self.directory)?.flatten() {
            let age = entry
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok()
                .and_then(|used| used.elapsed().ok());
            if entry.file_name().to_string_lossy().ends_with(SUFFIX) && age > Some(UNUSED_KEPT) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    fn entry(&self, engine: &Engine, sha256: &str) -> PathBuf {
        let mut compiler = std::hash::DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut compiler);
        self.directory.join(format!("{sha256}-{:016x}{SUFFIX}", compiler.finish()))
    }
}

/// Against damage only. Whoever could forge an entry could forge any checksum.
fn checksum_of(sha256: &str, code: &[u8]) -> [u8; 4] {
    let mut checksum = flate2::Crc::new();
    checksum.update(sha256.as_bytes());
    checksum.update(code);
    checksum.sum().to_le_bytes()
}

fn ensure_private(metadata: &fs::Metadata) -> Result<()> {
    ensure!(metadata.uid() == rustix::process::geteuid().as_raw(), "it belongs to another user");
    ensure!(metadata.mode() & 0o022 == 0, "other users can write to it");
    Ok(())
}
