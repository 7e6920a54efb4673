//! What waits for the disk. It is bounded, so a disk that hangs or fails costs little memory.

use std::collections::VecDeque;

use gaugelet_model::snapshot::Frame;

use crate::reports::Report;

const MAX_FRAMES: usize = 32;
/// About a minute of 300 containers. One frame may always wait, however large.
const MAX_ROWS: usize = 60_000;
/// The most endings that a dropped frame hands on to the next.
const MAX_HANDED_ON: usize = 2048;
const MAX_REPORT_BYTES: usize = 32 << 20;
/// Reports are committed in groups of this many, which keeps the log short.
const REPORTS_AT_ONCE: usize = 32;

pub enum Job {
    Frame(Waiting),
    Reports(Vec<Report>),
}

pub struct Waiting {
    pub frame: Frame,
    /// Whether endings since the frame before have been dropped.
    pub lacks_endings: bool,
}

#[derive(Default)]
pub struct Queue {
    frames: VecDeque<Waiting>,
    reports: VecDeque<Report>,
    report_bytes: usize,
    /// Frames and reports take turns, so that neither holds up the other.
    is_frames_turn: bool,
    pub dropped_frames: u64,
    pub dropped_reports: u64,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.reports.is_empty()
    }

    pub fn push_frame(&mut self, frame: Frame) {
        self.frames.push_back(Waiting { frame, lacks_endings: false });
        while self.frames.len() > MAX_FRAMES || (self.frames.len() > 1 && self.rows() > MAX_ROWS) {
            self.drop_oldest_frame();
        }
    }

    pub fn push_reports(&mut self, reports: Vec<Report>) {
        self.report_bytes += reports.iter().map(Report::bytes).sum::<usize>();
        self.reports.extend(reports);
        while self.report_bytes > MAX_REPORT_BYTES
            && let Some(oldest) = self.reports.pop_front()
        {
            self.report_bytes -= oldest.bytes();
            self.dropped_reports += 1;
        }
    }

    pub fn pop(&mut self) -> Option<Job> {
        self.is_frames_turn = !self.is_frames_turn;
        if self.reports.is_empty() || (self.is_frames_turn && !self.frames.is_empty()) {
            return self.frames.pop_front().map(Job::Frame);
        }
        let reports: Vec<_> =
            self.reports.drain(..self.reports.len().min(REPORTS_AT_ONCE)).collect();
        self.report_bytes -= reports.iter().map(Report::bytes).sum::<usize>();
        if self.reports.is_empty() {
            self.reports.shrink_to_fit();
        }
        Some(Job::Reports(reports))
    }

    /// Takes back a job that failed. A fault can last, so only the newest frame is held.
    pub fn retry(&mut self, job: Job) {
        match job {
            Job::Frame(waiting) => self.frames.push_front(waiting),
            Job::Reports(reports) => {
                self.report_bytes += reports.iter().map(Report::bytes).sum::<usize>();
                reports.into_iter().rev().for_each(|report| self.reports.push_front(report));
            }
        }
        while self.frames.len() > 1 {
            self.drop_oldest_frame();
        }
    }

    fn rows(&self) -> usize {
        let tables = self.frames.iter().flat_map(|waiting| waiting.frame.snapshot.tables.values());
        tables.map(|table| table.row_count()).sum()
    }

    fn drop_oldest_frame(&mut self) {
        let Some(oldest) = self.frames.pop_front() else { return };
        let next = self.frames.front_mut().expect("the newest frame is never dropped");
        let mut ended = oldest.frame.ended;
        let mut count = 0;
        let too_many = ended.iter().rposition(|ended| {
            count += ended.workloads.len();
            count > MAX_HANDED_ON
        });
        next.frame.ended.splice(..0, ended.drain(too_many.map_or(0, |last| last + 1)..));
        next.lacks_endings |= oldest.lacks_endings || too_many.is_some();
        self.dropped_frames += 1;
    }
}
