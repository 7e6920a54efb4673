//! Which time a view shows, and how far it can move.

use serde::{Deserialize, Serialize};

use super::clock;

/// Times are in Unix seconds.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Moment {
    pub time: f64,
    /// The view follows the machine.
    pub is_now: bool,
    /// The usual time between readings, around this one. Only the table has it, whose time is a reading's.
    pub interval: Option<f64>,
    /// The times of the first and the last reading that there is.
    pub earliest: Option<f64>,
    pub latest: Option<f64>,
    /// Why there is no history, or why a part of it is missing.
    pub history_note: Option<String>,
}

impl Moment {
    /// A time after the last reading means the last reading.
    pub(super) fn new(
        at: Option<f64>,
        earliest: Option<f64>,
        latest: Option<f64>,
        is_live: bool,
        history_note: Option<String>,
    ) -> Moment {
        let end = latest.unwrap_or_else(clock::now);
        let at = at.filter(|at| *at < end);
        let is_now = is_live && at.is_none();
        Moment { time: at.unwrap_or(end), is_now, interval: None, earliest, latest, history_note }
    }

    pub fn is_latest(&self) -> bool {
        self.latest.is_none_or(|latest| self.time >= latest)
    }

    /// What has happened up to this time is shown. An ending can be newer than the last reading.
    pub(super) fn horizon(&self) -> f64 {
        if self.is_latest() { self.time + clock::MINUTE } else { self.time }
    }

    /// Where a step by whole readings begins. From between two readings, it finds the next one even
    /// if that came a little late.
    pub fn between_readings(&self) -> f64 {
        self.time + self.interval.unwrap_or(0.0) / 2.0
    }

    /// The time that is `seconds` after `time`, but not before the first reading. `None` is the latest.
    pub fn moved(&self, time: f64, seconds: f64) -> Option<f64> {
        let moved = (time + seconds).max(self.earliest?);
        (moved < self.latest?).then_some(moved)
    }

    /// As in `Past: 2026-03-01 03:00:05 CET, 10 min ago`.
    pub fn describe(&self) -> String {
        let time = clock::full(self.time);
        if self.is_now {
            format!("Now: {time}")
        } else {
            format!("Past: {time}, {} ago", clock::duration(clock::now() - self.time))
        }
    }

    /// As in `03:00:05, 10 min ago`, counted back from this moment.
    pub fn describe_earlier(&self, time: f64) -> String {
        let word = if self.is_now { "ago" } else { "earlier" };
        format!("{}, {} {word}", clock::short(time, self.time), clock::duration(self.time - time))
    }
}
