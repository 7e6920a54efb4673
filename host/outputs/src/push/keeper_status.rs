//! What the queues share with the keeper's thread: a way to wake it, and whether its disk works.

use std::time::{Duration, Instant};

use gaugelet_database::FaultLog;
use parking_lot::{Condvar, Mutex};

/// A disk that takes this long for one step counts as hung.
pub const HUNG_AFTER: Duration = Duration::from_secs(10);

pub struct KeeperStatus {
    state: Mutex<State>,
    woken: Condvar,
}

struct State {
    is_woken: bool,
    busy_since: Option<Instant>,
    has_failed: bool,
    /// A hung thread can log nothing, so whoever asks about it does.
    hangs: FaultLog,
}

impl KeeperStatus {
    pub fn new(hangs: FaultLog) -> KeeperStatus {
        let state = State { is_woken: false, busy_since: None, has_failed: false, hangs };
        KeeperStatus { state: Mutex::new(state), woken: Condvar::new() }
    }

    pub fn wake(&self) {
        self.state.lock().is_woken = true;
        self.woken.notify_one();
    }

    pub fn is_working(&self) -> bool {
        let mut state = self.state.lock();
        if state.busy_since.is_some_and(|since| since.elapsed() >= HUNG_AFTER) {
            state.hangs.fail(&format!("the disk has not answered for {HUNG_AFTER:?}"));
            return false;
        }
        !state.has_failed
    }

    /// Runs one step of the keeper's work, which returns `None` if it fails.
    pub fn watch<T>(&self, step: impl FnOnce() -> Option<T>) -> Option<T> {
        self.state.lock().busy_since = Some(Instant::now());
        let result = step();
        let mut state = self.state.lock();
        state.busy_since = None;
        state.has_failed = result.is_none();
        if result.is_some() {
            state.hangs.succeed();
        }
        result
    }

    /// Sleeps until `deadline`, or until a queue has changed.
    pub fn sleep_until(&self, deadline: Instant) {
        let mut state = self.state.lock();
        self.woken.wait_while_until(&mut state, |state| !state.is_woken, deadline);
        state.is_woken = false;
    }
}
