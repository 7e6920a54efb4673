//! Watching every cgroup from its `mkdir` to its `rmdir`, and reading it the moment that it empties.
//!
//! The events of the [`Trees`] make and end a [`Life`] for each cgroup, in `lives`. The `poller`'s
//! threads `visit` a life when its cgroup may have filled or emptied, and take the final `reading`.
//! No visit takes a lock that a collection holds for long. `docs/endings.md` has the method.

mod life;
mod lives;
mod namespaces;
mod occupancy;
mod poller;
mod reading;
mod visit;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use gaugelet_cgroupfs::changes::Change;
use gaugelet_cgroupfs::descriptors::FdBudget;
use gaugelet_cgroupfs::mounts::Hierarchy;
use gaugelet_cgroupfs::trees::Trees;
use gaugelet_cgroupfs::walk::Listing;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{EndingSignal, unix_nanos};
use parking_lot::{Mutex, MutexGuard};

pub use self::life::{End, Life};
use self::lives::Lives;
use self::poller::{Cause, Event, LifeId, Poller};
use self::reading::FileReader;
pub use self::reading::{Content, CounterReader, FinalText, WantedFile, WantedFiles};
use self::visit::Visitor;
use super::layouts::hash_in;
use super::outcomes::Outcomes;
use crate::runtimes::{EndedCgroup, Runtimes};

/// A removed cgroup's files stay open this long, so that a notification that is on its way still counts.
const GRACE: Duration = Duration::from_millis(20);
/// How often an ending that is held is looked at again.
const HOLD_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The pause after inotify events that change no cgroup. Each change of a `memory.events` raises some.
const QUIET_PAUSE: Duration = Duration::from_millis(5);
/// How often an ending that a collection has held back is offered again, at the least.
const REMINDER_INTERVAL: Duration = Duration::from_millis(500);
/// The timer of that reminder. No life has this id.
const REMINDER: LifeId = 0;

/// What the feed gives the watcher.
#[derive(Clone)]
pub struct WatcherSetup {
    pub runtimes: Runtimes,
    pub descriptors: Arc<FdBudget>,
    pub wanted: Arc<Mutex<Arc<WantedFiles>>>,
    pub signal: Arc<Mutex<Option<EndingSignal>>>,
    pub outcomes: Outcomes,
    pub health: Health,
}

/// What the watcher needs to know of the machine.
pub struct Machine {
    pub hierarchies: Vec<Hierarchy>,
    /// `proc/`, if it has the pids that cgroups list.
    pub proc: Option<PathBuf>,
    /// v1 lists only the members that our pid namespace has, so elsewhere an empty list proves nothing.
    pub sees_all_pids: bool,
    pub max_lives: usize,
}

/// The threads end when this is dropped.
pub struct Watcher(Arc<Shared>);

struct Shared {
    trees: Arc<Mutex<Trees>>,
    lives: Lives,
    visitor: Visitor,
    poller: Arc<Poller>,
    setup: WatcherSetup,
}

impl Watcher {
    /// The trees must not have been refreshed yet.
    pub fn start(
        trees: Arc<Mutex<Trees>>,
        machine: Machine,
        setup: WatcherSetup,
    ) -> io::Result<Watcher> {
        let poller = Arc::new(Poller::new()?);
        let lives = Lives::new(&machine.hierarchies, machine.max_lives, setup.outcomes.clone());
        let visitor = Visitor {
            files: FileReader::new(setup.wanted.clone()),
            namespaces: machine.proc.map(namespaces::Namespaces::new),
            hierarchies: machine.hierarchies,
            sees_all_pids: machine.sees_all_pids,
            poller: poller.clone(),
            descriptors: setup.descriptors.clone(),
            health: setup.health.clone(),
        };
        let shared = Arc::new(Shared { trees, lives, visitor, poller, setup });
        let for_threads = shared.clone();
        shared.poller.start(Arc::new(move |event| for_threads.handle(event)))?;
        shared.trees.lock().keep_changes();
        Ok(Watcher(shared))
    }

