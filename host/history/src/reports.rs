//! The table `reports`, which sites query. `docs/reports.md` documents it.
//!
//! A report is a plugin's line of JSON. The host copies some of its keys into columns, and works nothing out.

mod select;
#[cfg(test)]
mod tests;

use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, named_params};
use serde::Deserialize;

pub use self::select::{Cursor, Order, Page, ReportQuery};

/// A workload's labels and names are bounded well below this, even when JSON escapes every byte.
const MAX_REPORT_BYTES: usize = 1 << 20;

pub(crate) const SCHEMA: &str = "
CREATE TABLE reports (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    parent_id TEXT,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    container_id TEXT,
    image TEXT,
    namespace TEXT,
    pod TEXT,
    job_id TEXT,
    user TEXT,
    started REAL,
    ended REAL NOT NULL,
    final INTEGER NOT NULL,
    exit_status INTEGER,
    exit_reason TEXT,
    wall_seconds REAL,
    cpu_seconds REAL,
    memory_peak_bytes INTEGER,
    oom_kills INTEGER,
    gpu_held_seconds REAL,
    gpu_busy_seconds REAL,
    gpu_energy_joules REAL,
    monotonic_nanos INTEGER NOT NULL,
    report TEXT NOT NULL
);
CREATE INDEX reports_by_end ON reports (ended);
CREATE INDEX reports_by_name ON reports (name, ended);
CREATE INDEX reports_by_container ON reports (container_id, ended) WHERE container_id IS NOT NULL;
CREATE INDEX reports_by_pod ON reports (pod, ended) WHERE pod IS NOT NULL;
CREATE INDEX reports_by_job ON reports (job_id, ended) WHERE job_id IS NOT NULL;
";

/// The first report of an id stays, unless it is not final and this one is.
const INSERT: &str = "
REPLACE INTO reports (
    id, parent_id, kind, name, container_id, image, namespace, pod, job_id, user, started, ended,
    final, exit_status, exit_reason, wall_seconds, cpu_seconds, memory_peak_bytes, oom_kills,
    gpu_held_seconds, gpu_busy_seconds, gpu_energy_joules, monotonic_nanos, report
)
SELECT
    :id, :parent_id, :kind, :name, :container_id, :image, :namespace, :pod, :job_id, :user, :started, :ended,
    :final, :exit_status, :exit_reason, :wall_seconds, :cpu_seconds, :memory_peak_bytes, :oom_kills,
    :gpu_held_seconds, :gpu_busy_seconds, :gpu_energy_joules, :monotonic_nanos, :report
WHERE NOT EXISTS (SELECT 1 FROM reports WHERE id = :id AND final >= :final)
";

/// A line that has been checked, and can be stored.
pub struct Report {
    line: String,
    columns: Columns,
    /// In Unix seconds, as `ended` is.
    started: Option<f64>,
    ended: f64,
}

#[derive(Deserialize)]
struct Columns {
    id: String,
    parent_id: Option<String>,
    kind: String,
    name: String,
    container_id: Option<String>,
    image: Option<String>,
    namespace: Option<String>,
    pod: Option<String>,
    job_id: Option<String>,
    user: Option<String>,
    started: Option<String>,
    ended: String,
    #[serde(rename = "final")]
    is_final: bool,
    exit_status: Option<i64>,
    exit_reason: Option<String>,
    wall_seconds: Option<f64>,
    cpu_seconds: Option<f64>,
    memory_peak_bytes: Option<f64>,
    oom_kills: Option<f64>,
    gpu_held_seconds: Option<f64>,
    gpu_busy_seconds: Option<f64>,
    gpu_energy_joules: Option<f64>,
}

impl Report {
    pub fn parse(line: &str) -> Result<Report> {
        ensure!(line.len() <= MAX_REPORT_BYTES, "it is over {MAX_REPORT_BYTES} bytes");
        // Serde would also take the fields from an array.
        ensure!(line.starts_with('{'), "it is not a JSON object");
        let columns: Columns = serde_json::from_str(line)?;
        ensure!(!columns.id.is_empty(), "its `id` is empty");
        Ok(Report {
            line: line.to_owned(),
            started: columns.started.as_deref().map(unix_seconds).transpose().context("started")?,
            ended: unix_seconds(&columns.ended).context("ended")?,
            columns,
        })
    }

    /// The size of its text.
    pub fn bytes(&self) -> usize {
        self.line.len()
    }
}

fn unix_seconds(rfc3339: &str) -> Result<f64> {
    let since_epoch = humantime::parse_rfc3339(rfc3339)?.duration_since(UNIX_EPOCH)?;
    Ok(since_epoch.as_millis() as f64 / 1e3)
}

/// `monotonic_nanos` is the store's own clock, by which the report will expire.
pub(crate) fn insert(
    connection: &Connection,
    report: &Report,
    monotonic_nanos: i64,
) -> rusqlite::Result<()> {
    let columns = &report.columns;
    connection.prepare_cached(INSERT)?.execute(named_params! {
        ":id": columns.id,
        ":parent_id": columns.parent_id,
        ":kind": columns.kind,
        ":name": columns.name,
        ":container_id": columns.container_id,
        ":image": columns.image,
        ":namespace": columns.namespace,
        ":pod": columns.pod,
        ":job_id": columns.job_id,
        ":user": columns.user,
        ":started": report.started,
        ":ended": report.ended,
        ":final": columns.is_final,
        ":exit_status": columns.exit_status,
        ":exit_reason": columns.exit_reason,
        ":wall_seconds": columns.wall_seconds,
        ":cpu_seconds": columns.cpu_seconds,
        ":memory_peak_bytes": columns.memory_peak_bytes,
        ":oom_kills": columns.oom_kills,
        ":gpu_held_seconds": columns.gpu_held_seconds,
        ":gpu_busy_seconds": columns.gpu_busy_seconds,
        ":gpu_energy_joules": columns.gpu_energy_joules,
        ":monotonic_nanos": monotonic_nanos,
        ":report": report.line,
    })?;
    Ok(())
}
