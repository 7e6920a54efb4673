//! Each workload's total of OOM kills, from its runtime and from the kernel.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::snapshot::attribute::{
    ENDED_AT, FINAL, OOM_VICTIM, STARTED_AT, UID, format_time,
};
use gaugelet_model::snapshot::{Workload, unix_nanos};
use parking_lot::Mutex;

/// How long a total outlives its workload, in case that restarts and is killed again.
const RETENTION: Duration = Duration::from_secs(3600);
const MAX_ENTRIES: usize = 10_000;

#[derive(Clone, Copy)]
pub enum ReportedBy {
    Runtime,
    Kernel,
}

/// Kills by container id, or else by cgroup path.
#[derive(Default)]
pub struct OomLedger(Mutex<HashMap<String, Entry>>);

struct Entry {
    /// The runtime and the kernel may both see one kill, so the total is the larger count.
    by_runtime: u64,
    by_kernel: u64,
    last_used: Instant,
    /// The total has grown since the last event.
    needs_event: bool,
    /// When the last kill was, in Unix nanoseconds.
    killed_at: u64,
    attributes: Vec<(String, String)>,
}

impl OomLedger {
    /// `attributes` describe the victim if the inventory never sees it.
    pub fn add(
        &self,
        key: &str,
        by: ReportedBy,
        kills: u64,
        at: Option<u64>,
        attributes: &[(String, String)],
    ) {
        let entries = &mut *self.0.lock();
        if entries.len() >= MAX_ENTRIES && !entries.contains_key(key) {
            return;
        }
        let entry = entries.entry(key.to_owned()).or_insert_with(|| Entry::new(attributes));
        let before = entry.total();
        match by {
            ReportedBy::Runtime => entry.by_runtime += kills,
            ReportedBy::Kernel => entry.by_kernel += kills,
        }
        entry.last_used = Instant::now();
        if entry.total() > before {
            entry.needs_event = true;
            entry.killed_at = at.unwrap_or_else(unix_nanos);
        }
    }

    /// Counts kills from before Gaugelet began, which raise no event.
    pub fn set_baseline(&self, key: &str, kills: u64) {
        if kills > 0 {
            let entries = &mut *self.0.lock();
            let entry = entries.entry(key.to_owned()).or_insert_with(|| Entry::new(&[]));
            entry.by_runtime = entry.by_runtime.max(kills);
            entry.by_kernel = entry.by_kernel.max(kills);
        }
    }

    /// The attributes of an event for each total that has grown. `workload_of` finds the workload that had a key at a time.
    pub fn take_events(
        &self,
        workload_of: impl Fn(&str, u64) -> Option<Arc<Workload>>,
    ) -> Vec<Vec<(String, String)>> {
        let entries = &mut *self.0.lock();
        let mut events = Vec::new();
        for (key, entry) in entries.iter_mut() {
            if entry.last_used.elapsed() > RETENTION
                && (entry.needs_event || workload_of(key, entry.killed_at).is_some())
            {
                entry.last_used = Instant::now();
            }
            if entry.needs_event {
                entry.needs_event = false;
                // A workload's attributes are better than a runtime's, since they have the path.
                if let Some(workload) = workload_of(key, entry.killed_at) {
                    entry.attributes.clone_from(&workload.attributes);
                }
                events.push(entry.event_attributes(key));
            }
        }
        entries.retain(|_, entry| entry.last_used.elapsed() <= RETENTION);
        events
    }
}

impl Entry {
    fn new(attributes: &[(String, String)]) -> Entry {
        Entry {
            by_runtime: 0,
            by_kernel: 0,
            last_used: Instant::now(),
            needs_event: false,
            killed_at: 0,
            attributes: attributes.to_vec(),
        }
    }

    fn total(&self) -> u64 {
        self.by_runtime.max(self.by_kernel)
    }

    fn event_attributes(&self, key: &str) -> Vec<(String, String)> {
        let mut victim_kind = "container";
        let mut attributes = Vec::new();
        for (name, value) in &self.attributes {
            match name.as_str() {
                "kind" => victim_kind = value,
                // Without these, no plugin takes the event for a container or a part of one.
                "parent" | "container.id" | "network.owner" => {}
                UID => attributes.push((OOM_VICTIM.to_owned(), value.clone())),
                STARTED_AT | ENDED_AT | FINAL => {}
                _ if name.starts_with("exit.") => {}
                _ => attributes.push((name.clone(), value.clone())),
            }
        }
        attributes.push(("kind".to_owned(), "oom".to_owned()));
        attributes.push(("oom.of".to_owned(), victim_kind.to_owned()));
        attributes.push(("oom.kills".to_owned(), self.total().to_string()));
        let uid = format!("oom-{:08x}-{}", crc32fast::hash(key.as_bytes()), self.killed_at);
        attributes.push((UID.to_owned(), uid));
        attributes.push((ENDED_AT.to_owned(), format_time(self.killed_at)));
        attributes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(ledger: &OomLedger) -> Vec<String> {
        let attributes = ledger.take_events(|_, _| None).concat().into_iter();
        attributes.filter(|(name, _)| name == "oom.kills").map(|(_, kills)| kills).collect()
    }

    #[test]
    fn a_baseline_raises_no_event_and_a_kill_that_both_report_counts_once() {
        let ledger = OomLedger::default();
        ledger.set_baseline("web", 3);
        assert!(totals(&ledger).is_empty());
        ledger.add("web", ReportedBy::Runtime, 1, None, &[]);
        assert_eq!(totals(&ledger), ["4"]);
        ledger.add("web", ReportedBy::Kernel, 1, None, &[]);
        assert!(totals(&ledger).is_empty());
    }
}
