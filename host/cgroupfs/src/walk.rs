//! Listing the cgroups of a hierarchy.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use super::mounts::Hierarchy;
use crate::files::is_absence;
use gaugelet_model::health::Health;

/// Past either, a cgroup is no workload and nothing beneath it is listed. A cluster in a rootless
/// container needs about half of each.
const MAX_DEPTH: usize = 32;
const MAX_PATH_BYTES: usize = 1024;
/// What a listed cgroup costs beside its path.
const ENTRY_BYTES: usize = 256;

/// One cgroup in one hierarchy.
#[derive(Clone, Debug, PartialEq)]
pub struct Directory {
    pub location: PathBuf,
    /// Tells a cgroup from an earlier one of the same path.
    pub inode: u64,
}

#[derive(Default)]
pub struct Listing {
    pub cgroups: Vec<(String, Directory)>,
    /// Cgroups whose children could not be listed. They may still be there.
    pub unlisted: Vec<String>,
    /// How many were seen and left out for want of room.
    pub unvisited: usize,
}

impl Directory {
    pub fn new(location: &Path, metadata: &fs::Metadata) -> Directory {
        Directory { location: location.to_owned(), inode: metadata.ino() }
    }
}

pub fn is_within_bounds(path: &str) -> bool {
    path.len() <= MAX_PATH_BYTES && path.bytes().filter(|byte| *byte == b'/').count() <= MAX_DEPTH
}

/// What a cgroup takes of a listing's `max_bytes`.
pub fn listed_bytes(path: &str) -> usize {
    ENTRY_BYTES + path.len()
}

pub fn walk(hierarchy: &Hierarchy, health: &Health) -> Listing {
    walk_within(hierarchy, usize::MAX, health)
}

pub fn walk_within(hierarchy: &Hierarchy, max_bytes: usize, health: &Health) -> Listing {
    let mut cgroups = Vec::new();
    let mut unlisted = Vec::new();
    let look = |path: &str, location: &Path| {
        fs::metadata(location)
            .inspect(|metadata| cgroups.push((path.to_owned(), Directory::new(location, metadata))))
    };
    let failed = |path: &str, location: &Path, error| {
        health.error(format_args!("cannot list {}: {error}", location.display()));
        unlisted.push(path.to_owned());
    };
    let unvisited = walk_from(&hierarchy.top, &hierarchy.directory, max_bytes, look, failed);
    Listing { cgroups, unlisted, unvisited }
}

/// Gives `look` each cgroup from `path` down, before its children are listed. One that has vanished
/// is no failure. Returns how many it saw and had no room for: those of the most crowded subtrees.
pub fn walk_from(
    path: &str,
    location: &Path,
    max_bytes: usize,
    mut look: impl FnMut(&str, &Path) -> io::Result<fs::Metadata>,
    mut failed: impl FnMut(&str, &Path, io::Error),
) -> usize {
    let mut queue = Queue { max_length: max_bytes / ENTRY_BYTES, ..Queue::default() };
    let mut room = max_bytes;
    let mut next = Some(Visit { path: path.to_owned(), location: location.into(), crowding: 1 });
    while let Some(visit) = next.map(Rc::new) {
        let Some(left) = room.checked_sub(listed_bytes(&visit.path)) else {
            return queue.dropped + queue.waiting.len() + 1;
        };
        room = left;
        let outcome = look(&visit.path, &visit.location).and_then(|metadata| {
            let may_descend = !is_leaf(&metadata) && is_within_bounds(&visit.path);
            if may_descend { queue.add_children(&visit) } else { Ok(()) }
        });
        if let Err(error) = outcome
            && !is_absence(&error)
        {
            failed(&visit.path, &visit.location, error);
        }
        next = queue.pop();
    }
    queue.dropped
}

struct Visit {
    path: String,
    location: PathBuf,
    /// Its share of the walk is one part in this many. A cgroup shares equally with its children.
    crowding: u64,
}

/// The cgroups that are yet to be visited.
#[derive(Default)]
struct Queue {
    /// Each one's parent and name, by its crowding and then its number.
    waiting: BTreeMap<(u64, usize), (Rc<Visit>, OsString)>,
    max_length: usize,
    last_number: usize,
    dropped: usize,
}

impl Queue {
    fn add_children(&mut self, parent: &Rc<Visit>) -> io::Result<()> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&parent.location)? {
            let entry = entry?;
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                continue;
            }
            if names.len() < self.max_length {
                names.push(entry.file_name());
            } else {
                self.dropped += 1;
            }
        }
        let crowding = parent.crowding.saturating_mul(names.len() as u64 + 1);
        for name in names {
            self.last_number += 1;
            self.waiting.insert((crowding, self.last_number), (parent.clone(), name));
            if self.waiting.len() > self.max_length {
                self.waiting.pop_last();
                self.dropped += 1;
            }
        }
        Ok(())
    }

    fn pop(&mut self) -> Option<Visit> {
        let ((crowding, _), (parent, name)) = self.waiting.pop_first()?;
        let path = child_path(&parent.path, &name);
        Some(Visit { path, location: parent.location.join(name), crowding })
    }
}

/// Two links mean no subdirectory, which spares listing a leaf's many files. Filesystems that do not
/// count subdirectories report one link.
pub fn is_leaf(directory: &fs::Metadata) -> bool {
    directory.nlink() == 2
}

/// Bytes that are not UTF-8 become `\xNN`, so that such names stay apart.
pub fn child_path(parent: &str, name: &OsStr) -> String {
    let mut path = String::with_capacity(parent.len() + 1 + name.len());
    path.push_str(parent.trim_end_matches('/'));
    path.push('/');
    for chunk in name.as_bytes().utf8_chunks() {
        path.push_str(chunk.valid());
        for byte in chunk.invalid() {
            write!(path, "\\x{byte:02x}").expect("a String takes any text");
        }
    }
    path
}
