//! The `gaugelet_push_*` and `gaugelet_run_*` families.

use std::time::Duration;

use gaugelet_model::metrics::Kind::{Counter, Gauge};
use gaugelet_model::metrics::{MetricSet, Samples};
use gaugelet_model::report::own_family;

use super::queue::Tally;

pub fn of_job(name: &str, wall: Duration, status: Option<u8>) -> MetricSet {
    let gauge =
        |family, help, value| own_family(family, Gauge, help, [(vec![("name", name)], value)]);
    let mut families = vec![gauge("run_wall_seconds", "How long the job ran.", wall.as_secs_f64())];
    if let Some(status) = status {
        families.push(gauge("run_exit_status", "The job's exit status.", status.into()));
    }
    MetricSet { families, lines: Vec::new() }
}

pub fn of_destinations(tallies: &[(&str, Tally)]) -> Vec<Samples> {
    let family = |name, kind, help, value: fn(&Tally) -> Option<u64>| {
        let series = tallies.iter().filter_map(|(destination, tally)| {
            Some((vec![("destination", *destination)], value(tally)? as f64))
        });
        own_family(name, kind, help, series)
    };
    let mut dropped = Vec::new();
    for (destination, tally) in tallies {
        for (reason, count) in [("queue_full", tally.overflowed), ("rejected", tally.rejected)] {
            dropped.push((vec![("destination", *destination), ("reason", reason)], count as f64));
        }
    }
    vec![
        family("push_up", Gauge, "Whether the last request was taken whole.", |tally| {
            tally.is_up.map(u64::from)
        }),
        family("push_sent_samples_total", Counter, "Samples that the destination took.", |tally| {
            Some(tally.sent)
        }),
        own_family("push_dropped_samples_total", Counter, "Samples given up on.", dropped),
        family("push_retries_total", Counter, "Requests that were sent again.", |tally| {
            Some(tally.retries)
        }),
        family("push_queued_samples", Gauge, "Samples that wait to be delivered.", |tally| {
            Some(tally.queued_samples)
        }),
        family("push_queued_bytes", Gauge, "Their size, compressed.", |tally| {
            Some(tally.queued_bytes as u64)
        }),
    ]
}
