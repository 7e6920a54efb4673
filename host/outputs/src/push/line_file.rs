//! Appending whole lines to a file or a FIFO.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{self, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rustix::fs::{OFlags, fcntl_setfl};

pub struct LineFile {
    pub path: PathBuf,
    max_bytes: Option<u64>,
    /// It stays open between batches, or a FIFO's reader would see an end after each.
    open: Mutex<Option<File>>,
}

impl LineFile {
    /// Fails for a wrong path. A full or read-only disk is no reason not to start.
    pub fn new(path: PathBuf, max_bytes: Option<u64>) -> Result<LineFile> {
        let path = path::absolute(path).context("`file`")?;
        ensure!(!path.is_dir(), "{}: it is a directory", path.display());
        let directory = path.with_file_name("");
        ensure!(directory.is_dir(), "{}: there is no such directory", directory.display());
        Ok(LineFile { path, max_bytes, open: Mutex::default() })
    }

    pub fn append(&self, text: &[u8]) -> Result<()> {
        self.try_append(text).with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn try_append(&self, text: &[u8]) -> Result<()> {
        let mut open = self.open.lock();
        self.rotate_for(text.len() as u64).context("it is full, and cannot be renamed")?;
        let mut file = match open.take() {
            Some(file) if self.is_at_path(&file) => file,
            _ => self.open()?,
        };
        let size = file.metadata()?.len();
        if let Err(error) = file.write_all(text) {
            // A full disk takes a part of the text, and the whole is written again later.
            if file.metadata()?.len() > size {
                file.set_len(size)?;
            }
            return Err(error.into());
        }
        *open = Some(file);
        Ok(())
    }

    /// Renames the file to `NAME.old` if it has no room. A link is left, as it may be `/dev/stdout`.
    fn rotate_for(&self, bytes: u64) -> io::Result<()> {
        if let Some(max_bytes) = self.max_bytes
            && let Ok(found) = fs::symlink_metadata(&self.path)
            && found.is_file()
            && found.len() > 0
            && found.len() + bytes > max_bytes
        {
            fs::rename(&self.path, self.path.with_added_extension("old"))?;
        }
        Ok(())
    }

    /// False once the file has been renamed or removed, as by logrotate.
    fn is_at_path(&self, file: &File) -> bool {
        let id = |metadata: io::Result<Metadata>| metadata.ok().map(|it| (it.dev(), it.ino()));
        id(fs::metadata(&self.path)) == id(file.metadata())
    }

    fn open(&self) -> Result<File> {
        let mut options = OpenOptions::new();
        // Without the flag, opening a FIFO would wait for its reader, and nothing would say so.
        options.append(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK);
        let mut file = match options.open(&self.path) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => bail!("nothing reads it"),
            other => other?,
        };
        fcntl_setfl(&file, OFlags::APPEND)?;
        if self.ends_in_mid_line(file.metadata()?.len()) {
            file.write_all(b"\n")?;
        }
        Ok(file)
    }

    /// A crash can cut a write short, and the next line must not be joined to the rest.
    fn ends_in_mid_line(&self, size: u64) -> bool {
        let mut last = [0];
        size > 0
            && File::open(&self.path)
                .and_then(|file| file.read_exact_at(&mut last, size - 1))
                .is_ok()
            && last != *b"\n"
    }
}
