//! One container's history: a time series that thins its old points as Mesos's does.

/// Two weeks, in seconds.
const WINDOW: f64 = 14.0 * 24.0 * 3600.0;
/// Memory is taken for this many points at a time, so that little of it stands unused.
const GROWTH: usize = 32;

pub struct Series {
    /// Points of `width` numbers end to end, sorted by the first, which is the timestamp.
    numbers: Vec<f64>,
    width: usize,
    /// The next point to thin.
    cursor: usize,
}

impl Series {
    pub fn new(width: usize) -> Series {
        Series::from_numbers(Vec::new(), width)
    }

    pub fn from_numbers(numbers: Vec<f64>, width: usize) -> Series {
        Series { numbers, width, cursor: 1 }
    }

    pub fn points(&self) -> impl ExactSizeIterator<Item = &[f64]> + DoubleEndedIterator {
        self.numbers.chunks_exact(self.width)
    }

    /// At most `count` points, which is 2 or more. The newer half are the latest points, and the
    /// others are spread evenly from the first point on.
    pub fn thinned(&self, count: usize) -> Vec<&[f64]> {
        let all: Vec<_> = self.points().collect();
        if all.len() <= count {
            return all;
        }
        let (older, latest) = all.split_at(all.len() - count / 2);
        let places = count - latest.len();
        let spread = (0..places).map(|place| older[place * older.len() / places]);
        spread.chain(latest.iter().copied()).collect()
    }

    /// Adds a point, keeping at most `capacity`, which is 3 or more.
    pub fn add(&mut self, point: &[f64], capacity: usize) {
        let time = point[0];
        let position =
            self.points().rposition(|known| known[0] < time).map_or(0, |before| before + 1);
        let at = position * self.width;
        if self.numbers.get(at) == Some(&time) {
            self.numbers[at..at + self.width].copy_from_slice(point);
        } else {
            if at < self.numbers.len() {
                self.cursor = 1;
            }
            if self.numbers.len() == self.numbers.capacity() {
                let room = (capacity + 1).saturating_sub(self.points().len()).clamp(1, GROWTH);
                self.numbers.reserve_exact(room * self.width);
            }
            self.numbers.splice(at..at, point.iter().copied());
        }
        self.expire(time);
        self.thin_to(capacity);
    }

    /// Drops the points that are out of the window at `now`, but never the last one.
    pub fn expire(&mut self, now: f64) {
        let expired = self.points().take_while(|point| point[0] < now - WINDOW).count();
        let expired = expired.min(self.points().len().saturating_sub(1));
        self.numbers.drain(..expired * self.width);
        self.cursor = self.cursor.saturating_sub(expired).max(1);
    }

    /// Removes every second point of the older half, pass after pass, until `capacity` are left.
    pub fn thin_to(&mut self, capacity: usize) {
        while self.points().len() > capacity {
            if self.cursor > self.points().len() / 2 {
                self.cursor = 1;
            }
            self.numbers.drain(self.cursor * self.width..(self.cursor + 1) * self.width);
            self.cursor += 1;
        }
        self.numbers.shrink_to((capacity + 1) * self.width);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(series: &Series) -> Vec<u32> {
        series.points().map(|point| point[0] as u32).collect()
    }

    #[test]
    fn thinning_follows_mesos() {
        let mut series = Series::new(2);
        (0..7).for_each(|time| series.add(&[time.into(), 0.0], 7));
        for (time, expected) in [
            (7.0, [0, 2, 3, 4, 5, 6, 7]),
            (8.0, [0, 2, 4, 5, 6, 7, 8]),
            (9.0, [0, 2, 4, 6, 7, 8, 9]),
        ] {
            series.add(&[time, 0.0], 7);
            assert_eq!(times(&series), expected);
        }
    }

    #[test]
    fn an_equal_timestamp_overwrites_and_an_earlier_one_restarts_the_thinning() {
        let mut series = Series::new(2);
        (0..8).for_each(|step| series.add(&[f64::from(step * 10), 0.0], 7));
        series.add(&[70.0, 5.0], 7);
        assert_eq!(series.points().next_back(), Some(&[70.0, 5.0][..]));
        series.add(&[65.0, 0.0], 7);
        assert_eq!(times(&series), [0, 30, 40, 50, 60, 65, 70]);
    }

    #[test]
    fn points_expire_after_two_weeks_but_the_last_never_does() {
        let mut series = Series::new(1);
        [0.0, 100.0, 1_209_650.0].iter().for_each(|time| series.add(&[*time], 1000));
        assert_eq!(times(&series), [100, 1_209_650]);
        series.expire(9e9);
        assert_eq!(times(&series), [1_209_650]);
    }

    #[test]
    fn memory_stays_within_one_point_of_the_capacity() {
        let mut series = Series::new(12);
        for (count, capacity) in [(3000, 1000), (1, 50)] {
            let start = times(&series).last().map_or(0, |last| last + 1);
            (start..start + count).for_each(|time| series.add(&[time.into(); 12], capacity));
            assert_eq!((series.points().len(), times(&series)[0]), (capacity, 0));
            assert!(series.numbers.capacity() <= (capacity + 1) * 12);
        }
    }
}
