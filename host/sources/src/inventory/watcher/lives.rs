//! Making and ending lives as the trees change.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use gaugelet_cgroupfs::changes::Change;
use gaugelet_cgroupfs::directory::Directory;
use gaugelet_cgroupfs::mounts::Hierarchy;
use gaugelet_cgroupfs::walk::{Listing, is_within_bounds};
use gaugelet_util::heap::MAX_CAPACITY_FACTOR;
use parking_lot::Mutex;

use super::life::Life;
use super::poller::LifeId;
use crate::inventory::outcomes::{Outcome, Outcomes};
use crate::inventory::uid::rank_of;

/// How many cgroups that no collection saw may wait for one. Those that are not managed get half.
const MAX_UNSEEN: usize = 8192;

pub struct Lives {
    index: Mutex<Index>,
    /// Has a lock of its own, which is never held for long, since a final read needs it.
    by_id: Mutex<HashMap<LifeId, Arc<Life>>>,
    /// Whether each hierarchy is the kernel's, and not a captured tree.
    is_live: Vec<bool>,
    ranks: Vec<usize>,
    max_lives: usize,
    outcomes: Outcomes,
}

#[derive(Default)]
struct Index {
    by_path: HashMap<String, Arc<Life>>,
    unseen: Vec<Arc<Life>>,
    last_id: LifeId,
    /// The paths that were removed in this batch of changes and the one before.
    just_removed: [HashSet<String>; 2],
    to_visit: Vec<Arc<Life>>,
}

impl Lives {
    pub fn new(hierarchies: &[Hierarchy], max_lives: usize, outcomes: Outcomes) -> Lives {
        let is_live = hierarchies.iter().map(|hierarchy| hierarchy.live).collect();
        let ranks = hierarchies.iter().map(rank_of).collect();
        let (index, by_id) = Default::default();
        Lives { index, by_id, is_live, ranks, max_lives, outcomes }
    }

    pub fn get(&self, id: LifeId) -> Option<Arc<Life>> {
        self.by_id.lock().get(&id).cloned()
    }

    pub fn forget(&self, id: LifeId) {
        let mut by_id = self.by_id.lock();
        by_id.remove(&id);
        let capacity = MAX_CAPACITY_FACTOR * by_id.len();
        by_id.shrink_to(capacity);
    }

    pub fn live(&self) -> Vec<Arc<Life>> {
        self.index.lock().by_path.values().cloned().collect()
    }

    pub fn take_unseen(&self) -> Vec<Arc<Life>> {
        let mut unseen = std::mem::take(&mut self.index.lock().unseen);
        unseen.retain(|life| life.is_unseen());
        unseen
    }

    /// Returns the lives that need a visit.
    pub fn apply(&self, changes: Vec<Change>) -> Vec<Arc<Life>> {
        if changes.is_empty() {
            return Vec::new();
        }
        let index = &mut *self.index.lock();
        index.just_removed = [HashSet::new(), std::mem::take(&mut index.just_removed[0])];
        let mut missed = Vec::new();
        for change in changes {
            match change {
                Change::Listed { hierarchy, path, directory, is_new } => {
                    self.add(index, hierarchy, &path, directory, is_new)
                }
                Change::Unlisted { hierarchy, path } => {
                    self.remove_if_gone(index, hierarchy, &path)
                }
                Change::Missed { hierarchy, path } => missed.push((hierarchy, path)),
                Change::Joined { path } => index.doubt_upward(&path),
                Change::Reset => self.doubt_all(index),
            }
        }
        for (hierarchy, path) in missed {
            self.note_missed(index, hierarchy, &path);
        }
        index.by_path.shrink_to(MAX_CAPACITY_FACTOR * index.by_path.len());
        std::mem::take(&mut index.to_visit)
    }

    /// As [`apply`](Lives::apply), for a hierarchy that raises no events.
    pub fn match_walk(&self, hierarchy: usize, listing: &Listing) -> Vec<Arc<Life>> {
        let index = &mut *self.index.lock();
        index.just_removed = Default::default();
        let listed: HashSet<&str> = listing.cgroups.iter().map(|(path, _)| path.as_str()).collect();
        let unlisted = index.by_path.keys().filter(|path| !listed.contains(path.as_str()));
        for path in unlisted.cloned().collect::<Vec<_>>() {
            self.remove_if_gone(index, hierarchy, &path);
        }
        for (path, directory) in &listing.cgroups {
            self.add(index, hierarchy, path, directory.clone(), false);
        }
        std::mem::take(&mut index.to_visit)
    }

