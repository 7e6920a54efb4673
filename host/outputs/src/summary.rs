//! What `run` says at the end: the figures of the `summary` plugin, as text and as a line of JSON.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use gaugelet_manifest::units::format_size;
use gaugelet_model::metrics::MetricSet;
use gaugelet_util::lock;
use gaugelet_util::text::printable;

pub const PLUGIN: &str = "summary";
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// The JSON's keys. Each is a family's name, less `summary_` and `_total`.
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

impl Summary<'_> {
    fn figure(&self, key: &str) -> Option<f64> {
        let is_it = |name: &str| {
            name.strip_prefix("summary_").map(|name| name.trim_end_matches("_total")) == Some(key)
        };
        let samples = self.set?.families.iter().find(|samples| is_it(&samples.family.name))?;
        samples.iter().next().map(|(_, values)| values[0])
    }

    /// Every line but the first is indented, as notices are.
    pub fn text(&self) -> String {
        let seconds = |key| self.figure(key).map(|seconds| format!("{seconds:.3} s"));
        let size = |key, what: &str| {
            self.figure(key).map(|bytes| format!("{}{what}", format_size(bytes as u64)))
        };
        let joined = |parts: &[Option<String>]| {
            parts.iter().flatten().cloned().collect::<Vec<_>>().join(", ")
        };
        let was_oom_killed = self.figure("oom_kills") > Some(0.0)
            && self.exit_status == Some(128 + libc::SIGKILL as u8);
        let status = self.exit_status.map(|status| match self.signal {
            _ if was_oom_killed => format!("{status}, OOM-killed"),
            Some(signal) => format!("{status}, killed by signal {signal}"),
            None => status.to_string(),
        });
        let split = seconds("cpu_user_seconds")
            .zip(seconds("cpu_system_seconds"))
            .map(|(user, system)| format!(" ({user} user, {system} system)"));
        let cpu = [
            seconds("cpu_seconds").map(|total| total + &split.unwrap_or_default()),
            self.figure("cpu_seconds")
                .filter(|_| !self.wall.is_zero())
                .map(|used| format!("{:.2} CPUs on average", used / self.wall.as_secs_f64())),
            self.figure("cpu_limit_cpus").map(|cpus| format!("limit {cpus}")),
        ];
        let periods = self
            .figure("cpu_throttled_periods")
            .zip(self.figure("cpu_periods"))
            .filter(|(_, all)| *all > 0.0);
        let memory = [
            size("memory_peak_bytes", " with page cache"),
            size("memory_peak_without_cache_bytes", " without page cache"),
            size("memory_limit_bytes", "").map(|limit| format!("limit {limit}")),
        ];
        let gpu = [
            seconds("gpu_busy_seconds").map(|time| format!("{time} busy")),
            seconds("gpu_held_seconds").map(|time| format!("{time} held")),
            size("gpu_memory_peak_bytes", " peak memory"),
            self.figure("gpu_energy_joules").map(|joules| format!("{joules:.0} J")),
        ];
        let rows = [
            ("name", Some(self.name.to_owned())),
            ("method", Some(format!("{} {}", self.method, self.cgroup.unwrap_or_default()))),
            ("left out", self.engine_client.map(|client| format!("the containers of `{client}`"))),
            ("exit status", status),
            ("wall time", Some(format!("{:.3} s", self.wall.as_secs_f64()))),
            ("CPU", Some(joined(&cpu))),
            (
                "throttled",
                Some(joined(&[
                    seconds("cpu_throttled_seconds"),
                    periods.map(|(some, all)| format!("in {some} of {all} periods")),
                ])),
            ),
            ("peak memory", Some(joined(&memory))),
            (
                "I/O",
                Some(joined(&[
                    size("io_read_bytes", " read"),
                    size("io_written_bytes", " written"),
                ])),
            ),
            ("GPU", Some(joined(&gpu)).filter(|text| !text.is_empty())),
            ("OOM kills", Some(joined(&[self.figure("oom_kills").map(|kills| kills.to_string())]))),
            (
                "leftovers",
                (self.leftovers_killed > 0).then(|| format!("{} killed", self.leftovers_killed)),
            ),
        ];
        let rows = rows.into_iter().filter_map(|(title, text)| {
            let text = text?;
            Some(format!(
                "  {title:13}{}\n",
                if text.is_empty() { "not measured".into() } else { printable(text.trim_end()) }
            ))
        });
        format!("gaugelet: summary\n{}", rows.collect::<String>())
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

/// `file` is open for appending. The lock is for NFS, where that alone does not keep writers apart.
pub fn append(mut file: &File, line: &str) -> io::Result<()> {
    if let Err(error) = lock::within(file, LOCK_TIMEOUT) {
        tracing::debug!("appending without a lock: {error}");
    }
    // A writer that was cut short must not spoil our line too.
    let ends_mid_line = || -> io::Result<bool> {
        let (mut last, metadata) = (*b"\n", file.metadata()?);
        if metadata.is_file() && metadata.len() > 0 {
            File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))?
                .read_at(&mut last, metadata.len() - 1)?;
        }
        Ok(last != *b"\n")
    };
    let start = if ends_mid_line().unwrap_or(false) { "\n" } else { "" };
    file.write_all(format!("{start}{line}").as_bytes())
}
