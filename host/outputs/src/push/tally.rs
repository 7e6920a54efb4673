//! A destination's health, and what became of its samples or lines.

use super::batch::Amount;

#[derive(Clone, Default)]
pub struct Tally {
    /// `None` before the first attempt.
    pub is_up: Option<bool>,
    /// Whether the queue file works. `None` for a queue that has none.
    pub is_kept: Option<bool>,
    pub last_error: Option<String>,
    pub sent: u64,
    pub overflowed: u64,
    pub rejected: u64,
    pub retries: u64,
    pub queued: Amount,
}
