//! OOM kills as they happen. A cgroup's own count goes with it, often before any collection has read it.

mod counts;
mod watcher;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::counts::kills_in;
pub use self::watcher::Watcher;
use gaugelet_model::snapshot::Workload;

/// How long a count is kept once its workload is not seen, for one that restarts and is killed again.
const KEPT: Duration = Duration::from_secs(3600);
const MAX_KEPT: usize = 10_000;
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
    /// What is known of it. A workload's are better than a runtime's, since they have the path.
    attributes: Vec<(String, String)>,
}

impl Ledger {
    pub fn add(&self, key: &str, witness: Witness, kills: u64, attributes: &[(String, String)]) {
        let entries = &mut *self.0.lock();
        if entries.len() < MAX_KEPT || entries.contains_key(key) {
            let new = || Entry {
                counts: [0; 2],
                at: Instant::now(),
                is_told: false,
                attributes: attributes.to_vec(),
            };
            let entry = entries.entry(key.to_owned()).or_insert_with(new);
            entry.counts[witness as usize] += kills;
            (entry.at, entry.is_told) = (Instant::now(), false);
        }
    }

    /// Takes a count that is no news, and that no runtime will tell of.
    pub fn begin_at(&self, key: &str, kills: u64) {
        if kills > 0 {
            let entry = Entry {
                counts: [kills; 2],
                at: Instant::now(),
                is_told: true,
                attributes: Vec::new(),
            };
            let entries = &mut *self.0.lock();
            let entry = entries.entry(key.to_owned()).or_insert(entry);
            entry.counts = entry.counts.map(|count| count.max(kills));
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
