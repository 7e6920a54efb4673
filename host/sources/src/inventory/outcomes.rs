//! How many endings were final, and how many were lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

#[derive(Clone, Copy)]
pub enum Outcome {
    Final,
    NotFinal,
    /// No collection saw the workload, and a bound kept its ending from the plugins.
    Dropped,
    /// The cgroup was made while too many were watched already, or inotify lost events.
    Unwatched,
}

/// In the order of [`Outcome`].
const NAMES: [&str; 4] = ["final", "not_final", "dropped", "unwatched"];

#[derive(Clone, Default)]
pub struct Outcomes(Arc<Counts>);

#[derive(Default)]
struct Counts {
    by_outcome: [AtomicU64; NAMES.len()],
    is_shown: AtomicBool,
}

impl Outcomes {
    /// The counts mean something only where cgroups are watched.
    pub(super) fn show(&self) {
        self.0.is_shown.store(true, Ordering::Relaxed);
    }

    pub(super) fn count(&self, outcome: Outcome, count: u64) {
        self.0.by_outcome[outcome as usize].fetch_add(count, Ordering::Relaxed);
    }

    pub fn counts(&self) -> Vec<(&'static str, u64)> {
        let counts = self.0.by_outcome.iter().map(|count| count.load(Ordering::Relaxed));
        NAMES.into_iter().zip(counts).filter(|_| self.0.is_shown.load(Ordering::Relaxed)).collect()
    }
}
