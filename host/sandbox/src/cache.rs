//! Compiled plugins on disk.
//!
//! An entry is native code that is run on trust, so the directory must be ours alone. Any trouble
//! with the cache costs a compilation and nothing more.

use std::fs::{self, DirBuilder, File};
use std::hash::{Hash, Hasher};
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsRawFd;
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
    /// Mapping an entry, as a library is, spares a sixth of a short run's time. The daemon copies it,
    /// so that nothing done to the file later can reach running code.
    maps_in_place: bool,
}

impl Cache {
    pub fn open(directory: &Path, maps_in_place: bool) -> Result<Cache> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        ensure_private(&fs::metadata(directory)?)?;
        Ok(Cache { directory: directory.to_owned(), maps_in_place })
    }

    pub fn load(&self, engine: &Engine, sha256: &str) -> Result<Component> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(self.entry(engine, sha256), flags, Mode::empty())?);
        // Checked on the open file, in case another user can swap the directory.
        ensure_private(&file.metadata()?)?;
        // The checksum comes last, where wasmtime passes over it.
        let length = file.metadata()?.len().saturating_sub(4);
        let (mut code, mut checksum, mut expected) =
            (BufReader::with_capacity(32 << 10, &file), Summing(checksum_of(sha256)), [0; 4]);
        let mut copy = Vec::new();
        if self.maps_in_place {
            io::copy(&mut code.by_ref().take(length), &mut checksum)?;
        } else {
            code.by_ref().take(length).read_to_end(&mut copy)?;
            checksum.0.update(&copy);
        }
        code.read_exact(&mut expected)?;
        ensure!(checksum.0.finalize().to_le_bytes() == expected, "the entry is damaged");
        if let Err(error) = file.set_modified(SystemTime::now()) {
            tracing::debug!("cannot mark a cache entry as used: {error}");
        }
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        #[allow(unsafe_code, reason = "wasmtime cannot verify native code")]
        // SAFETY: only this user can have written the entry, the checksum shows that it is what `store`
        // made of this very plugin, and `store` replaces an entry and never changes one.
        unsafe {
            // Nothing can be mapped to run from a `noexec` mount.
            let mapped = || {
                Component::deserialize_file(engine, &path)
                    .or_else(|_| Component::deserialize(engine, fs::read(&path)?))
            };
            Ok(if self.maps_in_place { mapped() } else { Component::deserialize(engine, copy) }?)
        }
    }

    pub fn store(&self, engine: &Engine, sha256: &str, code: &[u8]) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        let mut checksum = checksum_of(sha256);
        checksum.update(code);
        file.write_all(code)?;
        file.write_all(&checksum.finalize().to_le_bytes())?;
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
fn checksum_of(sha256: &str) -> crc32fast::Hasher {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(sha256.as_bytes());
    checksum
}

struct Summing(crc32fast::Hasher);

impl Write for Summing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn ensure_private(metadata: &fs::Metadata) -> Result<()> {
    ensure!(metadata.uid() == rustix::process::geteuid().as_raw(), "it belongs to another user");
    ensure!(metadata.mode() & 0o022 == 0, "other users can write to it");
    Ok(())
}
