//! Learning of OOM kills from inotify on cgroup v2's `memory.events`. v1's only notification needs a
//! write to the cgroup, so it is not used.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use gaugelet_cgroupfs::blocking::Guard;
use gaugelet_cgroupfs::files::is_absence;
use gaugelet_cgroupfs::inotify::{Inotify, WatchId, exhausted_sysctl};
use gaugelet_model::health::Health;
use parking_lot::Mutex;
use rustix::fs::inotify::{CreateFlags, ReadFlags, WatchFlags};

use super::counts::{Counts, kills_as_a_group};
use super::ledger::{OomLedger, ReportedBy};

/// A small share of the usual `fs.inotify.max_user_watches`, which other programs need too.
const MAX_WATCHES: usize = 4096;
/// The processes of a group are killed and counted one by one. Kills within this time belong to the group's.
const GROUP_KILL_WINDOW: Duration = Duration::from_millis(250);

pub struct OomListener {
    /// Started, with its thread, for the first cgroup.
    inotify: Option<Arc<Inotify>>,
    has_tried_to_start: bool,
    shared: Arc<Shared>,
}

struct Shared {
    cgroups: Mutex<HashMap<WatchId, CgroupKills>>,
    ledger: OomLedger,
    health: Health,
}

struct CgroupKills {
    key: String,
    directory: PathBuf,
    /// `None` until the first read of a cgroup that is not new. That read is a baseline.
    counts: Option<Counts>,
    is_group: bool,
    group_killed_at: Option<Instant>,
}

impl OomListener {
    pub fn new(ledger: OomLedger, health: Health) -> OomListener {
        let shared = Arc::new(Shared { cgroups: Mutex::default(), ledger, health });
        OomListener { inotify: None, has_tried_to_start: false, shared }
    }

    /// Starts to count a cgroup's kills under `key`. The kills that it already has raise an event only
    /// if it `is_new`. If this fails, only a kill just before the cgroup's end can be missed.
    pub fn add(&mut self, key: &str, directory: &Path, is_new: bool) -> Option<WatchId> {
        let file = directory.join("memory.events");
        if !file.exists() || self.shared.cgroups.lock().len() >= MAX_WATCHES {
            return None;
        }
        if !self.has_tried_to_start {
            self.has_tried_to_start = true;
            self.inotify = self.start().inspect_err(|error| self.report(error)).ok();
        }
        let cgroup = CgroupKills {
            key: key.to_owned(),
            directory: directory.to_owned(),
            counts: is_new.then(Counts::default),
            is_group: kills_as_a_group(directory).unwrap_or(false),
            group_killed_at: None,
        };
        let added = self.inotify.as_ref()?.add(&file, WatchFlags::MODIFY);
        let watch = added.inspect_err(|error| self.report(error)).ok()?;
        self.shared.cgroups.lock().insert(watch, cgroup);
        self.shared.read(watch);
        Some(watch)
    }

    pub fn remove(&self, watch: WatchId) {
        if self.shared.cgroups.lock().remove(&watch).is_some()
            && let Some(inotify) = &self.inotify
        {
            inotify.remove(watch);
        }
    }

    fn start(&self) -> io::Result<Arc<Inotify>> {
        let inotify = Arc::new(Inotify::new(CreateFlags::empty())?);
        let for_thread = inotify.clone();
        let shared = self.shared.clone();
        thread::Builder::new().name("ooms".to_owned()).spawn(move || shared.listen(&for_thread))?;
        Ok(inotify)
    }

    fn report(&self, error: &io::Error) {
        if is_absence(error) {
            return;
        }
        let cause = match exhausted_sysctl(error) {
            Some(sysctl) => format!("{sysctl} is used up"),
            None => error.to_string(),
        };
        self.shared.health.error(format_args!(
            "cannot watch for OOM kills ({cause}); one just before a cgroup's end may be missed"
        ));
    }
}

impl Shared {
    fn listen(&self, inotify: &Inotify) {
        let outcome = inotify.read_events(|event| {
            if event.events().contains(ReadFlags::MODIFY) {
                let _guard = Guard::new(&self.health);
                self.read(event.wd());
            }
            ControlFlow::Continue(())
        });
        if let Err(error) = outcome {
            tracing::warn!("OOM kills are no longer watched for: {error}");
        }
    }

    /// Reads a cgroup's counts, without holding the lock, and adds new kills to the ledger.
    fn read(&self, watch: WatchId) {
        let directory = self.cgroups.lock().get(&watch).map(|cgroup| cgroup.directory.clone());
        let Some(directory) = directory else { return };
        let Some(now) = Counts::of(&directory) else { return };
        // The kill may have ended the cgroup by now, and then the setting last seen stands.
        let is_group = if now.kills > 0 { kills_as_a_group(&directory) } else { None };
        if let Some(cgroup) = self.cgroups.lock().get_mut(&watch) {
            cgroup.is_group = is_group.unwrap_or(cgroup.is_group);
            cgroup.update(now, &self.ledger);
        }
    }
}

impl CgroupKills {
    fn update(&mut self, now: Counts, ledger: &OomLedger) {
        let Some(before) = self.counts else {
            self.counts = Some(now);
            ledger.set_baseline(&self.key, now.events_since(Counts::default(), self.is_group));
            return;
        };
        // Two threads read the file, so an older text can come after a newer one.
        if now.kills < before.kills {
            return;
        }
        self.counts = Some(now);
        if now.groups.unwrap_or(0) > before.groups.unwrap_or(0) {
            self.group_killed_at = Some(Instant::now());
        } else if self.group_killed_at.is_some_and(|at| at.elapsed() < GROUP_KILL_WINDOW) {
            return;
        }
        let events = now.events_since(before, self.is_group);
        if events > 0 {
            ledger.add(&self.key, ReportedBy::Kernel, events, &[]);
        }
    }
}
