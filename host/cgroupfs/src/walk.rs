//! Listing the cgroups of a hierarchy, within a budget that subtrees share equally.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use gaugelet_model::health::Health;

use crate::directory::{Directory, is_leaf};
use crate::files::is_absence;
use crate::hierarchy::Hierarchy;

/// Past either bound, a cgroup is no workload and nothing beneath it is listed. A cluster in a
/// rootless container needs about half of each.
const MAX_DEPTH: usize = 32;
const MAX_PATH_BYTES: usize = 1024;
/// What a listed cgroup costs beside its path.
const ENTRY_BYTES: usize = 256;

#[derive(Default)]
pub struct Listing {
    pub cgroups: Vec<(String, Directory)>,
    /// Cgroups whose children could not be listed. Those children may still exist.
    pub unlisted: Vec<String>,
    /// How many cgroups were seen and left out because the budget was used up.
    pub unvisited: usize,
}

pub fn is_within_bounds(path: &str) -> bool {
    path.len() <= MAX_PATH_BYTES && path.bytes().filter(|byte| *byte == b'/').count() <= MAX_DEPTH
}

/// What a cgroup takes of a listing's `max_bytes`.
pub(crate) fn listed_bytes(path: &str) -> usize {
    ENTRY_BYTES + path.len()
}

pub(crate) fn list(hierarchy: &Hierarchy, max_bytes: usize, health: &Health) -> Listing {
    let mut cgroups = Vec::new();
    let mut unlisted = Vec::new();
    let on_cgroup = |path: &str, location: &Path| {
        let metadata = fs::metadata(location)?;
        cgroups.push((path.to_owned(), Directory::new(location, &metadata)));
        Ok(metadata)
    };
    let on_error = |path: &str, location: &Path, error| {
        health.error(format_args!("cannot list {}: {error}", location.display()));
        unlisted.push(path.to_owned());
    };
    let unvisited = walk(&hierarchy.top, &hierarchy.directory, max_bytes, on_cgroup, on_error);
    Listing { cgroups, unlisted, unvisited }
}

/// Calls `on_cgroup` for each cgroup from `path` down, before its children are listed. A cgroup that
/// has vanished is no error. Returns how many did not fit in `max_bytes`; the largest subtrees lose first.
pub(crate) fn walk(
    path: &str,
    location: &Path,
    max_bytes: usize,
    mut on_cgroup: impl FnMut(&str, &Path) -> io::Result<fs::Metadata>,
    mut on_error: impl FnMut(&str, &Path, io::Error),
) -> usize {
    let mut queue = Queue { max_length: max_bytes / ENTRY_BYTES, ..Queue::default() };
    let mut bytes_left = max_bytes;
    let mut next = Some(Visit { path: path.to_owned(), location: location.into(), divisor: 1 });
    while let Some(visit) = next.map(Rc::new) {
        if listed_bytes(&visit.path) > bytes_left {
            return queue.dropped + queue.waiting.len() + 1;
        }
        bytes_left -= listed_bytes(&visit.path);
        let outcome = on_cgroup(&visit.path, &visit.location).and_then(|metadata| {
            let may_descend = !is_leaf(&metadata) && is_within_bounds(&visit.path);
            if may_descend { queue.add_children(&visit) } else { Ok(()) }
        });
        if let Err(error) = outcome
            && !is_absence(&error)
        {
            on_error(&visit.path, &visit.location, error);
        }
        next = queue.pop();
    }
    queue.dropped
}

struct Visit {
    path: String,
    location: PathBuf,
    /// The cgroup's share of the budget is `1 / divisor`. A cgroup shares equally with its children.
    divisor: u64,
}

/// The cgroups that are yet to be visited, the largest share first.
#[derive(Default)]
struct Queue {
    /// Each cgroup's parent and name, by its divisor and then its order of arrival.
    waiting: BTreeMap<(u64, usize), (Rc<Visit>, OsString)>,
    max_length: usize,
    arrivals: usize,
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
        let divisor = parent.divisor.saturating_mul(names.len() as u64 + 1);
        for name in names {
            self.arrivals += 1;
            self.waiting.insert((divisor, self.arrivals), (parent.clone(), name));
            if self.waiting.len() > self.max_length {
                self.waiting.pop_last();
                self.dropped += 1;
            }
        }
        Ok(())
    }

    fn pop(&mut self) -> Option<Visit> {
        let ((divisor, _), (parent, name)) = self.waiting.pop_first()?;
        let path = child_path(&parent.path, &name);
        Some(Visit { path, location: parent.location.join(name), divisor })
    }
}

/// Bytes that are not UTF-8 become `\xNN`, so that such names stay distinct.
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
