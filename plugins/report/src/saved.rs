//! The saved state: a line of JSON for each live workload, which is enough to go on with its figures or
//! to report it if it has gone.
//!
//! The lines are kept, so that a save after an ending need not encode the other workloads again.

use std::collections::BTreeMap;
use std::time::Duration;

use gaugelet_sdk::{log, state};
use serde::Deserialize;

use crate::identity::Identity;
use crate::record::Record;

/// The state counts four times against the memory budget: twice here, and twice in the host.
const MAX_BYTES: usize = 2 << 20;
const LONG_LINE_BYTES: usize = 2 << 10;
/// The host writes a state of this size at once, however often it is saved.
const SMALL_BYTES: usize = 64 << 10;
/// How fast a larger state may wear the disk.
const BYTES_PER_SECOND: f64 = 8192.0;
/// How old the kernel's own counts may get. They matter only to a workload that ends unseen.
const MAX_AGE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
pub struct Entry {
    pub identity: Identity,
    pub record: Record,
    pub has_report: bool,
    /// In Unix seconds.
    pub seen: f64,
}

#[derive(Default)]
pub struct Saved {
    /// By workload number.
    lines: BTreeMap<u64, Box<str>>,
    /// On the monotonic clock.
    renewed_at: Option<Duration>,
    /// The size of the state that the host has.
    bytes: usize,
    /// Whether there is something that a restart would lose.
    pub has_news: bool,
    must_write: bool,
    has_warned: bool,
}

impl Saved {
    /// Also returns the entries that an earlier instance saved, by their ids.
    pub fn load() -> (Saved, BTreeMap<String, Entry>) {
        let text = state::load_bytes().unwrap_or_default();
        let mut entries = BTreeMap::new();
        for entry in serde_json::Deserializer::from_slice(&text).into_iter::<Entry>() {
            match entry {
                Ok(entry) => _ = entries.insert(entry.identity.id.clone(), entry),
                // Refusing to start would cost every later report, and the daemon its start.
                Err(error) => {
                    log::warn(&format!("the rest of its saved state does not fit: {error}"))
                }
            }
        }
        (Saved { bytes: text.len(), ..Saved::default() }, entries)
    }

    pub fn is_due(&self, now: Duration) -> bool {
        let Some(renewed_at) = self.renewed_at else { return true };
        let age = now.saturating_sub(renewed_at);
        let is_affordable =
            self.bytes <= SMALL_BYTES || age.as_secs_f64() * BYTES_PER_SECOND >= self.bytes as f64;
        is_affordable && (self.has_news || age >= MAX_AGE)
    }

    /// Encodes the live workloads anew. If they do not fit, long lines lose their labels, and then
    /// the newest workloads are left out.
    pub fn renew<I: Iterator<Item = (u64, Entry)>>(
        &mut self,
        now: Duration,
        entries: impl Fn() -> I,
    ) {
        let fits = self.fill(entries(), usize::MAX) || self.fill(entries(), LONG_LINE_BYTES);
        if !fits && !std::mem::replace(&mut self.has_warned, true) {
            log::warn(
                "its state has no room for the newest workloads, so a restart would lose their sums",
            );
        }
        self.renewed_at = Some(now);
        self.has_news = false;
        self.must_write = true;
    }

    /// Returns whether all entries fit. A line over `max_labelled` bytes has no labels.
    fn fill(&mut self, entries: impl Iterator<Item = (u64, Entry)>, max_labelled: usize) -> bool {
        self.lines.clear();
        let mut bytes = 0;
        for (number, mut entry) in entries {
            let mut line = encode(&entry);
            if line.len() > max_labelled {
                entry.identity.labels = None;
                line = encode(&entry);
            }
            bytes += line.len();
            if bytes > MAX_BYTES {
                return false;
            }
            self.lines.insert(number, line);
        }
        true
    }

    /// Keeps a workload that has been reported from being reported again after a restart.
    pub fn remove(&mut self, number: u64) {
        self.must_write |= self.lines.remove(&number).is_some();
    }

    /// Brings one workload's line up to date for the next write, if it has one.
    pub fn amend(&mut self, number: u64, entry: impl FnOnce() -> Entry) {
        if let Some(line) = self.lines.get_mut(&number) {
            *line = encode(&entry());
        }
        self.has_news = true;
    }

    pub fn write_if_changed(&mut self) {
        if !std::mem::take(&mut self.must_write) || (self.bytes == 0 && self.lines.is_empty()) {
            return;
        }
        let lines: Vec<&str> = self.lines.values().map(AsRef::as_ref).collect();
        let text = lines.concat();
        self.bytes = text.len();
        state::save_bytes(text.as_bytes());
    }
}

/// As an array, which serde reads back as an [`Entry`].
fn encode(Entry { identity, record, has_report, seen }: &Entry) -> Box<str> {
    let json = serde_json::to_string(&(identity, record, has_report, seen));
    (json.expect("all keys are strings") + "\n").as_str().into()
}
