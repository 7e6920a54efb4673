//! A line for each report.

use gaugelet_util::text::printable;

use super::Report;
use crate::figures::Figures;

const UNKNOWN: &str = "-";
const GAP: &str = "  ";
/// The names get up to this much room before a column is left out for them. A longer name wraps.
const NAME_ROOM: usize = 20;
const NOT_FINAL: &str = "* Not final: it may have used more than this.\n";

/// A title, and a report's cell.
type Column = (&'static str, fn(&Report) -> Option<String>);

const COLUMNS: [Column; 5] = [
    ("ENDED", |report| report.time("ended", "%b %d %H:%M:%S")),
    ("EXIT", exit),
    ("WALL", |report| report.figure("wall_seconds").map(duration)),
    ("CPU", |report| report.figure("cpu_seconds").map(duration)),
    ("PEAK MEM", |report| report.size("memory_peak_bytes", "")),
];
/// Each of these is shown if it fits, and if any report has more than zero.
const OPTIONAL_COLUMNS: [Column; 5] = [
    ("MEM LIMIT", |report| report.size("memory_limit_bytes", "")),
    ("GPU BUSY", |report| report.figure("gpu_busy_seconds").map(duration)),
    ("OOM KILLS", |report| report.figure("oom_kills").map(|kills| kills.to_string())),
    ("RECEIVED", |report| report.size("network_received_bytes", "")),
    ("SENT", |report| report.size("network_sent_bytes", "")),
];

/// The name comes last, so that it is never cut. `width` is the terminal's, if there is one.
pub fn table(reports: &[Report], width: Option<usize>) -> String {
    let names: Vec<_> = reports.iter().map(name).collect();
    let name_room = names.iter().map(String::len).max().unwrap_or(0).min(NAME_ROOM);
    let mut lines = vec![String::new(); reports.len() + 1];
    for (index, (title, cell)) in COLUMNS.iter().chain(&OPTIONAL_COLUMNS).enumerate() {
        let cells: Vec<_> = reports.iter().map(cell).collect();
        let column_width = cells.iter().flatten().map(String::len).fold(title.len(), usize::max);
        let needed = lines[0].len() + column_width + GAP.len() + name_room;
        let has_any = cells.iter().flatten().any(|cell| cell != "0" && cell != "0 B");
        let is_worth_it = has_any && width.is_none_or(|all| needed <= all);
        if index < COLUMNS.len() || is_worth_it {
            let cells = cells.iter().map(|cell| cell.as_deref().unwrap_or(UNKNOWN));
            for (line, cell) in lines.iter_mut().zip([*title].into_iter().chain(cells)) {
                *line += &format!("{cell:>column_width$}{GAP}");
            }
        }
    }
    let names = ["NAME"].into_iter().chain(names.iter().map(String::as_str));
    let text: String =
        lines.iter().zip(names).map(|(line, name)| format!("{line}{name}\n")).collect();
    if reports.iter().all(|report| report.is("final")) { text } else { text + NOT_FINAL }
}

fn name(report: &Report) -> String {
    let mark = if report.is("final") { "" } else { " *" };
    format!("{}{mark}", printable(&report.title()))
}

fn exit(report: &Report) -> Option<String> {
    if report.text("exit_reason") == Some("oom") {
        return Some("OOM".to_owned());
    }
    let signal = report.figure("signal").map(|signal| format!("sig {signal}"));
    signal.or(report.figure("exit_status").map(|status| status.to_string()))
}

/// As in `0.25s`, `3m20s`, `5h07m` or `12d03h`.
fn duration(seconds: f64) -> String {
    let whole = seconds as u64;
    match whole {
        0..60 => format!("{seconds:.2}s"),
        60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        3600..86_400 => format!("{}h{:02}m", whole / 3600, whole % 3600 / 60),
        _ => format!("{}d{:02}h", whole / 86_400, whole % 86_400 / 3600),
    }
}
