//! What one push holds: each series with its start time, and the series that have gone.

use std::collections::HashMap;
use std::sync::Arc;

use gaugelet_model::metrics::{Family, Kind, LabelSet, Samples};
use gaugelet_model::snapshot::Workload;

use super::start_times::StartTimes;
use crate::series::count_and_sum;

const MILLISECOND: u64 = 1_000_000;

pub struct Round {
    /// Counts the pushes, from 0.
    pub number: u64,
    pub unix_nanos: u64,
    /// The points of one workload are mostly together.
    pub points: Vec<Point>,
}

pub struct Point {
    pub family: Arc<Family>,
    pub labels: Arc<LabelSet>,
    /// `None` marks a stale series, which was in the last round and is gone.
    pub values: Option<Vec<f64>>,
    /// The time of the last push before the series' workload began, or before the series was reset.
    /// Otherwise it is the time of the first point, which in OTLP means that the start is unknown.
    pub start_unix_nanos: u64,
}

/// Compares each push with the last.
#[derive(Default)]
pub struct RoundTracker {
    rounds: u64,
    last_unix_nanos: u64,
    start_times: StartTimes,
    families: HashMap<String, PushedFamily>,
}

struct PushedFamily {
    family: Arc<Family>,
    series: HashMap<Arc<LabelSet>, PushedSeries>,
}

struct PushedSeries {
    start_unix_nanos: u64,
    /// The value, or a histogram's count. If it falls, the series was reset.
    count: f64,
}

impl RoundTracker {
    pub fn next<'a>(
        &mut self,
        families: impl IntoIterator<Item = &'a Samples>,
        workloads: &[Arc<Workload>],
        mut unix_nanos: u64,
    ) -> Round {
        // Receivers keep milliseconds, and refuse a second value for the same millisecond.
        if unix_nanos.abs_diff(self.last_unix_nanos) < 1000 * MILLISECOND {
            unix_nanos = unix_nanos.max(self.last_unix_nanos + MILLISECOND);
        }
        let last_push = if self.rounds == 0 { None } else { Some(self.last_unix_nanos) };
        self.start_times.update(workloads, last_push);

        let mut round = Round { number: self.rounds, unix_nanos, points: Vec::new() };
        let mut earlier = std::mem::take(&mut self.families);
        for samples in families {
            let before = earlier.remove(&samples.family.name);
            self.add_family(&mut round, samples, before);
        }
        for gone in earlier.into_values() {
            round.points.extend(gone.into_stale_points());
        }
        round.points.sort_by_cached_key(|point| workload_key(&point.labels));
        self.rounds += 1;
        self.last_unix_nanos = unix_nanos;
        round
    }

    fn add_family(&mut self, round: &mut Round, samples: &Samples, before: Option<PushedFamily>) {
        let family = &samples.family;
        let now = round.unix_nanos;
        let mut unseen = match before {
            Some(before) if before.family.kind == family.kind => before.series,
            _ => HashMap::new(),
        };
        let mut series = HashMap::with_capacity(samples.len());
        for (labels, (_, values)) in samples.labels().iter().zip(samples.iter()) {
            let count = count_and_sum(&family.kind, values).map_or(values[0], |(count, _)| count);
            let start = match unseen.remove(labels) {
                Some(before) if count < before.count => self.last_unix_nanos,
                Some(before) => before.start_unix_nanos,
                None if matches!(family.kind, Kind::Gauge | Kind::Untyped) => now,
                None => self.start_times.start_of(&family.name, labels, now).unwrap_or(now),
            };
            // The clock may have been set back.
            let start_unix_nanos = start.min(now);
            series.insert(labels.clone(), PushedSeries { start_unix_nanos, count });
            round.points.push(Point {
                family: family.clone(),
                labels: labels.clone(),
                values: Some(values.into()),
                start_unix_nanos,
            });
        }
        let gone = PushedFamily { family: family.clone(), series: unseen };
        round.points.extend(gone.into_stale_points());
        self.families.insert(family.name.clone(), PushedFamily { family: family.clone(), series });
    }
}

impl PushedFamily {
    fn into_stale_points(self) -> impl Iterator<Item = Point> {
        self.series.into_iter().map(move |(labels, series)| Point {
            family: self.family.clone(),
            labels,
            values: None,
            start_unix_nanos: series.start_unix_nanos,
        })
    }
}

/// A hash of the longest label value, which is usually the workload's path. Sorting by it puts a
/// workload's series into one request, where the path compresses well.
fn workload_key(labels: &LabelSet) -> u32 {
    let longest = labels.text().split('"').max_by_key(|part| part.len());
    crc32fast::hash(longest.unwrap_or_default().as_bytes())
}
