//! Exponential back-off: the wait before a retry doubles with each failure, up to a maximum.

use std::time::{Duration, Instant};

const FIRST_WAIT: Duration = Duration::from_secs(1);

pub struct Backoff {
    max_wait: Duration,
    next_wait: Duration,
    retry_at: Option<Instant>,
}

impl Backoff {
    pub fn up_to(max_wait: Duration) -> Backoff {
        Backoff { max_wait, next_wait: FIRST_WAIT, retry_at: None }
    }

    /// Records a failure, and returns how long to wait. If the last retry worked for longer than
    /// the maximum wait, the back-off starts over.
    pub fn fail(&mut self, now: Instant) -> Duration {
        if self.retry_at.is_some_and(|retry_at| now > retry_at + self.max_wait) {
            self.next_wait = FIRST_WAIT;
        }
        let wait = self.next_wait;
        self.next_wait = (wait * 2).min(self.max_wait);
        self.retry_at = Some(now + wait);
        wait
    }

    /// The time until the next retry is due.
    pub fn remaining(&self, now: Instant) -> Duration {
        self.retry_at.map_or(Duration::ZERO, |retry_at| retry_at.saturating_duration_since(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_cap_and_reset_after_a_long_success() {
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
