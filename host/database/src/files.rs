//! The files of one database: `NAME`, SQLite's `NAME-wal` and `NAME-shm`, and `NAME.lock`.
//!
//! Closing any descriptor of a database drops all of the process's SQLite locks on it, so an
//! existing database is touched only by its path here.
//! <https://sqlite.org/howtocorrupt.html#posix_advisory_locks_canceled_by_a_separate_thread_doing_close_>

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, anyhow, bail};
use rustix::fs::{Access, access};

/// The log comes first: SQLite deletes a log that it finds beside an empty database.
const SUFFIXES: [&str; 3] = ["-wal", "-shm", ""];

/// Creates the directory, and makes this process the only writer until the handle is dropped.
pub fn lock(path: &Path) -> Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
    let lock = private().create(true).open(with_suffix(path, ".lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => bail!("another Gaugelet writes there"),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Creates the database if it is missing, or else takes other users' access away. SQLite gives a
/// new log the database's mode.
pub fn make_private(path: &Path) -> io::Result<()> {
    if let Err(error) = private().create_new(true).open(path)
        && error.kind() != ErrorKind::AlreadyExists
    {
        return Err(error);
    }
    for file in SUFFIXES.map(|suffix| with_suffix(path, suffix)) {
        if let Ok(metadata) = fs::metadata(&file)
            && metadata.mode() & 0o077 != 0
        {
            fs::set_permissions(&file, Permissions::from_mode(metadata.mode() & 0o700))?;
        }
    }
    Ok(())
}

/// Renames the database and its log to a name that is free, and returns that name.
pub fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let is_free =
        |name: &PathBuf| SUFFIXES.iter().all(|suffix| !with_suffix(name, suffix).exists());
    let mut names = (now..).map(|number| with_suffix(path, &format!(".damaged-{number}")));
    let aside = names.find(is_free).expect("the numbers do not end");
    for suffix in SUFFIXES {
        match fs::rename(with_suffix(path, suffix), with_suffix(&aside, suffix)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(aside)
}

pub fn has_log(path: &Path) -> bool {
    fs::metadata(with_suffix(path, "-wal")).is_ok_and(|metadata| metadata.len() > 0)
}

pub fn has_had_writer(path: &Path) -> bool {
    with_suffix(path, ".lock").exists()
}

pub fn inode(path: &Path) -> io::Result<u64> {
    Ok(fs::metadata(path)?.ino())
}

pub fn why_unopened(path: &Path) -> anyhow::Error {
    match access(path, Access::READ_OK) {
        Err(errno) => io::Error::from(errno).into(),
        Ok(()) => anyhow!("SQLite cannot open it"),
    }
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
