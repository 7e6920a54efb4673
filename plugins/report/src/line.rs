//! A report as a line of JSON.

use std::time::{Duration, UNIX_EPOCH};

use gaugelet_figures::Figure::{self, *};
use gaugelet_figures::SUMMARY;
use gaugelet_sdk::Workload;
use serde::Serialize;

use crate::identity::{Identity, NAMES};
use crate::record::Record;

/// The figures that `run`'s summary lacks.
const MORE_FIGURES: [(Figure, &str); 5] = [
    (Received, "network_received_bytes"),
    (Sent, "network_sent_bytes"),
    (CpuRequest, "cpu_request_cpus"),
    (MemoryRequest, "memory_request_bytes"),
    (GpusAllocated, "gpus_allocated"),
];
/// The units of the figures that are not whole numbers.
const FRACTIONAL: [&str; 3] = ["_seconds", "_cpus", "_joules"];
/// The end of the year 9999, beyond which RFC 3339 has no times.
const MAX_UNIX_SECONDS: f64 = 253_402_300_799.0;

/// How a workload ended. Times are in Unix seconds.
#[derive(Default)]
pub struct Ending {
    pub time: f64,
    /// When the figures were saved, if the workload ended while the plugin was not running.
    pub last_seen: Option<f64>,
    pub is_final: bool,
    pub exit_status: Option<i32>,
    pub signal: Option<i32>,
    pub reason: Option<&'static str>,
}

impl Ending {
    pub fn of(workload: Workload<'_>) -> Ending {
        let exit = workload.exit();
        Ending {
            time: workload.ended_at().unwrap_or_default().as_secs_f64(),
            last_seen: None,
            is_final: workload.is_final(),
            exit_status: exit.and_then(|exit| exit.code),
            signal: exit.and_then(|exit| exit.signal),
            reason: exit.map(|exit| exit.reason.as_str()),
        }
    }
}

pub fn report(identity: &Identity, record: &Record, ending: &Ending) -> String {
    let mut line = Object::default();
    line.put("id", &identity.id);
    line.put("parent_id", &identity.parent_id);
    line.put("kind", &identity.kind);
    line.put("name", &identity.name);
    line.put("cgroup", &identity.cgroup);
    for ((key, _), name) in NAMES.iter().zip(&identity.names) {
        line.put(key, name);
    }
    line.put("restarts", identity.restarts);
    line.put("labels", &identity.labels);

    let wall = identity.started.map(|started| ending.last_seen.unwrap_or(ending.time) - started);
    let wall = wall.filter(|seconds| *seconds >= 0.0).map(round);
    line.put("started", identity.started.and_then(rfc3339));
    line.put("ended", rfc3339(ending.time));
    line.put("last_seen", ending.last_seen.and_then(rfc3339));
    line.put("wall_seconds", wall);
    line.put("final", ending.is_final);
    line.put("exit_status", ending.exit_status);
    line.put("signal", ending.signal);
    line.put("exit_reason", ending.reason);
    // These three are what `run` gives for a workload that it only watches.
    let is_container = identity.kind == "container";
    line.put("method", if is_container { "watched-container" } else { "watched-cgroup" });
    line.put("leftovers_killed", 0);
    line.put("engine_client", ());

    let total = record.total(&identity.kind);
    let of_summary = SUMMARY.iter().map(|definition| (definition.figure, definition.key));
    for (figure, key) in of_summary.chain(MORE_FIGURES) {
        if FRACTIONAL.iter().any(|unit| key.ends_with(unit)) {
            line.put(key, total[figure].map(round));
        } else {
            line.put(key, total[figure].map(|count| count as u64));
        }
    }
    line.put("memory_peak_sampled", total[MemoryPeak].map(|_| record.tally.is_peak_sampled()));

    let average_cpus = ratio(total[Cpu], wall);
    for (key, value) in [
        ("cpu_average_cpus", average_cpus),
        ("cpu_request_used_ratio", ratio(average_cpus, total[CpuRequest])),
        ("cpu_limit_used_ratio", ratio(average_cpus, total[CpuLimit])),
        ("memory_request_used_ratio", ratio(total[MemoryPeak], total[MemoryRequest])),
        ("memory_limit_used_ratio", ratio(total[MemoryPeak], total[MemoryLimit])),
        ("gpu_used_ratio", ratio(total[GpuBusy], total[GpuHeld])),
    ] {
        line.put(key, value.map(round));
    }
    line.finish()
}

fn ratio(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    Some(part? / whole.filter(|whole| *whole > 0.0)?)
}

fn round(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}

fn rfc3339(unix_seconds: f64) -> Option<String> {
    let is_valid = (0.0..MAX_UNIX_SECONDS).contains(&unix_seconds);
    let time = is_valid.then(|| UNIX_EPOCH + Duration::from_secs_f64(unix_seconds))?;
    Some(humantime::format_rfc3339_millis(time).to_string())
}

/// A JSON object whose keys stay in the order in which they were put.
#[derive(Default)]
struct Object(String);

impl Object {
    fn put(&mut self, key: &str, value: impl Serialize) {
        let separator = if self.0.is_empty() { "{\"" } else { ",\"" };
        self.0.extend([separator, key, "\":"]);
        let value = serde_json::to_string(&value).expect("all keys are strings");
        for character in value.chars() {
            // JSON allows DEL and the C1 controls as they are, but a terminal would obey them.
            if character.is_control() {
                self.0 += &format!("\\u{:04x}", character as u32);
            } else {
                self.0.push(character);
            }
        }
    }

    fn finish(self) -> String {
        self.0 + "}"
    }
}
