//! All of one report, laid out as `run`'s summary is.

use gaugelet_util::text::printable;
use serde_json::Value;

use super::Report;
use crate::figures::{Figures, join, row};

const TIME_FORMAT: &str = "%Y-%m-%d %H:%M:%S %Z";
/// Each with its title.
const NAMES: [(&str, &str); 8] = [
    ("kind", "kind"),
    ("container_id", "container"),
    ("image", "image"),
    ("namespace", "namespace"),
    ("pod", "pod"),
    ("job_id", "job"),
    ("user", "user"),
    ("cgroup", "cgroup"),
];

pub fn detail(report: &Report) -> String {
    let mut text = format!("{}\n", printable(&report.title()));
    for (key, title) in NAMES {
        text.extend(report.text(key).map(|name| row(title, name)));
    }
    let labels = report.0.get("labels").and_then(Value::as_object);
    for (key, value) in labels.into_iter().flatten() {
        text += &row("label", &format!("{key}={}", value.as_str().unwrap_or_default()));
    }
    let restarts = report.figure("restarts").filter(|count| *count > 0.0);
    text.extend(restarts.map(|count| row("restarts", &count.to_string())));
    for key in ["started", "ended"] {
        text += &row(key, &report.time(key, TIME_FORMAT).unwrap_or_default());
    }
    text += &row("exit status", &exit(report));
    text += &report.rows();
    let traffic = [("network_received_bytes", " received"), ("network_sent_bytes", " sent")];
    text += &row("traffic", &join(traffic.map(|(key, suffix)| report.size(key, suffix))));
    text += &use_against_asked(report);
    text + &row("figures", &exactness(report))
}

fn exit(report: &Report) -> String {
    let cause = if report.text("exit_reason") == Some("oom") {
        Some("OOM-killed".to_owned())
    } else {
        report.figure("signal").map(|signal| format!("killed by signal {signal}"))
    };
    join([report.figure("exit_status").map(|status| status.to_string()), cause])
}

/// A row for each resource of which the workload asked for some.
fn use_against_asked(report: &Report) -> String {
    let share = |ratio_key, asked: Option<String>| {
        Some(format!("{:.0} % of {}", report.figure(ratio_key)? * 100.0, asked?))
    };
    let cpus = |key, what| report.figure(key).map(|cpus| format!("its {what} of {cpus:.2}"));
    let bytes = |key, what| report.size(key, "").map(|size| format!("its {what} of {size}"));
    let cpu = join([
        share("cpu_request_used_ratio", cpus("cpu_request_cpus", "request")),
        share("cpu_limit_used_ratio", cpus("cpu_limit_cpus", "limit")),
    ]);
    let memory = join([
        share("memory_request_used_ratio", bytes("memory_request_bytes", "request")),
        share("memory_limit_used_ratio", bytes("memory_limit_bytes", "limit")),
    ]);
    let gpu = join([
        report.figure("gpus_allocated").map(|count| format!("{count} allocated")),
        share("gpu_used_ratio", Some("the time held".to_owned())),
    ]);
    let rows = [("CPU used", cpu), ("memory used", memory), ("GPU used", gpu)];
    rows.iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(title, value)| row(title, value))
        .collect()
}

fn exactness(report: &Report) -> String {
    let finality = match report.time("last_seen", TIME_FORMAT) {
        _ if report.is("final") => "final".to_owned(),
        Some(time) => format!("not final: as of {time}, after which it ended unseen"),
        None => "not final: it may have used more after its last reading".to_owned(),
    };
    let peak = report.is("memory_peak_sampled").then(|| "peak memory is only sampled".to_owned());
    join([Some(finality), peak])
}
