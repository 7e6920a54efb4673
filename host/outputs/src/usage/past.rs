//! What the views ask of the history. The binary answers, since that takes running a plugin.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use gaugelet_model::snapshot::{Workload, WorkloadId};

use super::timeline::{Collected, Timeline};

/// The endings that a recording or one query may hold.
const MAX_ENDINGS: usize = 20_000;

/// Every call blocks. Times are in Unix seconds.
pub trait Past: Send + Sync {
    /// The times of the first and the last reading.
    fn span(&self) -> Result<Option<[f64; 2]>>;

    /// Live workloads first, and then the newest endings.
    fn search(&self, search: &Search) -> Result<Vec<Stored>>;

    /// Runs `summary` over stored readings, until `each` fails.
    fn replay(&self, query: &Query, each: &mut dyn FnMut(Collected) -> Result<()>) -> Result<()>;
}

#[derive(Clone, Default, PartialEq)]
pub struct Search {
    /// All of these must be equal.
    pub attributes: Vec<(String, String)>,
    /// The workload was alive at some time from here,
    pub from: Option<f64>,
    /// and up to here.
    pub to: Option<f64>,
    pub only_ended: bool,
    pub limit: usize,
}

/// A workload or an OOM event, under its number in the history.
pub struct Stored {
    pub workload: Arc<Workload>,
    pub first_seen: f64,
    pub ended: Option<f64>,
}

#[derive(Clone, PartialEq)]
pub struct Query {
    pub times: Times,
    /// Numbers in the history. `None` means all.
    pub workloads: Option<BTreeSet<WorkloadId>>,
    pub has_processes: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Times {
    /// One reading of each `step`.
    Range { from: f64, to: f64, step: f64 },
    /// The last `count` readings at or before `time`.
    Last { time: f64, count: usize },
}

/// Makes a timeline of stored readings. Beyond `max_samples`, it keeps every second reading, then
/// every fourth, and so on.
pub struct TimelineBuilder {
    timeline: Timeline,
    max_samples: usize,
    stride: usize,
    added: usize,
}

impl TimelineBuilder {
    pub fn new(max_samples: usize) -> TimelineBuilder {
        TimelineBuilder { timeline: Timeline::default(), max_samples, stride: 1, added: 0 }
    }

    pub fn add(&mut self, collected: &Collected) {
        let timeline = &mut self.timeline;
        // The newest reading is always kept, until the next one comes.
        if let Some(latest) = timeline.latest()
            && !self.added.is_multiple_of(self.stride)
        {
            timeline.truncate(latest);
        }
        timeline.add(collected);
        self.added += 1;
        if timeline.sample_count() > self.max_samples && timeline.readings.len() > 2 {
            let kept = timeline.readings.iter().rev().step_by(2);
            let kept: BTreeSet<_> = kept.map(|reading| reading.time.to_bits()).collect();
            timeline.retain_readings(|time| kept.contains(&time.to_bits()));
            self.stride *= 2;
            self.added = 0;
        }
        if timeline.runs.len() + timeline.kills.len() > collected.workloads.len() + 3 * MAX_ENDINGS
        {
            timeline.limit_endings(MAX_ENDINGS);
        }
    }

    pub fn finish(mut self) -> Timeline {
        self.timeline.mark_gaps();
        self.timeline
    }
}
