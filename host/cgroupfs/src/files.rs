//! Reading the kernel's small text files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use gaugelet_model::health::Health;
use rustix::io::Errno;

use crate::blocking;
pub use crate::buffer::Buffer;
use crate::buffer::{MAX_FILE_BYTES, PAGE_BYTES};

pub const OUT_OF_DESCRIPTORS: &str =
    "the limit on open files is used up; raise it, as with LimitNOFILE= or ulimit -n";

/// Whether an error only means that there is nothing to read: the file, cgroup or process is gone,
/// or the kernel has the feature switched off.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NODEV | Errno::SRCH | Errno::NOTDIR | Errno::OPNOTSUPP)
    )
}

/// Reads a whole file. Under a [`blocking::Guard`], as in a collection, a file that blocks is an error.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    blocking::read_one(path.as_ref(), read_with_flags)
}

/// As [`read_text`], with one handover to a worker thread for all of the files.
pub fn read_texts(paths: &[PathBuf], health: &Health) -> Vec<io::Result<String>> {
    let path_of = |index: usize| paths[index].clone();
    let results =
        blocking::read_each(paths.to_vec(), path_of, |path, _| read_with_flags(&path, 0), health);
    results.into_iter().map(|result| result.unwrap_or_else(|_| Err(blocking::error()))).collect()
}

fn read_with_flags(path: &Path, flags: i32) -> io::Result<String> {
    // Kernel files report no size, so an empty vector would grow through many tiny reads.
    let mut bytes = Vec::with_capacity(PAGE_BYTES);
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The sorted names in a directory, or none if it cannot be listed.
pub fn names_in(directory: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// Whether `path` is the cgroup `ancestor` or lies beneath it.
pub fn is_within(path: &str, ancestor: &str) -> bool {
    Path::new(path).starts_with(ancestor)
}
