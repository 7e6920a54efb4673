//! How each source is doing.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;

/// A fault usually repeats at every collection, so each is logged once, and only this many are.
const MAX_LOGGED: usize = 100;

#[derive(Clone, Debug, Default, Serialize)]
pub struct SourceReport {
    pub name: &'static str,
    pub up: bool,
    pub duration_seconds: f64,
    pub rows: usize,
    pub errors: u64,
    /// Values that were shortened or left out because they were over a bound.
    pub cut: u64,
    pub last_error: Option<String>,
}

impl SourceReport {
    /// For a source with several sockets.
    pub fn merged_with(self, other: SourceReport) -> SourceReport {
        SourceReport {
            up: self.up && other.up,
            duration_seconds: self.duration_seconds + other.duration_seconds,
            rows: self.rows + other.rows,
            errors: self.errors + other.errors,
            cut: self.cut + other.cut,
            last_error: self.last_error.or(other.last_error),
            ..self
        }
    }
}

#[derive(Clone)]
pub struct Health(Arc<Mutex<Record>>);

struct Record {
    report: SourceReport,
    logged: HashSet<String>,
    is_used: bool,
}

impl PartialEq for Health {
    fn eq(&self, other: &Health) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Health {
    pub fn new(name: &'static str) -> Health {
        let report = SourceReport { name, up: true, ..SourceReport::default() };
        Health(Arc::new(Mutex::new(Record { report, logged: HashSet::new(), is_used: false })))
    }

    pub fn report(&self) -> SourceReport {
        self.0.lock().report.clone()
    }

    /// `None` until the source has been read or has failed, since nothing is known of it before.
    pub fn report_if_used(&self) -> Option<SourceReport> {
        let record = self.0.lock();
        record.is_used.then(|| record.report.clone())
    }

    pub fn set_up(&self, up: bool) {
        let record = &mut *self.0.lock();
        (record.report.up, record.is_used) = (up, true);
    }

    pub fn record_read(&self, duration: Duration, rows: usize) {
        let Record { report, is_used, .. } = &mut *self.0.lock();
        *is_used = true;
        report.duration_seconds = duration.as_secs_f64();
        report.rows = rows;
    }

    pub fn count_cut(&self, values: u64) {
        self.0.lock().report.cut += values;
    }

    /// Counts an error that the caller logs in its own way.
    pub fn count_error(&self, error: impl Display) {
        let report = &mut self.0.lock().report;
        report.errors += 1;
        report.last_error = Some(error.to_string());
    }

    /// Counts an error, and logs it if it is new.
    pub fn error(&self, error: impl Display) {
        let message = error.to_string();
        self.count_error(&message);
        let record = &mut *self.0.lock();
        let source = record.report.name;
        if record.logged.len() < MAX_LOGGED && record.logged.insert(message.clone()) {
            tracing::warn!("{source}: {message}");
            if record.logged.len() == MAX_LOGGED {
                tracing::warn!("{source}: further errors are counted and not logged");
            }
        }
    }
}
