//! Hearing of OOM kills from the kernel, on cgroup v2.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::counts::{Counts, kills_as_a_group};
use super::{ALARMS_OF_ONE_KILL, Ledger, Witness};
use gaugelet_cgroupfs::blocking::Guard;
use gaugelet_cgroupfs::files::is_absence;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::WorkloadId;

/// A small share of the usual `fs.inotify.max_user_watches`, which other programs need too.
const MAX_WATCHES: usize = 4096;

/// Watches `memory.events` on cgroup v2. v1 has only a way that writes to the cgroup.
pub struct Watcher {
    /// Started at the first watch. `Some(None)` if that failed.
    notifier: Option<Option<Arc<OwnedFd>>>,
    watched: Arc<Mutex<HashMap<i32, Watched>>>,
    /// The newest workload of the collection before. Zero in the first.
    pub known_up_to: WorkloadId,
    ledger: Ledger,
    health: Health,
}

struct Watched {
    key: String,
    cgroup: PathBuf,
    /// `None` until an older cgroup has been read, since what it has by then is no news.
    counts: Option<Counts>,
    is_group: bool,
    group_killed_at: Option<Instant>,
}

impl Watcher {
    pub fn new(ledger: Ledger, health: Health) -> Watcher {
        Watcher { notifier: None, watched: Arc::default(), known_up_to: 0, ledger, health }
    }

    /// Returns what [`forget`](Watcher::forget) takes. Without a watch, only a kill just before the end can be missed.
    pub fn watch(&mut self, workload: WorkloadId, key: &str, cgroup: &Path) -> Option<i32> {
        let file = cgroup.join("memory.events");
        if !file.exists() || self.watched.lock().len() >= MAX_WATCHES {
            return None;
        }
        if self.notifier.is_none() {
            self.notifier = Some(
                self.start().inspect_err(|error| self.complain(error, "max_user_instances")).ok(),
            );
        }
        let is_new = self.known_up_to != 0 && workload > self.known_up_to;
        let one = Watched {
            key: key.to_owned(),
            cgroup: cgroup.to_owned(),
            counts: is_new.then(Counts::default),
            is_group: kills_as_a_group(cgroup).unwrap_or(false),
            group_killed_at: None,
        };
        let added =
            inotify::add_watch(self.notifier.as_ref()?.as_ref()?, &file, WatchFlags::MODIFY)
                .map_err(Into::into);
        let number = added.inspect_err(|error| self.complain(error, "max_user_watches")).ok()?;
        self.watched.lock().insert(number, one);
        note(&self.watched, number, &self.ledger);
        Some(number)
    }

    pub fn forget(&self, number: i32) {
        if let (Some(_), Some(Some(notifier))) =
            (self.watched.lock().remove(&number), &self.notifier)
        {
            _ = inotify::remove_watch(notifier, number);
        }
    }

    fn complain(&self, error: &std::io::Error, limit: &str) {
        if !is_absence(error) {
            let is_limit = matches!(Errno::from_io_error(error), Some(Errno::NOSPC | Errno::MFILE));
            let cause =
                if is_limit { format!("fs.inotify.{limit} is used up") } else { error.to_string() };
            self.health.error(format_args!(
                "cannot watch for OOM kills ({cause}); one just before a cgroup's end may be missed"
            ));
        }
    }

    fn start(&self) -> std::io::Result<Arc<OwnedFd>> {
        let notifier = Arc::new(inotify::init(CreateFlags::CLOEXEC)?);
        let (own, watched, ledger) = (notifier.clone(), self.watched.clone(), self.ledger.clone());
        let health = self.health.clone();
        thread::Builder::new().name("ooms".to_owned()).spawn(move || {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut events = inotify::Reader::new(&own, &mut buffer);
            loop {
                match events.next() {
                    Ok(event) if event.events().contains(ReadFlags::MODIFY) => {
                        let _guard = Guard::new(&health);
                        note(&watched, event.wd(), &ledger)
                    }
                    Ok(_) | Err(Errno::INTR) => {}
                    Err(error) => {
                        return tracing::warn!("OOM kills are no longer watched for: {error}");
                    }
                }
            }
        })?;
        Ok(notifier)
    }
}

fn note(watched: &Mutex<HashMap<i32, Watched>>, number: i32, ledger: &Ledger) {
    let Some(cgroup) = watched.lock().get(&number).map(|one| one.cgroup.clone()) else { return };
    let Some(now) = Counts::of(&cgroup) else { return };
    // The kill may have ended the cgroup by now, and then the setting last seen stands.
    let is_group = if now.kills > 0 { kills_as_a_group(&cgroup) } else { None };
    if let Some(one) = watched.lock().get_mut(&number) {
        one.is_group = is_group.unwrap_or(one.is_group);
        one.update(now, ledger);
    }
}

impl Watched {
    fn update(&mut self, now: Counts, ledger: &Ledger) {
        let Some(before) = self.counts else {
            self.counts = Some(now);
            return ledger.begin_at(&self.key, now.events_since(Counts::default(), self.is_group));
        };
        // Two threads read the file, so an older text can come after a newer one.
        if now.kills < before.kills {
            return;
        }
        self.counts = Some(now);
        if now.groups.unwrap_or(0) > before.groups.unwrap_or(0) {
            self.group_killed_at = Some(Instant::now());
        } else if self.group_killed_at.is_some_and(|at| at.elapsed() < ALARMS_OF_ONE_KILL) {
            // The group's processes are killed, and counted, one by one.
            return;
        }
        let events = now.events_since(before, self.is_group);
        if events > 0 {
            ledger.add(&self.key, Witness::Kernel, events, &[]);
        }
    }
}
