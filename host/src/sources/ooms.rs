//! OOM kills as they happen. A cgroup's own count goes with it, often before any collection has read it.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::files::{is_absence, read_text};
use super::health::Health;
use crate::snapshot::Workload;

/// How long a count is kept once its workload is not seen, for one that restarts and is killed again.
const KEPT: Duration = Duration::from_secs(3600);
const MOST_KEPT: usize = 10_000;
/// A small share of the usual `fs.inotify.max_user_watches`, which other programs need too.
const MOST_WATCHES: usize = 4096;
/// v1 raises an alarm each time a task finds no memory, which one victim may do several times.
const ALARMS_OF_ONE_KILL: Duration = Duration::from_millis(250);

/// Both may see one kill, so their counts are kept apart.
#[derive(Clone, Copy)]
pub enum Witness {
    Runtime,
    Kernel,
}

/// Kills by container id, or else by cgroup path.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<HashMap<String, Entry>>>);

struct Entry {
    counts: [u64; 2],
    at: Instant,
    is_told: bool,
    /// By the runtime's clock.
    last_alarm: Option<Duration>,
    /// What is known of it. A workload's are better than a runtime's, since they have the path.
    attributes: Vec<(String, String)>,
}

impl Ledger {
    pub fn add(&self, key: &str, witness: Witness, kills: u64, attributes: &[(String, String)]) {
        let entries = &mut *self.0.lock();
        if entries.len() < MOST_KEPT || entries.contains_key(key) {
            let new = || Entry {
                counts: [0; 2],
                at: Instant::now(),
                is_told: false,
                last_alarm: None,
                attributes: attributes.to_vec(),
            };
            let entry = entries.entry(key.to_owned()).or_insert_with(new);
            entry.counts[witness as usize] += kills;
            (entry.at, entry.is_told) = (Instant::now(), false);
        }
    }

    /// Counts a runtime's event as a kill, unless it came close to the last. `at` is the time that the event carries.
    pub fn add_alarm(&self, key: &str, at: Option<Duration>, attributes: &[(String, String)]) {
        let last = self.0.lock().get(key).and_then(|entry| entry.last_alarm);
        if last.zip(at).is_none_or(|(last, at)| at.abs_diff(last) > ALARMS_OF_ONE_KILL) {
            self.add(key, Witness::Runtime, 1, attributes);
        }
        if let Some(entry) = self.0.lock().get_mut(key) {
            entry.last_alarm = at;
        }
    }

    /// Takes a count that is no news, and that no runtime will tell of.
    pub fn begin_at(&self, key: &str, kills: u64) {
        if kills > 0 {
            let entry = Entry {
                counts: [kills, 0],
                at: Instant::now(),
                is_told: true,
                last_alarm: None,
                attributes: Vec::new(),
            };
            self.0.lock().entry(key.to_owned()).or_insert(entry);
        }
    }

    /// The attributes of an event for each count that has grown. `workload_of` may know better what a key stands for.
    pub fn take_news(
        &self,
        mut workload_of: impl FnMut(&str) -> Option<Arc<Workload>>,
    ) -> Vec<Vec<(String, String)>> {
        let entries = &mut *self.0.lock();
        entries.retain(|key, entry| {
            if entry.at.elapsed() > KEPT && (!entry.is_told || workload_of(key).is_some()) {
                entry.at = Instant::now();
            }
            entry.at.elapsed() <= KEPT
        });
        let news = entries.iter_mut().filter(|(_, entry)| !entry.is_told).map(|(key, entry)| {
            entry.is_told = true;
            if let Some(workload) = workload_of(key) {
                entry.attributes.clone_from(&workload.attributes);
            }
            // With no `container.id`, nothing that counts containers takes it for one.
            let kept = entry.attributes.iter().filter(|(name, _)| {
                !matches!(name.as_str(), "kind" | "parent" | "container.id" | "network.owner")
            });
            let victim = entry
                .attributes
                .iter()
                .find(|(name, _)| name == "kind")
                .map_or("container", |(_, kind)| kind);
            let own = [
                ("kind", "oom".to_owned()),
                ("oom.of", victim.to_owned()),
                ("oom.kills", entry.counts[0].max(entry.counts[1]).to_string()),
            ];
            kept.cloned().chain(own.map(|(name, value)| (name.to_owned(), value))).collect()
        });
        news.collect()
    }
}

/// Watches `memory.events` on cgroup v2. v1 has only a way that writes to the cgroup.
pub struct Watcher {
    /// Started at the first watch. `Some(None)` if that failed.
    notifier: Option<Option<Arc<OwnedFd>>>,
    watched: Arc<Mutex<HashMap<i32, Watched>>>,
    ledger: Ledger,
    health: Health,
}

struct Watched {
    key: String,
    file: PathBuf,
    kills: u64,
}

impl Watcher {
    pub fn new(ledger: Ledger, health: Health) -> Watcher {
        Watcher { notifier: None, watched: Arc::default(), ledger, health }
    }

    /// Returns what [`forget`](Watcher::forget) takes. Without a watch, only a kill just before the end can be missed.
    pub fn watch(&mut self, key: &str, cgroup: &Path) -> Option<i32> {
        let file = cgroup.join("memory.events");
        if !file.exists() || self.watched.lock().len() >= MOST_WATCHES {
            return None;
        }
        if self.notifier.is_none() {
            self.notifier = Some(
                self.start().inspect_err(|error| self.complain(error, "max_user_instances")).ok(),
            );
        }
        let mut watched = self.watched.lock();
        let added =
            inotify::add_watch(self.notifier.as_ref()?.as_ref()?, &file, WatchFlags::MODIFY)
                .map_err(Into::into);
        let number = added.inspect_err(|error| self.complain(error, "max_user_watches")).ok()?;
        watched.insert(number, Watched { key: key.to_owned(), file, kills: 0 });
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
        thread::Builder::new().name("ooms".to_owned()).spawn(move || {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut events = inotify::Reader::new(&own, &mut buffer);
            loop {
                match events.next() {
                    Ok(event) if event.events().contains(ReadFlags::MODIFY) => {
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
    let Some(file) = watched.lock().get(&number).map(|one| one.file.clone()) else { return };
    let kills = kills_in(&file);
    if let Some(one) = watched.lock().get_mut(&number).filter(|one| kills > one.kills) {
        ledger.add(
            &one.key,
            Witness::Kernel,
            kills - std::mem::replace(&mut one.kills, kills),
            &[],
        );
    }
}

/// From v2's `memory.events` or v1's `memory.oom_control`.
pub fn kills_in(file: &Path) -> u64 {
    let text = read_text(file).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kills_after(alarms: &[(&str, Option<u64>)]) -> u64 {
        let ledger = Ledger::default();
        for (key, millis) in alarms {
            ledger.add_alarm(key, millis.map(Duration::from_millis), &[]);
        }
        let news = ledger.take_news(|_| None).concat();
        let counts = news.iter().filter(|(name, _)| name == "oom.kills");
        counts.map(|(_, kills)| kills.parse::<u64>().unwrap()).sum()
    }

    #[test]
    fn a_burst_of_alarms_from_one_container_is_one_kill() {
        assert_eq!(kills_after(&[("a", Some(531)), ("a", Some(534)), ("a", Some(536))]), 1);
        assert_eq!(kills_after(&[("a", Some(531)), ("a", Some(534)), ("a", Some(2130))]), 2);
        assert_eq!(kills_after(&[("a", Some(531)), ("b", Some(534))]), 2);
        assert_eq!(kills_after(&[("a", None), ("a", None)]), 2);
    }
}
