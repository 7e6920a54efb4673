//! The rate at which a plugin may write to the log. The rate holds across calls and restarts.

use std::sync::atomic::{AtomicU64, Ordering};

use gaugelet_util::text::printable;
use parking_lot::Mutex;

use crate::limits::Limits;
use crate::rate::{Bucket, Rate};

/// What each line costs beyond its text, so that empty ones cannot flood the log either.
pub(crate) const LINE_OVERHEAD: usize = 64;

pub struct LogRate {
    plugin: String,
    rate: Rate,
    bucket: Mutex<Bucket>,
    dropped: AtomicU64,
}

impl LogRate {
    pub fn new(plugin: &str, limits: &Limits) -> LogRate {
        LogRate {
            plugin: plugin.to_owned(),
            rate: Rate { bytes_per_second: limits.log_rate, burst: limits.log },
            bucket: Mutex::default(),
            dropped: AtomicU64::new(0),
        }
    }

    /// Whether the line may be logged now. A line over the rate is only counted. It does not stop the
    /// plugin, because any client of its routes can make it log.
    pub fn admits(&self, line: &str) -> bool {
        let bytes = printable(line).len() + LINE_OVERHEAD;
        let mut bucket = self.bucket.lock();
        let fits = bytes <= self.rate.burst && bucket.wait_for(bytes, self.rate).is_zero();
        if fits {
            bucket.add(bytes);
        } else if self.dropped.fetch_add(1, Ordering::Relaxed) == 0 {
            tracing::warn!(
                "plugin {} is over its log_rate of {} bytes a second; lines beyond that are only counted",
                self.plugin,
                self.rate.bytes_per_second
            );
        }
        fits
    }

    pub fn dropped_lines(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    /// Allows a full burst again. A replay needs this, since no time passes between its collections.
    pub(crate) fn refill(&self) {
        *self.bucket.lock() = Bucket::default();
    }
}
