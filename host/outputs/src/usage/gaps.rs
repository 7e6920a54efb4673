//! Finding the stretches in which nothing was recorded, as when the daemon was down.
//!
//! Neither a recording nor the history names its interval, which can also change at a restart. So
//! a pause is compared with the pauses on either side of it.

use std::sync::Arc;

use super::figures::RATES;
use super::timeline::{Reading, Timeline};

/// A pause is a gap once it is this many times as long as usual. One missed tick is none.
const GAP_FACTOR: f64 = 2.5;
const MIN_GAP_SECONDS: f64 = 3.0;
/// How many pauses on each side say what is usual.
const NEIGHBOURS: usize = 5;

/// The median time between these readings.
fn usual_pause(readings: &[Reading]) -> Option<f64> {
    let mut pauses: Vec<_> = readings.windows(2).map(|pair| pair[1].time - pair[0].time).collect();
    pauses.sort_by(f64::total_cmp);
    pauses.get(pauses.len().checked_sub(1)? / 2).copied()
}

/// The usual time between the last few of these readings.
pub fn interval(readings: &[Reading]) -> Option<f64> {
    usual_pause(&readings[readings.len().saturating_sub(NEIGHBOURS + 1)..])
}

fn is_gap(pause: f64, usual: Option<f64>) -> bool {
    usual.is_some_and(|usual| pause > (GAP_FACTOR * usual).max(MIN_GAP_SECONDS))
}

impl Timeline {
    /// Also drops the rates just after a gap, which would be averages over all of it.
    pub(super) fn mark_gaps(&mut self) {
        for index in 1..self.readings.len() {
            let (before, after) = self.readings.split_at(index);
            let sides = [interval(before), usual_pause(&after[..after.len().min(NEIGHBOURS + 1)])];
            let usual = sides.into_iter().flatten().reduce(f64::max);
            self.readings[index].follows_gap =
                is_gap(after[0].time - before[index - 1].time, usual);
        }
        for reading in self.readings.iter().filter(|reading| reading.follows_gap) {
            for run in self.runs.values_mut() {
                let found = run.samples.binary_search_by(|one| one.time.total_cmp(&reading.time));
                if let Ok(index) = found {
                    let sample = Arc::make_mut(&mut run.samples[index]);
                    sample.figures = sample.figures.only(|name| !RATES.contains(&name));
                }
            }
        }
    }

    /// Whether `time` is in a gap, or long after the last reading.
    pub(super) fn is_gap_until(&self, time: f64) -> bool {
        let before = self.readings_by(time);
        let Some(last) = before.last() else { return false };
        match self.readings.get(before.len()) {
            Some(next) => next.follows_gap && time - last.time > interval(before).unwrap_or(0.0),
            // A lone reading says nothing of the interval, so the daemon's default stands in.
            None => is_gap(time - last.time, interval(before).or(Some(10.0))),
        }
    }

    /// Each gap's start and end.
    pub(super) fn gaps(&self) -> impl Iterator<Item = [f64; 2]> {
        let pairs = self.readings.windows(2).filter(|pair| pair[1].follows_gap);
        pairs.map(|pair| [pair[0].time, pair[1].time])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps(times: &[u32]) -> Vec<[f64; 2]> {
        let reading =
            |time: &u32| Reading { time: (*time).into(), sample_count: 0, follows_gap: false };
        let mut timeline = Timeline::default();
        timeline.readings.extend(times.iter().map(reading));
        timeline.mark_gaps();
        timeline.gaps().collect()
    }

    #[test]
    fn a_stop_is_a_gap_and_a_missed_tick_or_a_new_interval_is_none() {
        assert_eq!(gaps(&[0, 10, 20, 620, 630]), [[20.0, 620.0]]);
        assert_eq!(gaps(&[0, 10, 20, 30, 300, 600, 610, 620]), [[30.0, 300.0], [300.0, 600.0]]);
        assert!(gaps(&[0, 10, 30, 40, 50]).is_empty());
        assert!(gaps(&[0, 1, 2, 3, 4, 5, 6, 66, 126, 186, 246, 306, 366, 426]).is_empty());
    }
}
