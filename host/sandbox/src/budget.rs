//! The memory that all plugins may hold together, and which of them is stopped when that is used up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_manifest::units::format_size;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::watch;

use crate::failure::{Failure, FailureKind};

/// What the host needs with no workloads. The host also keeps a quarter of the remaining memory.
const HOST_RESERVE: usize = 32 << 20;
const MIN_BUDGET: usize = 16 << 20;
/// The process's limit is read again after this long, since it can change while the daemon runs.
const LIMIT_MAX_AGE: Duration = Duration::from_secs(1);
/// How long a plugin waits for an evicted plugin to free its memory.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
/// Charges are rounded up to this, so that most changes take no lock.
const CHARGE_STEP: usize = 64 << 10;

pub struct MemoryBudget {
    /// Returns the bytes that the whole process may use.
    read_limit: Box<dyn Fn() -> usize + Send + Sync>,
    accounts: Mutex<Accounts>,
    changed: Condvar,
}

struct Accounts {
    limit: usize,
    limit_read_at: Instant,
    entries: BTreeMap<u64, Entry>,
    last_id: u64,
}

struct Entry {
    bytes: usize,
    is_trusted: bool,
    /// Holds the cause once the instance has to stop.
    eviction: watch::Sender<Option<Failure>>,
}

impl MemoryBudget {
    pub fn new(read_limit: impl Fn() -> usize + Send + Sync + 'static) -> Arc<MemoryBudget> {
        let accounts = Accounts {
            limit: read_limit(),
            limit_read_at: Instant::now(),
            entries: BTreeMap::new(),
            last_id: 0,
        };
        Arc::new(MemoryBudget {
            read_limit: Box::new(read_limit),
            accounts: Mutex::new(accounts),
            changed: Condvar::new(),
        })
    }

    pub fn size(&self) -> usize {
        self.current().budget()
    }

    pub fn used(&self) -> usize {
        self.accounts.lock().used()
    }

    /// What is left of the process's own limit, for a compiler that runs in the same cgroup.
    pub(crate) fn headroom(&self) -> usize {
        let accounts = self.current();
        accounts.limit.saturating_sub(HOST_RESERVE + accounts.used())
    }

    pub(crate) fn open_account(self: &Arc<MemoryBudget>, is_trusted: bool) -> Arc<Account> {
        let (eviction, evicted) = watch::channel(None);
        let mut accounts = self.accounts.lock();
        accounts.last_id += 1;
        let id = accounts.last_id;
        accounts.entries.insert(id, Entry { bytes: 0, is_trusted, eviction });
        Arc::new(Account { budget: self.clone(), id, eviction: Eviction(evicted) })
    }

    /// Locks the accounts, and reads the limit again if it is old.
    fn current(&self) -> MutexGuard<'_, Accounts> {
        let mut accounts = self.accounts.lock();
        if accounts.limit_read_at.elapsed() > LIMIT_MAX_AGE {
            accounts.limit_read_at = Instant::now();
            accounts.limit = MutexGuard::unlocked(&mut accounts, || (self.read_limit)());
        }
        accounts
    }
}

impl Accounts {
    fn budget(&self) -> usize {
        (self.limit.saturating_sub(HOST_RESERVE) / 4 * 3).max(MIN_BUDGET)
    }

    fn used(&self) -> usize {
        self.entries.values().map(|entry| entry.bytes).sum()
    }

    /// Tells instances to stop until the others fit. The largest goes first, but a trusted plugin
    /// goes only when no untrusted one holds more than an equal share.
    fn evict(&self) {
        let budget = self.budget();
        let is_staying = |entry: &&Entry| entry.eviction.borrow().is_none();
        let mut staying: Vec<_> = self.entries.values().filter(is_staying).collect();
        let share = budget / staying.len().max(1);
        staying.sort_by_key(|entry| (!entry.is_trusted && entry.bytes > share, entry.bytes));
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
pub(crate) struct Account {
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
        let mut accounts = self.budget.current();
        accounts.entries.entry(self.id).and_modify(|entry| entry.bytes += bytes);
        if accounts.used() > accounts.budget() {
            accounts.evict();
            self.budget.changed.notify_all();
            let must_wait = |accounts: &mut Accounts| {
                bytes > 0 && accounts.used() > accounts.budget() && self.eviction.cause().is_none()
            };
            self.budget.changed.wait_while_for(&mut accounts, must_wait, RELEASE_TIMEOUT);
        }
        self.eviction.cause().map_or(Ok(()), Err)
    }

    fn shrink(&self, bytes: usize) {
        self.budget.accounts.lock().entries.entry(self.id).and_modify(|entry| entry.bytes -= bytes);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.accounts.lock().entries.remove(&self.id);
        self.budget.changed.notify_all();
    }
}

/// One kind of memory on an account. The bytes are given back when the account closes, and not on drop.
pub(crate) struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    pub fn set(&mut self, bytes: usize) -> Result<(), Failure> {
        let bytes = bytes.next_multiple_of(CHARGE_STEP);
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

/// Signals that an instance has to stop, to make room in the budget.
#[derive(Clone)]
pub struct Eviction(watch::Receiver<Option<Failure>>);

impl Eviction {
    pub(crate) fn cause(&self) -> Option<Failure> {
        self.0.borrow().clone()
    }

    pub async fn wait(mut self) -> Failure {
        // An error means that the account has closed, so no eviction will ever come.
        drop(self.0.wait_for(Option::is_some).await);
        match self.cause() {
            Some(cause) => cause,
            None => std::future::pending().await,
        }
    }
}
