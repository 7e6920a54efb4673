//! The `gaugelet_push_*` and `gaugelet_run_*` families.

use std::time::Duration;

use gaugelet_model::metrics::Kind::{Counter, Gauge};
use gaugelet_model::metrics::{Kind, MetricSet, Samples};
use gaugelet_model::report::own_family;

use super::batch::Content;
use super::queue::Queue;
use super::tally::Tally;

pub fn of_job(name: &str, wall: Duration, status: Option<u8>) -> MetricSet {
    let gauge =
        |family, help, value| own_family(family, Gauge, help, [(vec![("name", name)], value)]);
    let mut families = vec![gauge("run_wall_seconds", "How long the job ran.", wall.as_secs_f64())];
    if let Some(status) = status {
        families.push(gauge("run_exit_status", "The job's exit status.", status.into()));
    }
    MetricSet { families, lines: Vec::new() }
}

pub fn of_queues<'a>(queues: impl Iterator<Item = &'a Queue>) -> Vec<Samples> {
    let all: Vec<_> = queues.map(|queue| (queue, queue.tally())).collect();
    let mut families = vec![
        family(&all, "push_up", Gauge, "Whether the last request was taken whole.", |tally| {
            tally.is_up.map(u64::from)
        }),
        family(&all, "push_retries_total", Counter, "Requests that were sent again.", |tally| {
            Some(tally.retries)
        }),
        family(&all, "push_queue_stored", Gauge, "Whether the queue is kept on disk.", |tally| {
            tally.is_kept.map(u64::from)
        }),
    ];
    families.extend(of_content(&all, Content::Samples, "Samples"));
    families.extend(of_content(&all, Content::Lines, "Lines"));
    families.push(family(&all, "push_queued_bytes", Gauge, "The size of what waits.", |tally| {
        Some(tally.queued.bytes as u64)
    }));
    families.retain(|samples| !samples.is_empty());
    families
}

/// The families that count samples, or those that count lines. `subject` begins their help.
fn of_content(all: &[(&Queue, Tally)], content: Content, subject: &str) -> [Samples; 3] {
    let own: Vec<_> = all.iter().filter(|(queue, _)| queue.content == content).cloned().collect();
    let mut dropped = Vec::new();
    for (queue, tally) in &own {
        for (reason, count) in [("queue_full", tally.overflowed), ("rejected", tally.rejected)] {
            let labels = vec![("destination", queue.name.as_str()), ("reason", reason)];
            dropped.push((labels, count as f64));
        }
    }
    let noun = content.noun();
    [
        family(
            &own,
            &format!("push_sent_{noun}_total"),
            Counter,
            &format!("{subject} that the destination took."),
            |tally| Some(tally.sent),
        ),
        own_family(
            &format!("push_dropped_{noun}_total"),
            Counter,
            &format!("{subject} given up on."),
            dropped,
        ),
        family(
            &own,
            &format!("push_queued_{noun}"),
            Gauge,
            &format!("{subject} that wait to be delivered."),
            |tally| Some(tally.queued.items),
        ),
    ]
}

fn family(
    queues: &[(&Queue, Tally)],
    name: &str,
    kind: Kind,
    help: &str,
    value: fn(&Tally) -> Option<u64>,
) -> Samples {
    let series = queues.iter().filter_map(|(queue, tally)| {
        Some((vec![("destination", queue.name.as_str())], value(tally)? as f64))
    });
    own_family(name, kind, help, series)
}
