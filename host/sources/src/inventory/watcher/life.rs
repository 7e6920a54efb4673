//! What is known of one cgroup, in all of its hierarchies, from its first `mkdir` to its last `rmdir`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_cgroupfs::descriptors::OpenFile;
use gaugelet_cgroupfs::directory::Directory;
use gaugelet_model::snapshot::{monotonic_nanos, unix_nanos};
use parking_lot::Mutex;

use super::namespaces::HeldNamespace;
use super::poller::LifeId;
use super::reading::FinalText;
use crate::inventory::layouts::{Kind, Recognised, hash_in};
use crate::ooms::{KillCounter, Kills};

/// The longest that an ending waits for a read that is under way.
const MAX_READ_WAIT: Duration = Duration::from_secs(2);

pub struct Life {
    pub(super) id: LifeId,
    pub path: String,
    /// In Unix nanoseconds.
    pub first_seen: u64,
    /// Its `mkdir` was seen, so `first_seen` is when it began.
    pub is_new: bool,
    /// By its path. Only the tracker can tell whether that is true.
    pub(super) is_container: bool,
    pub(super) kind: Kind,
    /// A container, pod, job or unit that no tenant could have made. These give way last.
    pub(super) is_managed: bool,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// Each directory that the cgroup has had, by hierarchy.
    pub directories: Vec<Option<Directory>>,
    /// The hierarchies in which it still exists.
    pub present: BTreeSet<usize>,
    /// The hierarchies in which it came and went before it could be listed.
    pub missed: BTreeSet<usize>,
    /// The hierarchies in which it was made again, so that its counts there began anew.
    pub remade: BTreeSet<usize>,
    pub end: End,
    /// Counts the signs that a process may have come in.
    pub doubts: u64,
    /// The cgroup was empty at the last visit, and there has been no doubt since.
    pub is_known_empty: bool,
    /// A process was there at the last visit, and its exit will be noticed.
    pub is_known_occupied: bool,
    pub has_run: bool,
    pub new_kills: Kills,
    /// `None` during a visit, and once the life is closed.
    watches: Option<Box<Watches>>,
    is_visited: bool,
    needs_visit: bool,
    is_closed: bool,
    removed: Option<Instant>,
    /// A workload stands for this life.
    is_claimed: bool,
    is_novel: bool,
}

/// What a visit keeps for the next.
#[derive(Default)]
pub struct Watches {
    pub events: Option<OpenFile>,
    pub kills: Option<(OpenFile, KillCounter)>,
    /// The member whose exit is waited for, and its pidfd.
    pub member: Option<(u32, OpenFile)>,
    pub namespace: Option<HeldNamespace>,
    /// When the cgroup was seen to fill, while it stays occupied.
    pub filled_at: Option<Instant>,
    pub was_occupied: bool,
    pub has_looked: bool,
    /// The cgroup's counts when it was last found empty.
    pub cpu_nanos: Option<u64>,
    pub victims: u64,
    pub group_kills: u64,
}

/// How the cgroup ended.
#[derive(Clone, Default)]
pub struct End {
    /// When the last process went, or else the cgroup, in Unix nanoseconds.
    pub ended_at: Option<u64>,
    /// Whatever was read between these two monotonic times is final.
    pub empty_since: Option<u64>,
    pub removed_at: Option<u64>,
    /// The latest text of each wanted table.
    pub texts: Vec<Arc<FinalText>>,
    /// Every wanted file was read after `empty_since`.
    pub is_complete: bool,
    pub had_oom_kill: bool,
    /// An OOM kill is certain to have emptied the cgroup.
    pub was_oom_killed: bool,
}

impl End {
    /// The end of a container whose cgroups have two paths.
    pub fn merged_with(self, other: End) -> End {
        End {
            ended_at: self.ended_at.max(other.ended_at),
            empty_since: self.empty_since.zip(other.empty_since).map(|(own, other)| own.min(other)),
            removed_at: self.removed_at.max(other.removed_at),
            texts: [self.texts, other.texts].concat(),
            is_complete: self.is_complete && other.is_complete,
            had_oom_kill: self.had_oom_kill || other.had_oom_kill,
            was_oom_killed: self.was_oom_killed || other.was_oom_killed,
        }
    }
}

