//! One cgroup's directory: its identity, its children and its processes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::files::read_text;

/// An existing cgroup in one hierarchy.
#[derive(Clone, Debug, PartialEq)]
pub struct Directory {
    pub location: PathBuf,
    /// Tells a cgroup from an earlier one with the same path.
    pub inode: u64,
}

impl Directory {
    pub fn new(location: &Path, metadata: &fs::Metadata) -> Directory {
        Directory { location: location.to_owned(), inode: metadata.ino() }
    }

    /// False too if another cgroup has taken its place.
    pub fn exists(&self) -> bool {
        fs::metadata(&self.location).is_ok_and(|metadata| metadata.ino() == self.inode)
    }

    /// `None` if nothing is there.
    pub fn at(location: &Path) -> Option<Directory> {
        Some(Directory::new(location, &fs::metadata(location).ok()?))
    }
}

/// A directory with two links has no subdirectory, which saves listing its many files. Filesystems
/// that do not count subdirectories report one link.
pub fn is_leaf(directory: &fs::Metadata) -> bool {
    directory.nlink() == 2
}

pub fn children_of(location: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_leaf = fs::metadata(location).is_ok_and(|metadata| is_leaf(&metadata));
    let listing = if is_leaf { None } else { fs::read_dir(location).ok() };
    let entries = listing.into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}

/// `top` and the directories beneath it, level by level, up to `max_count` in all.
pub fn subtree_of(top: &Path, max_count: usize) -> Vec<PathBuf> {
    let mut directories = vec![top.to_owned()];
    let mut next = 0;
    while next < directories.len() && directories.len() < max_count {
        let children = children_of(&directories[next]).take(max_count - directories.len());
        directories.extend(children);
        next += 1;
    }
    directories
}

/// The entries of `cgroup.procs`. A process of another pid namespace is listed as 0.
pub fn listed_pids(location: &Path) -> Vec<u32> {
    let text = read_text(location.join("cgroup.procs")).unwrap_or_default();
    text.lines().filter_map(|line| line.parse().ok()).collect()
}

/// The cgroup's own processes that are in our pid namespace, lowest first.
pub fn pids_in(location: &Path) -> Vec<u32> {
    let mut pids = listed_pids(location);
    pids.retain(|pid| *pid != 0);
    pids.sort_unstable();
    pids
}
