//! What one push holds: each series, since when it has counted, and the series that have gone.

use std::collections::HashMap;
use std::sync::Arc;

use super::births::Births;
use crate::histogram_count;
use gaugelet_model::metrics::{Family, Kind, LabelSet, Samples};
use gaugelet_model::snapshot::Workload;

const MILLISECOND: u64 = 1_000_000;

pub struct Round {
    /// From 0.
    pub number: u64,
    pub unix_nanos: u64,
    /// Those of one workload are mostly together.
    pub points: Vec<Point>,
}

pub struct Point {
    pub family: Arc<Family>,
    pub labels: Arc<LabelSet>,
    /// `None` marks a series that was in the last round and is gone.
    pub values: Option<Vec<f64>>,
    /// The last push before its workload began or it was reset. Otherwise when it was first seen, which
    /// in OTLP means that its start is unknown.
    pub since_unix_nanos: u64,
}

/// Each series' start, and how far it had counted.
type Series = HashMap<Arc<LabelSet>, (u64, f64)>;

#[derive(Default)]
pub struct Tracker {
    rounds: u64,
    last_unix_nanos: u64,
    births: Births,
    families: HashMap<String, (Arc<Family>, Series)>,
}

impl Tracker {
    pub fn next<'a>(
        &mut self,
        families: impl IntoIterator<Item = &'a Samples>,
        workloads: &[Arc<Workload>],
        mut unix_nanos: u64,
    ) -> Round {
        // Receivers keep milliseconds, and refuse a second value for the same one.
        let last = self.last_unix_nanos;
        if unix_nanos.abs_diff(last) < 1000 * MILLISECOND {
            unix_nanos = unix_nanos.max(last + MILLISECOND);
        }
        self.last_unix_nanos = unix_nanos;
        let number = self.rounds;
        self.rounds += 1;
        self.births.update(workloads, (number > 0).then_some(last));

        let (mut earlier, mut points) = (std::mem::take(&mut self.families), Vec::new());
        for samples in families {
            let family = &samples.family;
            let mut before = match earlier.remove(&family.name) {
                Some((old, series)) if old.kind == family.kind => series,
                _ => Series::new(),
            };
            let mut now = Series::with_capacity(samples.len());
            for (labels, (_, values)) in samples.labels().iter().zip(samples.iter()) {
                let count = match &family.kind {
                    Kind::Histogram(bounds) => histogram_count(bounds, values),
                    _ => values[0],
                };
                let since_unix_nanos = match before.remove(labels) {
                    Some((_, counted)) if count < counted => last,
                    Some((since, _)) => since,
                    None if family.kind == Kind::Gauge => unix_nanos,
                    None => {
                        self.births.start_of(&family.name, labels, unix_nanos).unwrap_or(unix_nanos)
                    }
                }
                .min(unix_nanos);
                now.insert(labels.clone(), (since_unix_nanos, count));
                let (family, labels, values) =
                    (family.clone(), labels.clone(), Some(values.into()));
                points.push(Point { family, labels, values, since_unix_nanos });
            }
            points.extend(gone(family, before));
            self.families.insert(family.name.clone(), (family.clone(), now));
        }
        earlier.into_values().for_each(|(family, series)| points.extend(gone(&family, series)));
        // The longest value is a workload's path, which compresses only if it recurs within a request.
        points.sort_by_cached_key(|point| {
            point
                .labels
                .text()
                .split('"')
                .max_by_key(|part| part.len())
                .map(|part| crc32fast::hash(part.as_bytes()))
        });
        Round { number, unix_nanos, points }
    }
}

fn gone(family: &Arc<Family>, series: Series) -> impl Iterator<Item = Point> {
    series.into_iter().map(|(labels, (since_unix_nanos, _))| Point {
        family: family.clone(),
        labels,
        values: None,
        since_unix_nanos,
    })
}
