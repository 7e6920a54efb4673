//! The history as saved state: a first line that names the format, and then for each container a
//! line of JSON and its packed points.

use std::rc::Rc;
use std::time::Duration;

use gaugelet_sdk::{Snapshot, log, state};
use serde::{Deserialize, Serialize};

use crate::history::{History, Record};
use crate::identity::Identity;
use crate::packing::{pack, unpack};
use crate::series::Series;

/// With the default interval, a crash then loses less than a minute.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(45);
/// Most of the default `state` limit. A clean stop saves once, so it may use all of this.
const MAX_BYTES: usize = 7 << 20;
/// An idle container's point takes about this much.
const MIN_POINT_BYTES: usize = 6;
/// The first point and the last.
const MIN_SAVED_POINTS: usize = 2;

#[derive(Serialize, Deserialize)]
struct Heading<I> {
    identity: I,
    uid: Option<String>,
    finished: bool,
    points: usize,
}

pub struct Saver {
    checkpoint_bytes: usize,
    saved_at: Option<Duration>,
}

impl Saver {
    pub fn new(checkpoint_bytes: usize) -> Saver {
        Saver { checkpoint_bytes: checkpoint_bytes.min(MAX_BYTES), saved_at: None }
    }

    pub fn save_if_due(&mut self, history: &mut History, snapshot: &Snapshot) {
        let now = snapshot.monotonic_time();
        let is_due = self.saved_at.is_none_or(|at| now.saturating_sub(at) >= CHECKPOINT_INTERVAL);
        if snapshot.is_last() && (history.has_changed || self.saved_at.is_some()) {
            state::save_bytes(&encode(history, MAX_BYTES));
        } else if is_due && history.has_changed && self.checkpoint_bytes > 0 {
            state::save_bytes(&encode(history, self.checkpoint_bytes));
            self.saved_at = Some(now);
            history.has_changed = false;
        }
    }
}

/// History that does not fit this version or dialect is no reason to refuse the plugin.
pub fn load(history: &mut History) {
    let Some(bytes) = state::load_bytes() else { return };
    match decode(&bytes, history.width()) {
        Some(records) => history.restore(records),
        None => {
            log::warn("the saved history is of another dialect or version, so a new one begins")
        }
    }
}

fn first_line(width: usize) -> String {
    format!("mesos-stats history 1, {width} numbers a point\n")
}

/// Leaves points out until the rest fit into `max_bytes`. If two points of each container are still
/// too many, the newest containers are left out.
fn encode(history: &History, max_bytes: usize) -> Vec<u8> {
    let longest = history.records().map(|(record, _)| record.series.points().len()).max();
    let count = history.records().count();
    let share = max_bytes / count.max(1) / MIN_POINT_BYTES;
    let mut max_points = share.min(longest.unwrap_or(0)).max(MIN_SAVED_POINTS);
    loop {
        let mut bytes = first_line(history.width()).into_bytes();
        let mut end_that_fits = bytes.len();
        let mut encoded = 0;
        for (record, finished) in history.records() {
            let points = record.series.thinned(max_points);
            let (identity, uid) = (&*record.identity, record.uid.clone());
            let heading = Heading { identity, uid, finished, points: points.len() };
            serde_json::to_writer(&mut bytes, &heading).expect("a heading is plain data");
            bytes.push(b'\n');
            pack(points.into_iter(), history.width(), &mut bytes);
            encoded += 1;
            if bytes.len() > max_bytes {
                break;
            }
            end_that_fits = bytes.len();
        }
        if end_that_fits == bytes.len() || max_points == MIN_SAVED_POINTS {
            bytes.truncate(end_that_fits);
            return bytes;
        }
        // The headings do not shrink, so aim a little lower.
        let bytes_of_all = bytes.len() as f64 * count as f64 / f64::from(encoded);
        let fitting = 0.9 * max_bytes as f64 / bytes_of_all;
        max_points = ((max_points as f64 * fitting) as usize).max(MIN_SAVED_POINTS);
    }
}

/// Returns each record, with whether its container had finished.
fn decode(bytes: &[u8], width: usize) -> Option<Vec<(Record, bool)>> {
    let mut rest = bytes.strip_prefix(first_line(width).as_bytes())?;
    let mut records = Vec::new();
    while let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
        let heading: Heading<Identity> = serde_json::from_slice(rest.split_off(..=end)?).ok()?;
        let series = Series::from_numbers(unpack(&mut rest, width, heading.points)?, width);
        let record = Record { identity: Rc::new(heading.identity), uid: heading.uid, series };
        records.push((record, heading.finished));
    }
    Some(records)
}
