//! The memory that all plugins may hold together, and which of them is stopped when that is used up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_manifest::units::format_size;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::watch;

use super::{Failure, FailureKind};

/// What the host needs with no workloads. A quarter of the rest is left to it too.
const HOST_RESERVE: usize = 32 << 20;
const MIN_BUDGET: usize = 16 << 20;
/// A limit can be changed while the daemon runs.
const LIMIT_MAX_AGE: Duration = Duration::from_secs(1);
/// How long a plugin waits for another, which is being stopped, to let go of its memory.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
/// Charges are rounded up to this, so that most changes take no lock.
const STEP: usize = 64 << 10;

pub struct MemoryBudget {
    /// Gives the bytes that the whole process may use.
    read_limit: Box<dyn Fn() -> usize + Send + Sync>,
    ledger: Mutex<Ledger>,
    changed: Condvar,
}

struct Ledger {
    limit: usize,
    limit_read_at: Instant,
    entries: BTreeMap<u64, Entry>,
    last_id: u64,
}

struct Entry {
    bytes: usize,
    is_bundled: bool,
    /// Holds the cause once the instance has to stop.
    eviction: watch::Sender<Option<Failure>>,
}

impl MemoryBudget {
    pub fn new(read_limit: impl Fn() -> usize + Send + Sync + 'static) -> Arc<MemoryBudget> {
        let ledger = Ledger {
            limit: read_limit(),
            limit_read_at: Instant::now(),
            entries: BTreeMap::new(),
            last_id: 0,
        };
        Arc::new(MemoryBudget {
            read_limit: Box::new(read_limit),
            ledger: Mutex::new(ledger),
            changed: Condvar::new(),
        })
    }

    pub fn size(&self) -> usize {
        self.current().budget()
    }

    pub fn used(&self) -> usize {
        self.ledger.lock().used()
    }

    /// What is left of the process's own limit, for a compiler that runs in the same cgroup.
    pub(super) fn headroom(&self) -> usize {
        let ledger = self.current();
        ledger.limit.saturating_sub(HOST_RESERVE + ledger.used())
    }

    pub(super) fn open_account(self: &Arc<MemoryBudget>, is_bundled: bool) -> Arc<Account> {
        let (eviction, evicted) = watch::channel(None);
        let mut ledger = self.ledger.lock();
        ledger.last_id += 1;
        let id = ledger.last_id;
        ledger.entries.insert(id, Entry { bytes: 0, is_bundled, eviction });
        Arc::new(Account { budget: self.clone(), id, eviction: Eviction(evicted) })
    }

    /// The ledger, with a recent limit.
    fn current(&self) -> MutexGuard<'_, Ledger> {
        let mut ledger = self.ledger.lock();
        if ledger.limit_read_at.elapsed() > LIMIT_MAX_AGE {
            ledger.limit_read_at = Instant::now();
            ledger.limit = MutexGuard::unlocked(&mut ledger, || (self.read_limit)());
        }
        ledger
    }
}

impl Ledger {
    fn budget(&self) -> usize {
        (self.limit.saturating_sub(HOST_RESERVE) / 4 * 3).max(MIN_BUDGET)
    }

    fn used(&self) -> usize {
        self.entries.values().map(|entry| entry.bytes).sum()
    }

    /// Tells instances to stop until the others fit. The largest goes first, but a bundled plugin
    /// goes only when no other holds more than an equal share.
    fn evict(&self) {
        let budget = self.budget();
        let is_staying = |entry: &&Entry| entry.eviction.borrow().is_none();
        let mut staying: Vec<_> = self.entries.values().filter(is_staying).collect();
        let share = budget / staying.len().max(1);
        staying.sort_by_key(|entry| (!entry.is_bundled && entry.bytes > share, entry.bytes));
        let mut used: usize = staying.iter().map(|entry| entry.bytes).sum();
        while used > budget
            && let Some(entry) = staying.pop()
        {
            used -= entry.bytes;
            entry.eviction.send_replace(Some(FailureKind::Memory.because(format!(
                "it needs {}, and all plugins together are over their memory budget of {}",
                format_size(entry.bytes as u64),
                format_size(budget as u64)
            ))));
        }
    }
}

/// One instance's part of the budget.
pub(super) struct Account {
    budget: Arc<MemoryBudget>,
    id: u64,
    pub eviction: Eviction,
}

impl Account {
    pub fn new_charge(self: &Arc<Account>) -> Charge {
        Charge { account: self.clone(), bytes: 0 }
    }

    /// Applies a limit that has been lowered since the last call.
    pub fn enforce(&self) -> Result<(), Failure> {
        self.grow(0)
    }

    /// The bytes stay charged on an error, which ends the instance.
    fn grow(&self, bytes: usize) -> Result<(), Failure> {
        let mut ledger = self.budget.current();
        ledger.entries.entry(self.id).and_modify(|entry| entry.bytes += bytes);
        if ledger.used() > ledger.budget() {
            ledger.evict();
            self.budget.changed.notify_all();
            let is_held_up = |ledger: &mut Ledger| {
                bytes > 0 && ledger.used() > ledger.budget() && self.eviction.cause().is_none()
            };
            self.budget.changed.wait_while_for(&mut ledger, is_held_up, RELEASE_TIMEOUT);
        }
        self.eviction.cause().map_or(Ok(()), Err)
    }

    fn shrink(&self, bytes: usize) {
        self.budget.ledger.lock().entries.entry(self.id).and_modify(|entry| entry.bytes -= bytes);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.ledger.lock().entries.remove(&self.id);
        self.budget.changed.notify_all();
    }
}

/// One kind of memory on an account. It is given back when the account closes, by which time it has been freed.
pub(super) struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    pub fn set(&mut self, bytes: usize) -> Result<(), Failure> {
        let bytes = bytes.next_multiple_of(STEP);
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes > before {
            return self.account.grow(bytes - before);
        }
        if bytes < before {
            self.account.shrink(before - bytes);
        }
        Ok(())
    }
}

/// Says when an instance has to stop to make room.
#[derive(Clone)]
pub struct Eviction(watch::Receiver<Option<Failure>>);

impl Eviction {
    pub(super) fn cause(&self) -> Option<Failure> {
        self.0.borrow().clone()
    }

    pub async fn wait(mut self) -> Failure {
        let cause = self.0.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        match cause {
            Some(cause) => cause,
            None => std::future::pending().await,
        }
    }
}
