//! What `run` says at the end: the figures of the `summary` plugin, as text and as a line of JSON.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use gaugelet_model::metrics::MetricSet;
use gaugelet_util::lock;
use serde_json::{Value, json};

use crate::figures::{Figures, row};

pub const PLUGIN: &str = "summary";
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// The JSON's keys. Each is a family's name without `summary_` and `_total`.
const FIGURES: [&str; 17] = [
    "cpu_seconds",
    "cpu_user_seconds",
    "cpu_system_seconds",
    "cpu_limit_cpus",
    "cpu_periods",
    "cpu_throttled_periods",
    "cpu_throttled_seconds",
    "memory_peak_bytes",
    "memory_peak_without_cache_bytes",
    "memory_limit_bytes",
    "io_read_bytes",
    "io_written_bytes",
    "oom_kills",
    "gpu_busy_seconds",
    "gpu_held_seconds",
    "gpu_memory_peak_bytes",
    "gpu_energy_joules",
];
/// The units of the figures that are not whole numbers.
const FRACTIONAL: [&str; 3] = ["_seconds", "_cpus", "_joules"];

pub struct Summary<'a> {
    pub name: &'a str,
    pub method: &'a str,
    pub cgroup: Option<&'a str>,
    pub started_at: SystemTime,
    pub wall: Duration,
    pub exit_status: Option<u8>,
    pub signal: Option<i32>,
    pub leftovers_killed: usize,
    /// A command that the job ran, such as `docker run`, whose containers are not in the figures.
    pub engine_client: Option<&'a str>,
    pub set: Option<&'a MetricSet>,
}

impl Figures for Summary<'_> {
    fn figure(&self, key: &str) -> Option<f64> {
        if key == "wall_seconds" {
            return Some(self.wall.as_secs_f64());
        }
        let samples = self.set?.families.iter().find(|samples| {
            let name = samples.family.name.trim_end_matches("_total");
            name.strip_prefix("summary_") == Some(key)
        })?;
        samples.iter().next().map(|(_, values)| values[0])
    }
}

impl Summary<'_> {
    /// Every line but the first is indented, as notices are.
    pub fn text(&self) -> String {
        let mut text = "gaugelet: summary\n".to_owned();
        text += &row("name", self.name);
        text += &row("method", &format!("{} {}", self.method, self.cgroup.unwrap_or_default()));
        if let Some(client) = self.engine_client {
            text += &row("left out", &format!("the containers of `{client}`"));
        }
        if let Some(status) = self.exit_status {
            text += &row("exit status", &self.describe_exit(status));
        }
        text += &self.rows();
        if self.leftovers_killed > 0 {
            text += &row("leftovers", &format!("{} killed", self.leftovers_killed));
        }
        text
    }

    fn describe_exit(&self, status: u8) -> String {
        if status == 128 + libc::SIGKILL as u8 && self.figure("oom_kills") > Some(0.0) {
            format!("{status}, OOM-killed")
        } else if let Some(signal) = self.signal {
            format!("{status}, killed by signal {signal}")
        } else {
            status.to_string()
        }
    }

    pub fn json_line(&self) -> String {
        let mut record = json!({
            "name": self.name,
            "method": self.method,
            "cgroup": self.cgroup,
            "started": humantime::format_rfc3339_millis(self.started_at).to_string(),
            "wall_seconds": self.wall.as_secs_f64(),
            "exit_status": self.exit_status,
            "signal": self.signal,
            "leftovers_killed": self.leftovers_killed,
            "engine_client": self.engine_client,
        });
        for key in FIGURES {
            let is_count = !FRACTIONAL.iter().any(|unit| key.ends_with(unit));
            record[key] = self.figure(key).map_or(Value::Null, |figure| {
                if is_count { json!(figure as u64) } else { json!(figure) }
            });
        }
        format!("{record}\n")
    }
}

/// `file` must be open for appending. It is also locked, because appends can interleave on NFS.
pub fn append(mut file: &File, line: &str) -> io::Result<()> {
    if let Err(error) = lock::within(file, LOCK_TIMEOUT) {
        tracing::debug!("appending without a lock: {error}");
    }
    // If another writer was cut short, its fragment must not spoil this line too.
    let start = if ends_mid_line(file).unwrap_or(false) { "\n" } else { "" };
    file.write_all(format!("{start}{line}").as_bytes())
}

fn ends_mid_line(file: &File) -> io::Result<bool> {
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() == 0 {
        return Ok(false);
    }
    // `file` is open only for writing.
    let readable = File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let mut last = [0];
    readable.read_exact_at(&mut last, metadata.len() - 1)?;
    Ok(last != *b"\n")
}