    /// Call this after each refresh, under the same lock.
    pub fn catch_up(&self, trees: &mut Trees) {
        self.0.catch_up(trees);
    }

    /// Takes the cgroups of a hierarchy that inotify does not follow from a walk.
    pub fn match_walk(&self, hierarchy: usize, listing: &Listing) {
        self.0.visit_soon(self.0.lives.match_walk(hierarchy, listing));
    }

    /// Asks for another collection in a while.
    pub fn remind(&self) {
        self.0.poller.schedule(REMINDER, REMINDER_INTERVAL);
    }

    /// The cgroups that exist. The caller follows them from now on, so they never count as unseen.
    pub fn claim_live(&self) -> Vec<Arc<Life>> {
        let live = self.0.lives.live();
        live.iter().for_each(|life| life.claim());
        live
    }

    /// The cgroups that were removed before any collection saw them, oldest first.
    pub fn take_unseen(&self) -> Vec<Arc<Life>> {
        self.0.lives.take_unseen()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.poller.stop();
    }
}

impl Shared {
    fn handle(&self, event: Event) {
        match event {
            Event::Inotify => {
                self.poller.keep_to_share_of_cpu();
                let mut trees = self.trees.lock();
                trees.follow(&self.visitor.hierarchies);
                if !trees.has_changes() {
                    MutexGuard::unlocked(&mut trees, || thread::sleep(QUIET_PAUSE));
                }
                self.catch_up(&mut trees);
            }
            Event::Life(REMINDER, _) => self.signal(),
            Event::Life(id, cause) => {
                let Some(life) = self.lives.get(id) else { return };
                if cause == Cause::Notified {
                    life.may_have_filled();
                }
                match life.since_removal() {
                    Some(elapsed) => self.finish(&life, elapsed),
                    None if self.visitor.visit(&life) => self.signal(),
                    None => {}
                }
            }
        }
    }

    fn catch_up(&self, trees: &mut Trees) {
        let changes = trees.take_changes();
        let is_reset = changes.iter().any(|change| matches!(change, Change::Reset));
        self.visit_soon(self.lives.apply(changes));
        if let Some(inotify) = trees.inotify()
            && let Err(error) = self.poller.watch_inotify(inotify, is_reset)
        {
            self.setup.health.error(format_args!("cannot wait for new cgroups: {error}"));
        }
    }

    fn visit_soon(&self, lives: Vec<Arc<Life>>) {
        for life in lives {
            // A runtime that is polled may forget a short container before its next list.
            if life.is_container && life.take_novelty() {
                self.setup.runtimes.refresh();
            }
            self.poller.schedule(life.id, Duration::ZERO);
        }
    }

    /// Closes a removed cgroup's files, and asks for a collection once its ending is complete.
    fn finish(&self, life: &Life, since_removal: Duration) {
        if since_removal < GRACE {
            return self.poller.schedule(life.id, GRACE - since_removal);
        }
        life.close();
        if life.is_reported() {
            if life.is_being_read() || self.awaits_runtime(life) {
                return self.poller.schedule(life.id, HOLD_POLL_INTERVAL.max(since_removal / 10));
            }
            self.signal();
        }
        self.lives.forget(life.id);
    }

    fn awaits_runtime(&self, life: &Life) -> bool {
        let Some(container_id) = hash_in(&life.path) else { return false };
        let end = life.end();
        let cgroup = EndedCgroup {
            container_id,
            first_seen: life.first_seen,
            ended_at: end.ended_at.unwrap_or_else(unix_nanos),
            had_oom_kill: end.had_oom_kill,
            container: None,
        };
        self.setup.runtimes.describe_ended(cgroup).awaited_until.is_some()
    }

    fn signal(&self) {
        let signal = self.setup.signal.lock().clone();
        if let Some(signal) = signal {
            signal();
        }
    }
}
