//! Following each hierarchy's cgroups, and the writes to them, with inotify instead of a walk.
//!
//! The kernel queues an event before the `mkdir` or `write` returns, so a collection that begins by
//! emptying the queue misses nothing. A hierarchy that cannot be watched whole is walked.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use gaugelet_model::health::Health;
use gaugelet_util::heap::MAX_CAPACITY_FACTOR;
use rustix::fs::inotify::{CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::changes::{Change, DirtyCgroups};
use crate::directory::Directory;
use crate::files::read_text;
use crate::hierarchy::Hierarchy;
use crate::inotify::{Inotify, WatchId, exhausted_sysctl};
use crate::limit_files;
use crate::walk::{self, Listing, child_path, is_within_bounds, listed_bytes, walk};

/// One hierarchy is checked by a walk this often, in case some kernel leaves an event out.
const CHECK_INTERVAL: Duration = Duration::from_secs(120);
/// Past this many changes at once, the trees are built again from nothing.
const MAX_CHANGED: usize = 16_384;
/// A write to one of these moves a process or a thread into the cgroup.
const MEMBER_FILES: [&str; 3] = ["cgroup.procs", "cgroup.threads", "tasks"];

#[derive(Default)]
pub struct Trees {
    /// The budget of each hierarchy's listing. A larger hierarchy is walked, which picks what to keep.
    max_bytes: usize,
    /// `None` at first, and once events have been lost.
    checked_at: Option<Instant>,
    checks: usize,
    inotify: Option<Inotify>,
    max_watches: usize,
    /// The hierarchies that inotify follows, by index.
    trees: HashMap<usize, Tree>,
    /// The hierarchies that inotify cannot follow.
    walked: HashSet<usize>,
    watches: HashMap<WatchId, CgroupKey>,
    wanted: BTreeSet<usize>,
    /// The cgroups that were made, removed or renamed, and that the trees do not show yet.
    changed: BTreeMap<CgroupKey, ChangedCgroup>,
    has_changed: bool,
    changes: Option<Vec<Change>>,
    dirty: DirtyCgroups,
    has_warned: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CgroupKey {
    hierarchy: usize,
    path: String,
}

#[derive(Default)]
struct Tree {
    cgroups: BTreeMap<String, WatchedCgroup>,
    bytes: usize,
}

struct WatchedCgroup {
    directory: Directory,
    watch: WatchId,
}

struct ChangedCgroup {
    location: PathBuf,
    was_made: bool,
}

impl ChangedCgroup {
    fn at(location: &Path) -> ChangedCgroup {
        ChangedCgroup { location: location.to_owned(), was_made: false }
    }
}

impl Trees {
    pub fn new(max_bytes: usize) -> Trees {
        Trees { max_bytes, ..Trees::default() }
    }

    pub fn has_inotify(&self, hierarchy: usize) -> bool {
        self.trees.contains_key(&hierarchy)
    }

    pub fn take_dirty(&mut self) -> DirtyCgroups {
        std::mem::take(&mut self.dirty)
    }

    /// Makes every later update keep its changes, for [`take_changes`](Trees::take_changes).
    pub fn keep_changes(&mut self) {
        self.changes.get_or_insert_default();
    }

    pub fn has_changes(&self) -> bool {
        self.changes.as_ref().is_some_and(|changes| !changes.is_empty())
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        self.changes.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Readable while events wait for [`follow`](Trees::follow).
    pub fn inotify(&self) -> Option<&Inotify> {
        self.inotify.as_ref()
    }

    /// Brings the `wanted` hierarchies up to date. Returns whether any listing may have changed since the last call.
    pub fn refresh(&mut self, hierarchies: &[Hierarchy], wanted: &BTreeSet<usize>) -> bool {
        self.wanted.clone_from(wanted);
        self.take_events();
        if self.checked_at.is_some_and(|at| at.elapsed() > CHECK_INTERVAL) {
            match self.inotify {
                Some(_) => self.check_next(hierarchies),
                None => self.checked_at = None,
            }
        }
        self.apply_changed(hierarchies);
        std::mem::take(&mut self.has_changed) || self.trees.is_empty() || !self.walked.is_empty()
    }

    /// Applies the events that wait, between two refreshes.
    pub fn follow(&mut self, hierarchies: &[Hierarchy]) {
        self.take_events();
        self.apply_changed(hierarchies);
    }

    fn apply_changed(&mut self, hierarchies: &[Hierarchy]) {
        if self.checked_at.is_none() {
            self.reset(hierarchies);
        }
        for index in self.wanted.clone() {
            if !self.has_inotify(index) && !self.walked.contains(&index) {
                self.start_following(index, &hierarchies[index]);
            }
        }
        let changed = std::mem::take(&mut self.changed);
        self.has_changed |= !changed.is_empty();
        // All removals come first, since a renamed cgroup would get the watch of its old name.
        for key in changed.keys() {
            self.remove(key.hierarchy, &key.path);
        }
        for (key, cgroup) in &changed {
            let hierarchy = &hierarchies[key.hierarchy];
            if let Err(error) = self.add(key, hierarchy, cgroup) {
                self.warn_once(&error);
                self.remove(key.hierarchy, &hierarchy.top);
                self.trees.remove(&key.hierarchy);
                self.walked.insert(key.hierarchy);
            }
        }
        self.watches.shrink_to(MAX_CAPACITY_FACTOR * self.watches.len());
    }

    pub fn listing(&self, index: usize, hierarchy: &Hierarchy, health: &Health) -> Listing {
        let Some(tree) = self.trees.get(&index) else {
            return walk::list(hierarchy, self.max_bytes, health);
        };
        let cgroups = tree.cgroups.iter().map(|(path, own)| (path.clone(), own.directory.clone()));
        Listing { cgroups: cgroups.collect(), ..Listing::default() }
    }

    fn start_following(&mut self, index: usize, hierarchy: &Hierarchy) {
        if hierarchy.live && self.inotify.is_some() {
            self.trees.insert(index, Tree::default());
            let top = CgroupKey { hierarchy: index, path: hierarchy.top.clone() };
            self.changed.insert(top, ChangedCgroup::at(&hierarchy.directory));
        } else {
            self.walked.insert(index);
        }
    }

    /// Compares the next hierarchy with a walk. What differs counts as changed, and all of it as dirty.
    fn check_next(&mut self, hierarchies: &[Hierarchy]) {
        self.checked_at = Some(Instant::now());
        self.checks += 1;
        let index = self.checks % hierarchies.len();
        let Some(tree) = self.trees.get(&index) else {
            // The refresh tries inotify on it again.
            self.walked.remove(&index);
            return;
        };
        let key = |path: &str| CgroupKey { hierarchy: index, path: path.to_owned() };
        let mut unseen: BTreeMap<_, _> =
            tree.cgroups.iter().map(|(path, own)| (path.as_str(), &own.directory)).collect();
        unseen.values().for_each(|directory| self.dirty.add(index, directory.inode));
        let compare = |path: &str, location: &Path| {
            let metadata = fs::metadata(location)?;
            if unseen.remove(path) != Some(&Directory::new(location, &metadata)) {
                self.changed.entry(key(path)).or_insert(ChangedCgroup::at(location));
            }
            Ok(metadata)
        };
        let Hierarchy { top, directory, .. } = &hierarchies[index];
        walk(top, directory, self.max_bytes, compare, |_, _, _| {});
        for (path, directory) in unseen {
            self.changed.entry(key(path)).or_insert(ChangedCgroup::at(&directory.location));
        }
    }

    fn reset(&mut self, hierarchies: &[Hierarchy]) {
        let limit = read_text("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
        *self = Trees {
            checked_at: Some(Instant::now()),
            // Other programs need watches too.
            max_watches: limit.trim().parse().unwrap_or(8192) / 3,
            dirty: DirtyCgroups::all(),
            wanted: std::mem::take(&mut self.wanted),
            changes: self.changes.as_ref().map(|_| vec![Change::Reset]),
            has_warned: self.has_warned,
            ..Trees::new(self.max_bytes)
        };
        if hierarchies.iter().any(|hierarchy| hierarchy.live) {
            match Inotify::new(CreateFlags::NONBLOCK) {
                Ok(inotify) => self.inotify = Some(inotify),
                Err(error) => self.warn_once(&error),
            }
        }
    }

    fn take_events(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let outcome = inotify.read_events(|event| {
            if event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT)
                || self.changed.len() + self.changes.as_ref().map_or(0, Vec::len) > MAX_CHANGED
            {
                self.changed.clear();
                self.checked_at = None;
                // The trees will be rebuilt, and a queue that fills this fast may never be empty.
                return ControlFlow::Break(());
            }
            if let Some(parent) = self.watches.get(&event.wd())
                && let Some(name) = event.file_name()
                && let Some(tree) = self.trees.get(&parent.hierarchy)
                && let Some(WatchedCgroup { directory, .. }) = tree.cgroups.get(&parent.path)
            {
                let name = OsStr::from_bytes(name.to_bytes());
                if event.events().contains(ReadFlags::ISDIR) {
                    if is_within_bounds(&parent.path) {
                        let child = CgroupKey { path: child_path(&parent.path, name), ..*parent };
                        let cgroup = ChangedCgroup::at(&directory.location.join(name));
                        self.changed.entry(child).or_insert(cgroup).was_made |=
                            event.events().contains(ReadFlags::CREATE);
                    }
                } else if limit_files::affects_other_cgroups(name) {
                    self.dirty = DirtyCgroups::all();
                } else if !limit_files::is_changed_by_kernel(name) {
                    self.dirty.add(parent.hierarchy, directory.inode);
                    if let Some(changes) = &mut self.changes
                        && MEMBER_FILES.iter().any(|file| name == *file)
                    {
                        changes.push(Change::Joined { path: parent.path.clone() });
                    }
                }
            }
            ControlFlow::Continue(())
        });
        if outcome.is_err() {
            self.checked_at = None;
        }
    }

    /// Forgets the cgroup at `path`, and all beneath it.
    fn remove(&mut self, hierarchy: usize, path: &str) {
        let Some(inotify) = &self.inotify else { return };
        let Some(tree) = self.trees.get_mut(&hierarchy) else { return };
        let stem = path.trim_end_matches('/');
        // `0` is the character after `/`.
        let beneath = format!("{stem}/")..format!("{stem}0");
        let mut removed: Vec<_> = tree.cgroups.extract_if(beneath, |_, _| true).collect();
        removed.extend(tree.cgroups.remove_entry(path));
        for (path, WatchedCgroup { directory, watch }) in removed {
            tree.bytes -= listed_bytes(&path);
            self.watches.remove(&watch);
            self.dirty.add(hierarchy, directory.inode);
            inotify.remove(watch);
            if let Some(changes) = &mut self.changes {
                changes.push(Change::Unlisted { hierarchy, path });
            }
        }
    }

    /// Adds the cgroup that is at its location now, if any is, and all beneath it.
    fn add(
        &mut self,
        key: &CgroupKey,
        hierarchy: &Hierarchy,
        cgroup: &ChangedCgroup,
    ) -> io::Result<()> {
        let Some(inotify) = &self.inotify else { return Ok(()) };
        let Some(tree) = self.trees.get_mut(&key.hierarchy) else { return Ok(()) };
        if tree.cgroups.contains_key(&key.path) {
            return Ok(());
        }
        let mut flags =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR;
        // Watching for writes makes every read in the directory cost a little more.
        flags.set(WatchFlags::MODIFY, limit_files::has_limit_files(hierarchy));
        let bytes_left = self.max_bytes.saturating_sub(tree.bytes);
        // Each cgroup is watched before it is listed, so that no change falls between the two.
        let add_one = |path: &str, location: &Path| {
            if self.watches.len() >= self.max_watches {
                return Err(Errno::NOSPC.into());
            }
            let watch = inotify.add(location, flags)?;
            let metadata = fs::metadata(location).inspect_err(|_| inotify.remove(watch))?;
            let directory = Directory::new(location, &metadata);
            self.dirty.add(key.hierarchy, directory.inode);
            if let Some(changes) = &mut self.changes {
                changes.push(Change::Listed {
                    hierarchy: key.hierarchy,
                    path: path.to_owned(),
                    directory: directory.clone(),
                    is_new: cgroup.was_made,
                });
            }
            self.watches.insert(watch, CgroupKey { path: path.to_owned(), ..*key });
            if tree.cgroups.insert(path.to_owned(), WatchedCgroup { directory, watch }).is_none() {
                tree.bytes += listed_bytes(path);
            }
            Ok(metadata)
        };
        let mut failure = None;
        let unvisited = walk(&key.path, &cgroup.location, bytes_left, add_one, |_, _, error| {
            failure = Some(error)
        });
        if let Some(changes) = &mut self.changes
            && cgroup.was_made
            && !tree.cgroups.contains_key(&key.path)
        {
            changes.push(Change::Missed { hierarchy: key.hierarchy, path: key.path.clone() });
        }
        match failure {
            Some(error) => Err(error),
            None if unvisited > 0 => Err(io::ErrorKind::QuotaExceeded.into()),
            None => Ok(()),
        }
    }

    fn warn_once(&mut self, error: &io::Error) {
        if !self.has_warned
            && let Some(sysctl) = exhausted_sysctl(error)
        {
            self.has_warned = true;
            tracing::warn!("{sysctl} is too low to watch every cgroup, so collections cost more");
        }
    }
}

#[cfg(test)]
mod tests {
    use gaugelet_model::snapshot::HierarchyName;

    use super::*;

    #[test]
    fn the_periodic_walk_makes_up_for_events_that_never_came() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("old/inner")).unwrap();
        let all = [Hierarchy {
            names: vec![HierarchyName::V2],
            directory: root.path().to_owned(),
            top: "/".to_owned(),
            live: true,
            namespace_top: None,
        }];
        let wanted = BTreeSet::from([0]);
        let mut trees = Trees::new(1 << 20);
        assert!(trees.refresh(&all, &wanted) && trees.has_inotify(0));
        fs::rename(root.path().join("old"), root.path().join("new")).unwrap();
        trees.take_events();
        trees.changed.clear();
        trees.take_dirty();
        assert!(!trees.refresh(&all, &wanted));

        trees.check_next(&all);
        assert!(trees.refresh(&all, &wanted));
        let listed = trees.listing(0, &all[0], &Health::new("test")).cgroups;
        assert_eq!(
            listed.iter().map(|(path, _)| path).collect::<Vec<_>>(),
            ["/", "/new", "/new/inner"]
        );
        let dirty = trees.take_dirty();
        assert!(listed.iter().all(|(_, directory)| dirty.contains(0, directory.inode)));
        assert_eq!(trees.watches.len(), 3);
    }
}