    fn add(
        &self,
        index: &mut Index,
        hierarchy: usize,
        path: &str,
        directory: Directory,
        is_new: bool,
    ) {
        if path == "/" || !self.is_live[hierarchy] {
            return;
        }
        let life = match index.by_path.get(path).cloned() {
            None => self.begin(index, path, is_new),
            Some(known) => match known.directory_in(hierarchy) {
                None => Some(known),
                Some(same) if same == directory => return,
                Some(_) if self.still_exists(&known) => Some(known),
                // The cgroup has been made again, so the one before has gone.
                Some(_) => {
                    self.end(index, path);
                    self.begin(index, path, is_new).inspect(|life| life.inherit_directories(&known))
                }
            },
        };
        if let Some(life) = life {
            life.add_directory(hierarchy, directory);
        }
        // A process may have joined before the directory was watched.
        index.doubt_upward(path);
    }

    fn still_exists(&self, life: &Life) -> bool {
        let ranked = self.ranks.iter().zip(life.directories());
        let first =
            ranked.filter_map(|(rank, own)| Some((rank, own?))).min_by_key(|(rank, _)| *rank);
        first.is_some_and(|(_, directory)| directory.exists())
    }

    /// A cgroup's directories come and go one by one, so only some of them may have been missed.
    fn note_missed(&self, index: &mut Index, hierarchy: usize, path: &str) {
        if let Some(life) = index.by_path.get(path) {
            life.state.lock().missed.insert(hierarchy);
        } else if !index.just_removed.iter().any(|paths| paths.contains(path))
            && self.begin(index, path, true).is_some()
        {
            self.end(index, path);
        }
        index.doubt_upward(path);
    }

    fn remove_if_gone(&self, index: &mut Index, hierarchy: usize, path: &str) {
        let Some(life) = index.by_path.get(path).cloned() else { return };
        let Some(directory) = life.directory_in(hierarchy) else { return };
        if directory.exists() {
            return;
        }
        let mut state = life.state.lock();
        let was_present = state.present.remove(&hierarchy);
        let is_gone = state.present.is_empty();
        drop(state);
        if is_gone {
            self.end(index, path);
        } else if was_present {
            index.to_visit.push(life);
        }
    }

    fn doubt_all(&self, index: &mut Index) {
        // The first listing has lost nothing.
        self.outcomes.count(Outcome::Unwatched, u64::from(index.last_id > 0));
        for life in index.by_path.values().cloned().collect::<Vec<_>>() {
            life.may_have_filled();
            for hierarchy in 0..self.is_live.len() {
                self.remove_if_gone(index, hierarchy, &life.path);
            }
            index.to_visit.push(life);
        }
    }

    fn begin(&self, index: &mut Index, path: &str, is_new: bool) -> Option<Arc<Life>> {
        if !is_within_bounds(path) {
            return None;
        }
        let life =
            Arc::new(Life::new(index.last_id + 1, path.to_owned(), is_new, self.is_live.len()));
        let mut by_id = self.by_id.lock();
        if by_id.len() >= share_of(self.max_lives, &life) {
            self.outcomes.count(Outcome::Unwatched, u64::from(is_new));
            return None;
        }
        index.last_id = life.id;
        by_id.insert(life.id, life.clone());
        index.by_path.insert(path.to_owned(), life.clone());
        Some(life)
    }

    fn end(&self, index: &mut Index, path: &str) {
        let Some((path, life)) = index.by_path.remove_entry(path) else { return };
        index.just_removed[0].insert(path);
        life.mark_removed();
        if life.is_unseen() {
            if index.unseen.len() < share_of(MAX_UNSEEN, &life) {
                index.unseen.push(life.clone());
            } else {
                self.outcomes.count(Outcome::Dropped, 1);
            }
        }
        index.to_visit.push(life);
    }
}

impl Index {
    /// A process may have come into the cgroup, and so into each cgroup around it.
    fn doubt_upward(&mut self, path: &str) {
        for path in Path::new(path).ancestors().filter_map(Path::to_str) {
            if let Some(life) = self.by_path.get(path)
                && life.may_have_filled()
            {
                self.to_visit.push(life.clone());
            }
        }
    }
}

/// A storm of plain cgroups leaves half of each bound to containers, pods, jobs and units.
fn share_of(bound: usize, life: &Life) -> usize {
    if life.is_managed { bound } else { bound / 2 }
}
