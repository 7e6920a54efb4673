//! A leaky bucket, which limits the rate of a plugin's log and of its state saves.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Rate {
    pub bytes_per_second: usize,
    /// The bytes that may go at once after a pause.
    pub burst: usize,
}

#[derive(Default)]
pub struct Bucket {
    level: f64,
    drained_at: Option<Instant>,
}

impl Bucket {
    /// How long it is until `bytes` fit. Any amount fits in an empty bucket, even more than the burst.
    pub fn wait_for(&mut self, bytes: usize, rate: Rate) -> Duration {
        let per_second = rate.bytes_per_second.max(1) as f64;
        let now = Instant::now();
        let since = self.drained_at.replace(now).map_or(Duration::ZERO, |then| now - then);
        self.level = (self.level - since.as_secs_f64() * per_second).max(0.0);
        let excess = self.level - rate.burst.saturating_sub(bytes) as f64;
        Duration::from_secs_f64(excess.max(0.0) / per_second)
    }

    pub fn add(&mut self, bytes: usize) {
        self.level += bytes as f64;
    }
}
