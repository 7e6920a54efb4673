//! The `gaugelet_history_*` families.

use gaugelet_model::metrics::Kind::{Counter, Gauge};
use gaugelet_model::metrics::Samples;
use gaugelet_model::report::own_family;

use super::queue::Queue;

/// What the thread last found. `None` is unknown, and gives no series.
#[derive(Default)]
pub struct Status {
    pub is_up: Option<bool>,
    pub bytes: Option<u64>,
    pub oldest_nanos: Option<i64>,
    pub frames: u64,
    pub errors: u64,
}

pub fn families(status: &Status, queue: &Queue) -> Vec<Samples> {
    let count = |count: u64| Some(count as f64);
    let oldest = status.oldest_nanos.map(|nanos| nanos as f64 / 1e9);
    let families = [
        ("up", Gauge, "Whether the history is being written.", status.is_up.map(f64::from)),
        ("bytes", Gauge, "The history's size on disk, with its log.", status.bytes.and_then(count)),
        ("oldest_timestamp_seconds", Gauge, "The time of the oldest stored collection.", oldest),
        ("frames_total", Counter, "Collections that were stored.", count(status.frames)),
        ("errors_total", Counter, "Writes to the history that failed.", count(status.errors)),
        (
            "dropped_frames_total",
            Counter,
            "Collections that were not stored, because the disk failed or was too slow.",
            count(queue.dropped_frames),
        ),
        (
            "dropped_reports_total",
            Counter,
            "Reports that were not stored, because the disk failed or was too slow.",
            count(queue.dropped_reports),
        ),
    ];
    let known = families.into_iter().filter_map(|(name, kind, help, value)| {
        Some(own_family(&format!("history_{name}"), kind, help, [(Vec::new(), value?)]))
    });
    known.collect()
}
