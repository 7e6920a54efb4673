//! The time that the host has spent in each stage of a scrape, for `gaugelet_stage_seconds_total`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub enum Stage {
    Discovery,
    Reading,
    Parsing,
    Encoding,
    Compressing,
}

/// Both arrays are indexed by [`Stage`].
const NAMES: [&str; 5] = ["discovery", "reading", "parsing", "encoding", "compressing"];
static NANOS: [AtomicU64; 5] = [const { AtomicU64::new(0) }; 5];

impl Stage {
    /// Runs `work`, and adds its duration to this stage's total.
    pub fn time<T>(self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        NANOS[self as usize].fetch_add(started.elapsed().as_nanos() as u64, Ordering::Relaxed);
        result
    }
}

/// Each stage's name and its wall time so far, summed over threads.
pub fn totals() -> impl Iterator<Item = (&'static str, Duration)> {
    NAMES
        .into_iter()
        .zip(NANOS.iter().map(|nanos| Duration::from_nanos(nanos.load(Ordering::Relaxed))))
}
