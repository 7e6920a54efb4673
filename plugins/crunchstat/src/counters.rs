//! Counters that come in pairs, and their growth between two samples.

use std::time::Duration;

use gaugelet_sdk::{Reading, Result, Row, Setup, Snapshot, Value, Workload};

/// User and system seconds, bytes written and read, or bytes sent and received.
pub type Pair = [f64; 2];

#[derive(Clone)]
pub struct Counters {
    pub at: Duration,
    /// By device or interface.
    pub rows: Vec<(String, Pair)>,
    /// A row that is not listed has counted nothing yet.
    pub unlisted_are_zero: bool,
}

pub struct Step<'a> {
    pub key: &'a str,
    pub total: Pair,
    /// The seconds passed, and the growth in them. There is none at the first sample or after a reset.
    pub growth: Option<(f64, Pair)>,
}

impl Counters {
    pub fn steps_since(&self, before: Option<&Counters>) -> Vec<Step<'_>> {
        let steps = self.rows.iter().map(|(key, total)| {
            let growth = before.and_then(|before| {
                let listed =
                    before.rows.iter().find(|(other, _)| other == key).map(|(_, pair)| *pair);
                let earlier = listed.or(before.unlisted_are_zero.then_some([0.0; 2]))?;
                let growth = [total[0] - earlier[0], total[1] - earlier[1]];
                growth
                    .iter()
                    .all(|part| *part >= 0.0)
                    .then_some((seconds_between(before.at, self.at)?, growth))
            });
            Step { key, total: *total, growth }
        });
        steps.collect()
    }
}

/// `None` if it would print as zero, which crunchstat-summary refuses.
pub fn seconds_between(earlier: Duration, later: Duration) -> Option<f64> {
    Some(later.saturating_sub(earlier).as_secs_f64()).filter(|seconds| *seconds >= 0.0001)
}

/// A figure that is the workload's own or, with `or_shared`, that of a cgroup around it.
pub fn figure<T>(value: Value<T>, or_shared: bool) -> Option<T> {
    match value {
        Value::Shared(figure) if or_shared => Some(figure),
        other => other.present(),
    }
}

/// Two columns of one table.
pub struct Columns(pub [Reading<f64>; 2]);

impl Columns {
    pub fn new(setup: &mut Setup, table: &str, [first, second]: [&str; 2]) -> Result<Columns> {
        Ok(Columns([setup.reading(table, first)?, setup.reading(table, second)?]))
    }

    pub fn pair(&self, row: Row<'_>, or_shared: bool) -> Option<Pair> {
        Some([figure(row.value(&self.0[0]), or_shared)?, figure(row.value(&self.0[1]), or_shared)?])
    }

    pub fn by_key(&self, snapshot: &Snapshot, workload: Workload<'_>, or_shared: bool) -> Counters {
        let rows = workload
            .rows(&self.0[0])
            .filter_map(|row| Some((row.key().to_owned(), self.pair(row, or_shared)?)));
        Counters {
            at: snapshot.read_time(&self.0[0]),
            rows: rows.collect(),
            unlisted_are_zero: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_gives_no_growth_and_a_start_from_zero_gives_one() {
        let counters = |seconds, unlisted_are_zero, rows: &[(&str, Pair)]| Counters {
            at: Duration::from_secs(seconds),
            rows: rows.iter().map(|(key, pair)| (key.to_string(), *pair)).collect(),
            unlisted_are_zero,
        };
        let now =
            counters(3, false, &[("zero", [4.0, 0.0]), ("reset", [9.0, 1.0]), ("new", [5.0, 6.0])]);
        let growths = |before: Option<&Counters>| {
            now.steps_since(before).iter().map(|step| step.growth).collect::<Vec<_>>()
        };
        let rows = [("zero", [0.0, 0.0]), ("reset", [1.0, 2.0])];
        assert_eq!(growths(None), [None; 3]);
        assert_eq!(
            growths(Some(&counters(1, false, &rows))),
            [Some((2.0, [4.0, 0.0])), None, None]
        );
        assert_eq!(growths(Some(&counters(1, true, &rows)))[2], Some((2.0, [5.0, 6.0])));
        assert_eq!(growths(Some(&counters(3, true, &rows))), [None; 3]);
    }
}
