//! Knowing each hierarchy's cgroups, and which have been written to, from inotify in place of a walk.
//!
//! The kernel queues an event before the `mkdir` or `write` returns, so a collection that begins by
//! emptying the queue misses nothing. A hierarchy that cannot be watched whole is walked.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::mounts::Hierarchy;
use super::settings;
use super::walk::{
    Directory, Listing, child_path, is_within_bounds, listed_bytes, walk_from, walk_within,
};
use crate::files::read_text;
use gaugelet_model::health::Health;
use gaugelet_util::heap::MAX_CAPACITY_FACTOR;

/// One hierarchy is checked by a walk this often, in case some kernel leaves an event out.
const CHECK_INTERVAL: Duration = Duration::from_secs(120);

/// Past this many changes between two collections, it starts over.
const MAX_MOVED: usize = 16_384;

#[derive(Default)]
pub struct Trees {
    /// Of each hierarchy's listing. One that is larger is walked, which picks what to keep.
    max_bytes: usize,
    /// `None` at first, and once events have been lost.
    checked_at: Option<Instant>,
    checks: usize,
    notifier: Option<OwnedFd>,
    most_watches: usize,
    /// By hierarchy, for those that have been tried. `None` is one that is walked.
    trees: HashMap<usize, Option<Tree>>,
    /// Each watch's hierarchy and cgroup.
    watches: HashMap<i32, (usize, String)>,
    /// By hierarchy and path, what has been made, removed or renamed since the last refresh.
    moved: BTreeMap<(usize, String), PathBuf>,
    written: DirtyCgroups,
    has_complained: bool,
}

#[derive(Default)]
struct Tree {
    /// Each with its watch.
    cgroups: BTreeMap<String, (Directory, i32)>,
    bytes: usize,
}

/// The cgroups whose settings, and set of files, may have changed.
#[derive(Default)]
pub struct DirtyCgroups {
    pub all: bool,
    /// By hierarchy and inode.
    pub some: HashSet<(usize, u64)>,
}

impl Trees {
    pub fn new(max_bytes: usize) -> Trees {
        Trees { max_bytes, ..Trees::default() }
    }

    pub fn is_watched(&self, hierarchy: usize) -> bool {
        matches!(self.trees.get(&hierarchy), Some(Some(_)))
    }

    pub fn take_written(&mut self) -> DirtyCgroups {
        std::mem::take(&mut self.written)
    }

    /// Whether any listing may differ from the last.
    pub fn refresh(&mut self, hierarchies: &[Hierarchy], wanted: &[bool]) -> bool {
        self.take_events();
        match self.checked_at.map(|at| at.elapsed() > CHECK_INTERVAL) {
            Some(false) => {}
            Some(true) if self.notifier.is_some() => self.check_next(hierarchies),
            _ => self.start_over(hierarchies),
        }
        let mut moved = std::mem::take(&mut self.moved);
        for (index, hierarchy) in hierarchies.iter().enumerate().filter(|(index, _)| wanted[*index])
        {
            self.trees.entry(index).or_insert_with(|| {
                moved.insert((index, hierarchy.top.clone()), hierarchy.directory.clone());
                (hierarchy.live && self.notifier.is_some()).then(Tree::default)
            });
        }
        // All removals first, since a renamed cgroup would get the watch of its old name.
        moved.keys().for_each(|(index, path)| self.remove(*index, path));
        for ((index, path), location) in &moved {
            if let Err(error) = self.add(*index, &hierarchies[*index], path, location) {
                self.complain(&error, "max_user_watches");
                self.remove(*index, &hierarchies[*index].top);
                self.trees.insert(*index, None);
            }
        }
        self.watches.shrink_to(MAX_CAPACITY_FACTOR * self.watches.len());
        !moved.is_empty() || self.trees.is_empty() || self.trees.values().any(Option::is_none)
    }

