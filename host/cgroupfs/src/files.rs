//! Reading the kernel's small text files.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::blocking;
use gaugelet_model::health::Health;

/// The kernel fills most of a page before it cuts a read short, so a smaller read is the last one.
/// Knowing that saves the second system call that would find the end.
const SURELY_COMPLETE: usize = 2048;

/// Far above any kernel file. It bounds the harm of a captured tree that holds something else.
const MAX_FILE_BYTES: usize = 64 << 20;

const BUFFER_BYTES: usize = 16 << 10;

pub const OUT_OF_DESCRIPTORS: &str =
    "the limit on open files is used up; raise it, as with LimitNOFILE= or ulimit -n";

/// A buffer that serves read after read.
pub struct Buffer(Vec<u8>);

impl Default for Buffer {
    fn default() -> Buffer {
        Buffer(vec![0; BUFFER_BYTES])
    }
}

impl Buffer {
    /// Gives back the room that a large file took.
    pub fn shrink(&mut self) {
        self.0.truncate(BUFFER_BYTES);
        self.0.shrink_to_fit();
    }

    /// Reads from the start, which makes the kernel write the file anew.
    pub fn read(&mut self, file: &File) -> io::Result<Cow<'_, str>> {
        let mut length = 0;
        loop {
            if self.0.len() - length < 2 * SURELY_COMPLETE {
                if length > MAX_FILE_BYTES {
                    return Err(io::ErrorKind::FileTooLarge.into());
                }
                self.0.resize(self.0.len() * 2, 0);
            }
            let count = rustix::io::pread(file, &mut self.0[length..], length as u64)?;
            length += count;
            if count < SURELY_COMPLETE {
                let bytes = &self.0[..length];
                // The strict check is much the faster one.
                return Ok(str::from_utf8(bytes)
                    .map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed));
            }
        }
    }
}

/// Whether an error only means that there is nothing to read: the file, cgroup or process is gone,
/// or the kernel has the feature switched off.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NODEV | Errno::SRCH | Errno::NOTDIR | Errno::OPNOTSUPP)
    )
}

/// Under a [`blocking::Guard`], as in a collection, a file that blocks is an error.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    blocking::read_one(path.as_ref(), read_with_flags)
}

/// As [`read_text`], with one handover to another thread for all of the files.
pub fn read_texts(paths: &[PathBuf], health: &Health) -> Vec<io::Result<String>> {
    let path_of = |index: usize| paths[index].clone();
    let results =
        blocking::read_each(paths.to_vec(), path_of, |path, _| read_with_flags(&path, 0), health);
    results.into_iter().map(|result| result.unwrap_or_else(|_| Err(blocking::error()))).collect()
}

fn read_with_flags(path: &Path, flags: i32) -> io::Result<String> {
    // The kernel's files have no size to ask for, and without room to begin with they are read in crumbs.
    let mut bytes = Vec::with_capacity(2 * SURELY_COMPLETE);
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The sorted names in a directory, or none if it cannot be listed.
pub fn names_in(directory: &Path) -> BTreeSet<String> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// Whether `path` is the cgroup `ancestor` or lies beneath it.
pub fn is_within(path: &str, ancestor: &str) -> bool {
    Path::new(path).starts_with(ancestor)
}
