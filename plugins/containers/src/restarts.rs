//! Restart counts. Each is one series, which stays while its container is between two runs and has no cgroup.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use gaugelet_sdk::{Family, Labels, Output, Reading, Result, Row, Setup, Snapshot, Workload};

use crate::bounded::keep_highest;
use crate::identity::{Identity, RestartSeries};

const TABLE: &str = "docker:restarting";
/// Bounds the series of containers that have ended, and that no runtime lists as waiting to restart.
const MAX_KEPT: usize = 2_000;

pub struct Restarts {
    family: Family,
    count: Reading<f64>,
    name: Reading<str>,
    image: Reading<str>,
    keep_for: Duration,
    /// By [`RestartSeries::key`].
    series: BTreeMap<Rc<str>, Series>,
}

struct Series {
    labels: Labels,
    restarts: f64,
    /// Whether this collection has given it a count.
    is_current: bool,
    /// On the monotonic clock.
    expires_at: Duration,
}

impl Restarts {
    pub fn new(setup: &mut Setup, keep_for: Duration) -> Result<Restarts> {
        Ok(Restarts {
            family: setup
                .counter("container_restarts_total", "Times that its runtime restarted it.")?,
            count: setup.reading(TABLE, "restarts")?,
            name: setup.reading(TABLE, "name")?,
            image: setup.reading(TABLE, "image")?,
            keep_for,
            series: BTreeMap::new(),
        })
    }

    /// Takes the count of a live or ended workload.
    pub fn note(&mut self, snapshot: &Snapshot, workload: Workload<'_>, identity: &Identity) {
        let Some(RestartSeries { key, labels, restarts, may_restart }) = &identity.restarts else {
            return;
        };
        // An ending can come after a later run, and in a pod an earlier run's cgroup can linger.
        if let Some(known) = self.series.get(key)
            && known.restarts > *restarts
            && (known.is_current || workload.ended_at().is_some())
        {
            return;
        }
        let is_live = workload.ended_at().is_none();
        let keep_for = if *may_restart { self.keep_for } else { Duration::ZERO };
        let expires_at = snapshot.monotonic_time() + keep_for;
        let series =
            Series { labels: labels.clone(), restarts: *restarts, is_current: is_live, expires_at };
        self.series.insert(key.clone(), series);
    }

    /// For a workload that a filter now hides.
    pub fn forget(&mut self, identity: &Identity) {
        if let Some(series) = &identity.restarts {
            self.series.remove(&series.key);
        }
    }

    /// Takes the counts of a pod's containers that have exited. `pod_labels` serve one that was never seen to run.
    pub fn note_in_pod(&mut self, snapshot: &Snapshot, pod: Workload<'_>, pod_labels: &Labels) {
        for row in pod.rows(&self.count) {
            let image = row.get(&self.image).unwrap_or_default();
            let labels = || pod_labels.with(&[("image", image), ("container", row.key())]);
            self.note_row(snapshot, &RestartSeries::key_in_pod(pod.path(), row.key()), row, labels);
        }
    }

    /// Call it after every workload.
    pub fn report(&mut self, snapshot: &Snapshot, output: &mut Output) {
        for row in snapshot.machine().rows(&self.count) {
            let text = |reading| row.get(reading).unwrap_or_default();
            let pairs = [("name", text(&self.name)), ("image", text(&self.image))];
            self.note_row(snapshot, row.key(), row, || Labels::new(pairs));
        }
        let now = snapshot.monotonic_time();
        self.series.retain(|_, series| series.is_current || series.expires_at > now);
        keep_highest(&mut self.series, MAX_KEPT, |series| {
            (!series.is_current).then_some((series.restarts > 0.0, series.expires_at))
        });
        for series in self.series.values_mut() {
            output.set(self.family, &series.labels, series.restarts);
            series.is_current = false;
        }
    }

    /// A known series keeps its labels, because a row has fewer than a workload.
    fn note_row(
        &mut self,
        snapshot: &Snapshot,
        key: &str,
        row: Row<'_>,
        labels: impl FnOnce() -> Labels,
    ) {
        let Some(restarts) = row.get(&self.count) else { return };
        let expires_at = snapshot.monotonic_time() + self.keep_for;
        let new = || Series { labels: labels(), restarts, is_current: true, expires_at };
        let series = self.series.entry(key.into()).or_insert_with(new);
        series.restarts = series.restarts.max(restarts);
        (series.is_current, series.expires_at) = (true, expires_at);
    }
}