    pub fn listing(&self, index: usize, hierarchy: &Hierarchy, health: &Health) -> Listing {
        match self.trees.get(&index) {
            Some(Some(tree)) => {
                let cgroups = tree
                    .cgroups
                    .iter()
                    .map(|(path, (directory, _))| (path.clone(), directory.clone()));
                Listing { cgroups: cgroups.collect(), ..Listing::default() }
            }
            _ => walk_within(hierarchy, self.max_bytes, health),
        }
    }

    /// Between collections: the paths that may have ended since the last, or `None` if any may have.
    pub fn peek_at_moved(&mut self) -> Option<BTreeSet<&str>> {
        self.take_events();
        let has_lost_events = self.checked_at.is_none() && self.notifier.is_some();
        (!has_lost_events).then(|| self.moved.keys().map(|(_, path)| path.as_str()).collect())
    }

    /// Takes what differs from a walk as moved, and every cgroup as written to. One that is not watched is tried again.
    fn check_next(&mut self, hierarchies: &[Hierarchy]) {
        (self.checked_at, self.checks) = (Some(Instant::now()), self.checks + 1);
        let index = self.checks % hierarchies.len();
        let Some(Some(tree)) = self.trees.get(&index) else {
            return drop(self.trees.remove(&index));
        };
        let mut unseen: BTreeMap<_, _> =
            tree.cgroups.iter().map(|(path, (directory, _))| (path.as_str(), directory)).collect();
        self.written.some.extend(unseen.values().map(|directory| (index, directory.inode)));
        let look = |path: &str, location: &Path| {
            let metadata = fs::metadata(location)?;
            if unseen.remove(path) != Some(&Directory::new(location, &metadata)) {
                self.moved.insert((index, path.to_owned()), location.to_owned());
            }
            Ok(metadata)
        };
        let Hierarchy { top, directory, .. } = &hierarchies[index];
        walk_from(top, directory, self.max_bytes, look, |_, _, _| {});
        self.moved.extend(
            unseen
                .into_iter()
                .map(|(path, directory)| ((index, path.to_owned()), directory.location.clone())),
        );
    }

    fn start_over(&mut self, hierarchies: &[Hierarchy]) {
        let limit = read_text("/proc/sys/fs/inotify/max_user_watches")
            .ok()
            .and_then(|text| text.trim().parse().ok());
        *self = Trees {
            checked_at: Some(Instant::now()),
            // Other programs need them too.
            most_watches: limit.unwrap_or(8192) / 3,
            written: DirtyCgroups { all: true, ..DirtyCgroups::default() },
            has_complained: self.has_complained,
            ..Trees::new(self.max_bytes)
        };
        if hierarchies.iter().any(|hierarchy| hierarchy.live) {
            let made = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
                .map_err(io::Error::from);
            self.notifier =
                made.inspect_err(|error| self.complain(error, "max_user_instances")).ok();
        }
    }

