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
use sha2::{Digest, Sha256};
use wasmtime::Engine;
use wasmtime::component::Component;

const SUFFIX: &str = ".compiled";
const UNUSED_KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Cache {
    directory: PathBuf,
}

impl Cache {
    /// systemd's `CacheDirectory=`, or else the user's own cache.
    pub fn default_directory() -> Option<PathBuf> {
        let variable =
            |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let users =
            || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        Some(
            variable("CACHE_DIRECTORY")
                .or_else(|| Some(users()?.join("gaugelet")))?
                .join("compiled"),
        )
    }

    pub fn open(directory: &Path) -> Result<Cache> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        ensure_private(&fs::metadata(directory)?)?;
        Ok(Cache { directory: directory.to_owned() })
    }

    pub fn load(&self, engine: &Engine, wasm: &[u8]) -> Result<Component> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut file =
            File::from(rustix::fs::open(self.entry(engine, wasm), flags, Mode::empty())?);
        // Checked on the open file, in case another user can swap the directory.
        ensure_private(&file.metadata()?)?;
        let mut entry = Vec::new();
        file.read_to_end(&mut entry)?;
        let (checksum, code) = entry.split_at(entry.len().min(Sha256::output_size()));
        ensure!(checksum == &checksum_of(wasm, code)[..], "the entry is damaged");
        if let Err(error) = file.set_modified(SystemTime::now()) {
            tracing::debug!("cannot mark a cache entry as used: {error}");
        }
        #[allow(unsafe_code, reason = "wasmtime cannot verify native code")]
        // SAFETY: only this user can have written the file, and the checksum shows that it is
        // what `store` made of this very plugin.
        Ok(unsafe { Component::deserialize(engine, code) }?)
    }

    pub fn store(&self, engine: &Engine, wasm: &[u8], component: &Component) -> Result<()> {
        let code = component.serialize()?;
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(&checksum_of(wasm, &code))?;
        file.write_all(&code)?;
        file.persist(self.entry(engine, wasm))?;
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

    fn entry(&self, engine: &Engine, wasm: &[u8]) -> PathBuf {
        let mut compiler = std::hash::DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut compiler);
        self.directory.join(format!(
            "{:x}-{:016x}{SUFFIX}",
            Sha256::digest(wasm),
            compiler.finish()
        ))
    }
}

fn checksum_of(wasm: &[u8], code: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(wasm).chain_update(code).finalize().into()
}

fn ensure_private(metadata: &fs::Metadata) -> Result<()> {
    ensure!(metadata.uid() == rustix::process::geteuid().as_raw(), "it belongs to another user");
    ensure!(metadata.mode() & 0o022 == 0, "other users can write to it");
    Ok(())
}
