//! Rates from counters.

use std::time::Duration;

/// Turns one counter's samples into a rate.
#[derive(Clone, Copy, Default)]
pub struct Rate {
    previous: Option<(Duration, f64)>,
    rate: Option<f64>,
}

impl Rate {
    /// Takes a sample, and gives the growth per second since the one before. There is none after a
    /// missing sample or a reset. A slow source's sample may be given again, and keeps its rate.
    pub fn update(&mut self, time: Duration, value: Option<f64>) -> Option<f64> {
        let sample = value.map(|value| (time, value));
        if sample != self.previous {
            let pair = self
                .previous
                .zip(sample)
                .filter(|(before, now)| now.0 > before.0 && now.1 >= before.1);
            self.rate =
                pair.map(|(before, now)| (now.1 - before.1) / (now.0 - before.0).as_secs_f64());
            self.previous = sample;
        }
        self.rate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_or_a_gap_gives_no_rate_and_a_start_from_zero_gives_one() {
        let mut rate = Rate::default();
        for (seconds, value, expected) in [
            (0, Some(0.0), None),
            (2, Some(10.0), Some(5.0)),
            (2, Some(10.0), Some(5.0)),
            (3, Some(4.0), None),
            (4, Some(4.0), Some(0.0)),
            (5, None, None),
            (6, Some(9.0), None),
        ] {
            assert_eq!(rate.update(Duration::from_secs(seconds), value), expected, "at {seconds}");
        }
    }
}
