//! Waiting longer after each failure.

use std::time::{Duration, Instant};

const FIRST: Duration = Duration::from_secs(1);

pub struct Backoff {
    longest: Duration,
    next: Duration,
    retry_at: Option<Instant>,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Backoff {
        Backoff { longest, next: FIRST, retry_at: None }
    }

    /// Records a failure, and returns how long to wait. A retry that held for the longest wait
    /// forgives the failures before it.
    pub fn fail(&mut self, now: Instant) -> Duration {
        if self.retry_at.is_some_and(|retry_at| now > retry_at + self.longest) {
            self.next = FIRST;
        }
        let wait = self.next;
        self.next = (wait * 2).min(self.longest);
        self.retry_at = Some(now + wait);
        wait
    }

    pub fn remaining(&self, now: Instant) -> Duration {
        self.retry_at.map_or(Duration::ZERO, |retry_at| retry_at.saturating_duration_since(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_cap_and_a_quiet_spell_resets_them() {
        let mut backoff = Backoff::up_to(Duration::from_secs(5));
        let mut now = Instant::now();
        for expected in [1, 2, 4, 5, 5] {
            let wait = backoff.fail(now);
            assert_eq!(wait.as_secs(), expected);
            assert_eq!(backoff.remaining(now), wait);
            now += wait;
        }
        assert_eq!(backoff.fail(now + Duration::from_secs(6)).as_secs(), 1);
    }
}