impl Life {
    pub(super) fn new(id: LifeId, path: String, is_new: bool, hierarchies: usize) -> Life {
        let Recognised { kind, enclosure, .. } = Recognised::of(&path);
        let state = State {
            directories: vec![None; hierarchies],
            watches: Some(Box::default()),
            is_novel: is_new,
            ..State::default()
        };
        Life {
            id,
            first_seen: unix_nanos(),
            is_new,
            is_container: kind == Kind::Container || hash_in(&path).is_some(),
            kind,
            is_managed: kind != Kind::Cgroup && !enclosure.may_be_a_tenants(),
            path,
            state: Mutex::new(state),
        }
    }

    pub fn directories(&self) -> Vec<Option<Directory>> {
        self.state.lock().directories.clone()
    }

    pub fn directory_in(&self, hierarchy: usize) -> Option<Directory> {
        self.state.lock().directories[hierarchy].clone()
    }

    /// Takes over the directories that outlast the life `before`, since no event will list them again.
    pub(super) fn inherit_directories(&self, before: &Life) {
        for (hierarchy, directory) in before.directories().into_iter().enumerate() {
            if let Some(directory) = directory.filter(Directory::exists) {
                self.add_directory(hierarchy, directory);
            }
        }
    }

    pub(super) fn add_directory(&self, hierarchy: usize, directory: Directory) {
        let mut state = self.state.lock();
        if state.directories[hierarchy].replace(directory).is_some() {
            state.remade.insert(hierarchy);
        }
        state.present.insert(hierarchy);
        state.is_known_occupied = false;
    }

    pub(super) fn claim(&self) {
        self.state.lock().is_claimed = true;
    }

    pub fn take_kills(&self) -> Kills {
        std::mem::take(&mut self.state.lock().new_kills)
    }

    /// Nothing is final while the cgroup exists, or if it may have been filled after its last reading.
    pub fn end(&self) -> End {
        let state = self.state.lock();
        if state.is_known_empty && state.removed.is_some() {
            return state.end.clone();
        }
        End { empty_since: None, is_complete: false, was_oom_killed: false, ..state.end.clone() }
    }

    pub fn is_being_read(&self) -> bool {
        let state = self.state.lock();
        state.is_visited && state.removed.is_some_and(|at| at.elapsed() < MAX_READ_WAIT)
    }

    pub fn since_removal(&self) -> Option<Duration> {
        Some(self.state.lock().removed?.elapsed())
    }

    /// Whether the cgroup needs a workload made for it. One that is known to have had no process does not.
    pub(super) fn is_unseen(&self) -> bool {
        let state = self.state.lock();
        !state.is_claimed && (state.has_run || !state.is_known_empty)
    }

    pub(super) fn is_reported(&self) -> bool {
        self.is_unseen() || self.state.lock().is_claimed
    }

    /// True once, for a new cgroup.
    pub(super) fn take_novelty(&self) -> bool {
        std::mem::take(&mut self.state.lock().is_novel)
    }

    /// Returns whether that calls for a visit.
    pub(super) fn may_have_filled(&self) -> bool {
        let mut state = self.state.lock();
        state.doubts += 1;
        state.is_known_empty = false;
        !state.is_known_occupied || state.is_visited
    }

    pub(super) fn mark_removed(&self) {
        let mut state = self.state.lock();
        state.removed = Some(Instant::now());
        state.end.removed_at = Some(monotonic_nanos());
        if !state.is_known_empty || state.end.ended_at.is_none() {
            state.end.ended_at = Some(unix_nanos());
        }
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.watches = None;
    }

    /// `None` if another thread is visiting. That thread then looks once more.
    pub(super) fn begin_visit(&self) -> Option<Box<Watches>> {
        let mut state = self.state.lock();
        state.needs_visit = state.is_visited;
        let watches = state.watches.take()?;
        state.is_visited = true;
        Some(watches)
    }

    /// Returns whether another visit was asked for meanwhile.
    pub(super) fn end_visit(&self, watches: Box<Watches>) -> bool {
        let mut state = self.state.lock();
        state.is_visited = false;
        state.watches = (!state.is_closed).then_some(watches);
        state.needs_visit && state.removed.is_none()
    }
}
