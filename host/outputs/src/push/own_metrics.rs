//! The `gaugelet_push_*` and `gaugelet_run_*` families.

use std::sync::Arc;
use std::time::Duration;

use super::{Pusher, Tally};
use gaugelet_collector::{Report, own_family};
use gaugelet_model::metrics::Kind::{Counter, Gauge};
use gaugelet_model::metrics::{MetricSet, Samples};
use gaugelet_model::snapshot::unix_nanos;

impl Pusher {
    /// Pushes the plugins' last sets with how the job ended, and flushes.
    pub fn end_job(
        &self,
        sets: Vec<(String, Arc<MetricSet>)>,
        name: Option<&str>,
        wall: Duration,
        status: Option<u8>,
    ) {
        let series = |value| (vec![("name", name.unwrap_or_default())], value);
        let mut families = vec![
            own_family(
                "run_wall_seconds",
                Gauge,
                "How long the job ran.",
                [series(wall.as_secs_f64())],
            ),
            own_family(
                "run_exit_status",
                Gauge,
                "The job's exit status.",
                status.map(|status| series(status.into())),
            ),
        ];
        families.retain(|samples| !samples.is_empty());
        let report = Report { sets, own: MetricSet { families, lines: Vec::new() } };
        self.push(&report, &[], unix_nanos());
        self.flush();
    }

    pub fn own_metrics(&self) -> Vec<Samples> {
        let tallies = self.tallies();
        let each = |value: fn(&Tally) -> Option<u64>| {
            tallies.iter().filter_map(move |(name, tally)| {
                Some((vec![("destination", *name)], value(tally)? as f64))
            })
        };
        let dropped = tallies.iter().flat_map(|(name, tally)| {
            [("queue_full", tally.overflowed), ("rejected", tally.rejected)].map(
                |(reason, count)| (vec![("destination", *name), ("reason", reason)], count as f64),
            )
        });
        vec![
            own_family(
                "push_up",
                Gauge,
                "Whether the last request was taken whole.",
                each(|tally| tally.is_up.map(u64::from)),
            ),
            own_family(
                "push_sent_samples_total",
                Counter,
                "Samples that the destination took.",
                each(|tally| Some(tally.sent)),
            ),
            own_family("push_dropped_samples_total", Counter, "Samples given up on.", dropped),
            own_family(
                "push_retries_total",
                Counter,
                "Requests that were sent again.",
                each(|tally| Some(tally.retries)),
            ),
            own_family(
                "push_queued_samples",
                Gauge,
                "Samples that wait to be delivered.",
                each(|tally| Some(tally.queued_samples)),
            ),
            own_family(
                "push_queued_bytes",
                Gauge,
                "Their size, compressed.",
                each(|tally| Some(tally.queued_bytes as u64)),
            ),
        ]
    }
}
