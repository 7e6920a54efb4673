//! How each source is doing.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use gaugelet_util::text::excerpt;
use parking_lot::Mutex;
use serde::Serialize;

/// A fault usually repeats at every collection, so each is logged once, up to this many for a source.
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
    /// Adds up two parts of one source, such as two sockets.
    pub fn merged_with(self, other: SourceReport) -> SourceReport {
        SourceReport {
            name: self.name,
            up: self.up && other.up,
            duration_seconds: self.duration_seconds + other.duration_seconds,
            rows: self.rows + other.rows,
            errors: self.errors + other.errors,
            cut: self.cut + other.cut,
            last_error: self.last_error.or(other.last_error),
        }
    }
}

/// A handle on one source's record. Clones share the record, and compare equal.
#[derive(Clone)]
pub struct Health(Arc<Mutex<Record>>);

struct Record {
    report: SourceReport,
    logged: HashSet<Fault>,
    is_used: bool,
    is_overdue: bool,
}

/// What makes two errors the same fault. Every cgroup or process has a file of the same name, so
/// the directory does not count.
#[derive(PartialEq, Eq, Hash)]
enum Fault {
    Unreadable { file: Option<OsString>, errno: Option<i32> },
    Malformed { file: Option<OsString> },
    Other { message: String },
}

impl PartialEq for Health {
    fn eq(&self, other: &Health) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Health {
    pub fn new(name: &'static str) -> Health {
        let report = SourceReport { name, up: true, ..SourceReport::default() };
        let record = Record { report, logged: HashSet::new(), is_used: false, is_overdue: false };
        Health(Arc::new(Mutex::new(record)))
    }

    pub fn report(&self) -> SourceReport {
        let record = self.0.lock();
        SourceReport { up: record.report.up && !record.is_overdue, ..record.report.clone() }
    }

    /// Whether the source has been read or has failed. Nothing is known of it before.
    pub fn is_used(&self) -> bool {
        self.0.lock().is_used
    }

    pub fn report_if_used(&self) -> Option<SourceReport> {
        self.is_used().then(|| self.report())
    }

    pub fn set_up(&self, up: bool) {
        let mut record = self.0.lock();
        record.report.up = up;
        record.is_used = true;
    }

    /// A source is reported as down while it is past its deadline, whatever it says of itself.
    pub fn set_overdue(&self, is_overdue: bool) {
        let mut record = self.0.lock();
        record.is_overdue = is_overdue;
        record.is_used = true;
    }

    pub fn record_read(&self, duration: Duration, rows: usize) {
        let mut record = self.0.lock();
        record.report.duration_seconds = duration.as_secs_f64();
        record.report.rows = rows;
        record.is_used = true;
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

    /// Counts an error, and logs it if its text is new.
    pub fn error(&self, error: impl Display) {
        let message = error.to_string();
        self.count_and_log(Fault::Other { message: message.clone() }, &message);
    }

    /// Counts a failed read. It is logged once for all the files of that name that fail in that way.
    pub fn unreadable(&self, path: &Path, error: &io::Error) {
        let file = path.file_name().map(OsString::from);
        let fault = Fault::Unreadable { file, errno: error.raw_os_error() };
        self.count_and_log(fault, &format!("cannot read {}: {error}", path.display()));
    }

    /// Counts a line that cannot be parsed. It is logged once for all the files of that name.
    pub fn malformed(&self, path: &Path, line: &str) {
        let fault = Fault::Malformed { file: path.file_name().map(OsString::from) };
        let message = format!("{}: malformed line `{}`", path.display(), excerpt(line));
        self.count_and_log(fault, &message);
    }

    fn count_and_log(&self, fault: Fault, message: &str) {
        self.count_error(message);
        let mut record = self.0.lock();
        let source = record.report.name;
        if record.logged.len() < MAX_LOGGED && record.logged.insert(fault) {
            tracing::warn!("{source}: {message}");
            if record.logged.len() == MAX_LOGGED {
                tracing::warn!("{source}: further errors are counted and not logged");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_fault_at_many_paths_is_counted_each_time_and_logged_once() {
        let health = Health::new("test");
        let denied = io::Error::from(rustix::io::Errno::ACCESS);
        for cgroup in 0..300 {
            health.unreadable(&Path::new(&cgroup.to_string()).join("cpu.stat"), &denied);
        }
        assert_eq!(health.report().errors, 300);
        assert_eq!(health.0.lock().logged.len(), 1);

        health.unreadable(Path::new("0/memory.stat"), &denied);
        health.unreadable(Path::new("0/cpu.stat"), &rustix::io::Errno::IO.into());
        health.malformed(Path::new("0/cpu.stat"), "usage_usec many");
        assert_eq!(health.0.lock().logged.len(), 4);
    }
}