    fn take_events(&mut self) {
        let Some(notifier) = &self.notifier else { return };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(notifier, &mut buffer);
        loop {
            let event = match events.next() {
                Ok(event)
                    if !event
                        .events()
                        .intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) =>
                {
                    event
                }
                Err(Errno::AGAIN) => return,
                Err(Errno::INTR) => continue,
                _ => return self.checked_at = None,
            };
            let (Some((index, parent)), Some(name)) =
                (self.watches.get(&event.wd()), event.file_name())
            else {
                continue;
            };
            let Some((directory, _)) =
                self.trees[index].as_ref().and_then(|tree| tree.cgroups.get(parent))
            else {
                continue;
            };
            let name = OsStr::from_bytes(name.to_bytes());
            if event.events().contains(ReadFlags::ISDIR) {
                if is_within_bounds(parent) {
                    let location = directory.location.join(name);
                    self.moved.insert((*index, child_path(parent, name)), location);
                }
            } else if settings::changes_others(name) {
                self.written.all = true;
            } else if !settings::is_changed_by_kernel(name) {
                self.written.some.insert((*index, directory.inode));
            }
            // With nobody collecting, these would grow for ever.
            if self.moved.len() > MAX_MOVED {
                self.moved.clear();
                self.checked_at = None;
            }
        }
    }

    fn remove(&mut self, index: usize, path: &str) {
        let (Some(Some(tree)), Some(notifier)) = (self.trees.get_mut(&index), &self.notifier)
        else {
            return;
        };
        let stem = path.trim_end_matches('/');
        // `0` is the character after `/`.
        let beneath = format!("{stem}/")..format!("{stem}0");
        let mut removed: Vec<_> = tree.cgroups.extract_if(beneath, |_, _| true).collect();
        removed.extend(tree.cgroups.remove_entry(path));
        for (path, (directory, watch)) in removed {
            tree.bytes -= listed_bytes(&path);
            self.watches.remove(&watch);
            self.written.some.insert((index, directory.inode));
            _ = inotify::remove_watch(notifier, watch);
        }
    }

    /// Adds what is at `path` now, if anything is, with all beneath it.
    fn add(
        &mut self,
        index: usize,
        hierarchy: &Hierarchy,
        path: &str,
        location: &Path,
    ) -> io::Result<()> {
        let (Some(Some(tree)), Some(notifier)) = (self.trees.get_mut(&index), &self.notifier)
        else {
            return Ok(());
        };
        if tree.cgroups.contains_key(path) {
            return Ok(());
        }
        let mut flags =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR;
        // It makes every read in the directory a little dearer.
        flags.set(WatchFlags::MODIFY, settings::has_limit_files(hierarchy));
        let mut failure = None;
        let room = self.max_bytes.saturating_sub(tree.bytes);
        // Each is watched before it is looked at, so that no change falls between the two.
        let look = |path: &str, location: &Path| {
            if self.watches.len() >= self.most_watches {
                return Err(Errno::NOSPC.into());
            }
            let watch = inotify::add_watch(notifier, location, flags)?;
            let metadata = fs::metadata(location)
                .inspect_err(|_| _ = inotify::remove_watch(notifier, watch))?;
            let directory = Directory::new(location, &metadata);
            self.written.some.insert((index, directory.inode));
            self.watches.insert(watch, (index, path.to_owned()));
            if tree.cgroups.insert(path.to_owned(), (directory, watch)).is_none() {
                tree.bytes += listed_bytes(path);
            }
            Ok(metadata)
        };
        let unvisited = walk_from(path, location, room, look, |_, _, error| failure = Some(error));
        match failure {
            Some(error) => Err(error),
            None if unvisited > 0 => Err(io::ErrorKind::QuotaExceeded.into()),
            None => Ok(()),
        }
    }

    fn complain(&mut self, error: &io::Error, limit: &str) {
        let is_limit = matches!(Errno::from_io_error(error), Some(Errno::NOSPC | Errno::MFILE));
        if is_limit && !std::mem::replace(&mut self.has_complained, true) {
            tracing::warn!(
                "fs.inotify.{limit} is too low to watch every cgroup, so collections cost more"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use gaugelet_model::snapshot::HierarchyName;

    #[test]
    fn the_periodic_walk_makes_up_for_events_that_never_came() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("old/inner")).unwrap();
        let (directory, top) = (root.path().to_owned(), "/".to_owned());
        let all = [Hierarchy {
            names: vec![HierarchyName::V2],
            directory,
            top,
            live: true,
            namespace_top: None,
        }];
        let mut trees = Trees::new(1 << 20);
        assert!(trees.refresh(&all, &[true]) && trees.is_watched(0));
        fs::rename(root.path().join("old"), root.path().join("new")).unwrap();
        trees.take_events();
        (trees.moved, trees.written) = Default::default();
        assert!(!trees.refresh(&all, &[true]));

        trees.check_next(&all);
        assert!(trees.refresh(&all, &[true]));
        let listed = trees.listing(0, &all[0], &Health::new("test")).cgroups;
        assert_eq!(
            listed.iter().map(|(path, _)| path).collect::<Vec<_>>(),
            ["/", "/new", "/new/inner"]
        );
        assert_eq!((trees.watches.len(), trees.take_written().some.len()), (3, 3));
    }
}
