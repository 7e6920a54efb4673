//! The open connections, and which of them is closed when descriptors or memory run short.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::metrics::{Kind, Samples};
use gaugelet_model::report::own_family;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Notify;
use tokio::time::timeout;

const MAX_CONNECTIONS: u64 = 512;
/// A new connection has this long to send its request, however many others arrive.
const MIN_AGE: Duration = Duration::from_millis(250);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// Longer than the usual scrape intervals. Receiving part of a request is no activity, or a request
/// that is sent byte by byte would last for ever.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// If unsent answers hold more than this, not counting the largest, the stalled ones are cut off.
const SOFT_MAX_HELD_BYTES: usize = 32 << 20;
/// Above this, any answer can be cut off.
const MAX_HELD_BYTES: usize = 128 << 20;
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Waiting for a request, for a password check, or for its turn at a route that is no scrape.
    Waiting,
    /// Waiting for a collection, which has a deadline. Such a connection is never evicted.
    Scraping,
    Sending,
    /// Kept alive after an answer.
    Idle,
    Closing,
}

/// Memory that stays allocated until an answer is sent.
#[derive(Clone, Copy)]
pub struct Held {
    /// Identifies the allocation, so that it counts once however many answers share it.
    pub address: usize,
    pub bytes: usize,
}

#[derive(Default)]
pub struct Connections {
    table: Mutex<ConnectionTable>,
    freed: Notify,
}

#[derive(Default)]
struct ConnectionTable {
    entries: HashMap<u64, Entry>,
    last_id: u64,
    closed_for_room: u64,
    closed_for_memory: u64,
}

struct Entry {
    phase: Phase,
    opened: Instant,
    /// When the connection last changed its phase, or took a piece of an answer.
    active: Instant,
    held: Vec<Held>,
    close: Arc<Notify>,
}

/// A connection's entry in the table. Dropping the slot removes the entry.
pub struct Slot {
    connections: Arc<Connections>,
    id: u64,
    close: Arc<Notify>,
}

impl Connections {
    /// Waits until there is room for one more connection, and evicts another if need be.
    pub async fn admit(self: &Arc<Self>) -> Slot {
        // The sources need the other descriptors.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let capacity = (descriptors / 4).clamp(1, MAX_CONNECTIONS) as usize;
        loop {
            let freed = self.freed.notified();
            if let Some(slot) = self.try_admit(capacity) {
                return slot;
            }
            drop(timeout(RETRY_INTERVAL, freed).await);
        }
    }

    fn try_admit(self: &Arc<Self>, capacity: usize) -> Option<Slot> {
        let mut table = self.table.lock();
        if table.entries.len() >= capacity {
            table.make_room();
            return None;
        }
        table.last_id += 1;
        let id = table.last_id;
        let now = Instant::now();
        let close = Arc::new(Notify::new());
        let entry = Entry {
            phase: Phase::Waiting,
            opened: now,
            active: now,
            held: Vec::new(),
            close: close.clone(),
        };
        table.entries.insert(id, entry);
        Some(Slot { connections: self.clone(), id, close })
    }

    pub fn is_empty(&self) -> bool {
        self.table.lock().entries.is_empty()
    }

    pub async fn wait_until_empty(&self) {
        loop {
            let freed = self.freed.notified();
            if self.is_empty() {
                return;
            }
            freed.await;
        }
    }

    pub fn close_stalled(&self) {
        let mut table = self.table.lock();
        for entry in table.entries.values_mut() {
            if entry.active.elapsed() > IDLE_TIMEOUT {
                entry.close();
            }
        }
        table.limit_memory();
    }

    pub fn own_metrics(&self) -> Samples {
        let table = self.table.lock();
        let counts = [("connections", table.closed_for_room), ("memory", table.closed_for_memory)];
        own_family(
            "http_evicted_total",
            Kind::Counter,
            "Connections that were closed to stay within a bound.",
            counts.map(|(reason, count)| (vec![("reason", reason)], count as f64)),
        )
    }
}

impl ConnectionTable {
    fn count(&self, phase: Phase) -> usize {
        self.entries.values().filter(|entry| entry.phase == phase).count()
    }

    /// Evicts the longest idle connection of the phase that has the most connections. A flood of one
    /// kind of client thus pushes out only its own kind.
    fn make_room(&mut self) {
        let phases = [Phase::Sending, Phase::Idle, Phase::Waiting].into_iter();
        let Some(largest) = phases.max_by_key(|phase| self.count(*phase)) else { return };
        // There will soon be room if a connection is closing, or if nearly all are scrapes.
        if self.count(Phase::Closing) > 0 || self.count(largest) < self.entries.len() / 8 {
            return;
        }
        let candidates = self
            .entries
            .values_mut()
            .filter(|entry| entry.phase == largest && entry.opened.elapsed() >= MIN_AGE);
        if let Some(entry) = candidates.min_by_key(|entry| entry.active) {
            entry.close();
            self.closed_for_room += 1;
        }
    }

    /// Cuts off the answers that have held the most for the longest without being read.
    fn limit_memory(&mut self) {
        loop {
            let min_stall = match self.held_beside_largest() {
                bytes if bytes > MAX_HELD_BYTES => Duration::ZERO,
                bytes if bytes > SOFT_MAX_HELD_BYTES => STALL_TIMEOUT,
                _ => return,
            };
            let now = Instant::now();
            let candidates = self
                .entries
                .values_mut()
                .filter(|entry| !entry.held.is_empty() && now - entry.active >= min_stall);
            let cost = |entry: &Entry| entry.held_bytes() as u128 * (now - entry.active).as_nanos();
            let Some(entry) = candidates.max_by_key(|entry| cost(entry)) else { return };
            entry.close();
            self.closed_for_memory += 1;
        }
    }

    /// The largest answer is left out, so that no answer is too large to be sent.
    fn held_beside_largest(&self) -> usize {
        let all = self.entries.values().flat_map(|entry| &entry.held);
        let distinct: HashMap<_, _> = all.map(|held| (held.address, held.bytes)).collect();
        let largest = self.entries.values().map(Entry::held_bytes).max().unwrap_or(0);
        distinct.values().sum::<usize>().saturating_sub(largest)
    }
}

impl Entry {
    fn held_bytes(&self) -> usize {
        self.held.iter().map(|held| held.bytes).sum()
    }

    fn close(&mut self) {
        self.phase = Phase::Closing;
        self.held.clear();
        self.close.notify_one();
    }
}

impl Slot {
    /// Returns when the connection must close.
    pub async fn evicted(&self) {
        self.close.notified().await;
    }

    pub fn enter(&self, phase: Phase) {
        self.update(|entry| {
            entry.phase = phase;
            entry.held.clear();
        });
    }

    pub fn begin_sending(&self, held: Vec<Held>) {
        self.update(|entry| {
            entry.phase = Phase::Sending;
            entry.held = held;
        });
        self.connections.table.lock().limit_memory();
    }

    pub fn note_progress(&self) {
        self.update(|_| {});
    }

    fn update(&self, change: impl FnOnce(&mut Entry)) {
        let mut table = self.connections.table.lock();
        if let Some(entry) = table.entries.get_mut(&self.id)
            && entry.phase != Phase::Closing
        {
            entry.active = Instant::now();
            change(entry);
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.connections.table.lock().entries.remove(&self.id);
        self.connections.freed.notify_waiters();
    }
}
