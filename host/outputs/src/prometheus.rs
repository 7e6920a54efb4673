//! The Prometheus text format and OpenMetrics.
//!
//! Client libraries escape every label of every series at every scrape. Here label text arrives
//! rendered, so a series costs two copies and a number.
//! <https://prometheus.io/docs/instrumenting/exposition_formats/>

use std::borrow::Borrow;
use std::collections::HashSet;

use gaugelet_model::metrics::{Family, Kind};
use gaugelet_model::report::Report;
use gaugelet_util::stages::Stage;

use crate::series::{PlainSeries, plain_series, push_number};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    Prometheus,
    OpenMetrics,
}

/// Small enough to stay in the CPU's cache until it is sent, and to be allocated without a system call.
const PIECE_BYTES: usize = 60 << 10;

/// The text of a report, piece by piece, so that no scrape is ever in memory whole.
pub struct Pieces<R> {
    report: R,
    dialect: Dialect,
    /// Every metric name in the report. Only OpenMetrics needs them.
    names: HashSet<String>,
    /// Where the next piece begins. `None` at the end.
    next: Option<Position>,
    reverses_odd_families: bool,
}

#[derive(Clone, Copy, Default)]
struct Position {
    family: usize,
    /// How many of that family's samples have been written.
    written: usize,
}

pub fn encode<R: Borrow<Report>>(report: R, dialect: Dialect) -> Pieces<R> {
    let mut names = HashSet::new();
    if dialect == Dialect::OpenMetrics {
        names.extend(report.borrow().families().flat_map(|samples| samples.family.names()));
    }
    Pieces { report, dialect, names, next: Some(Position::default()), reverses_odd_families: false }
}

impl<R: Borrow<Report>> Pieces<R> {
    /// Writes every other family backwards. gzip looks back only 32 KiB, which is less than one family
    /// of a few hundred containers, and this way each begins with the labels that gzip has just seen.
    pub fn reverse_odd_families(self, reverses_odd_families: bool) -> Self {
        Pieces { reverses_odd_families, ..self }
    }

    /// Writes from `start` until the piece is full. Returns where the next begins, if one does.
    fn write_piece(&self, text: &mut String, start: Position) -> Option<Position> {
        let mut written = start.written;
        for (family, samples) in self.report.borrow().families().enumerate().skip(start.family) {
            if written == 0 {
                push_header(text, &samples.family, self.dialect, &self.names);
            }
            let is_backwards = self.reverses_odd_families && family % 2 == 1;
            while written < samples.len() {
                let index = if is_backwards { samples.len() - 1 - written } else { written };
                if let Some((labels, values)) = samples.get(index) {
                    push_sample(text, &samples.family, labels.text(), values);
                }
                written += 1;
                if text.len() >= PIECE_BYTES {
                    return Some(Position { family, written });
                }
            }
            written = 0;
        }
        if self.dialect == Dialect::OpenMetrics {
            text.push_str("# EOF\n");
        }
        None
    }
}

impl<R: Borrow<Report>> Iterator for Pieces<R> {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let start = self.next?;
        let mut text = String::with_capacity(PIECE_BYTES + (4 << 10));
        self.next = Stage::Encoding.time(|| self.write_piece(&mut text, start));
        Some(text)
    }
}

fn push_header(text: &mut String, family: &Family, dialect: Dialect, names: &HashSet<String>) {
    let mut help = family.help.replace('\\', "\\\\").replace('\n', "\\n");
    let mut name = family.name.as_str();
    let mut kind = family.kind.name();
    if dialect == Dialect::OpenMetrics {
        help = help.replace('"', "\\\"");
        // OpenMetrics names a counter's family without the `_total` that its samples must have. A
        // counter that cannot be written so loses its type, never its name.
        if family.kind == Kind::Counter {
            match name.strip_suffix("_total") {
                Some(stem) if !stem.is_empty() && !names.contains(stem) => name = stem,
                _ => kind = "unknown",
            }
        } else if family.kind == Kind::Untyped {
            kind = "unknown";
        }
    }
    if !help.trim().is_empty() {
        text.extend(["# HELP ", name, " ", &help, "\n"]);
    }
    text.extend(["# TYPE ", name, " ", kind, "\n"]);
}

fn push_sample(
    text: &mut String,
    Family { name, kind, .. }: &Family,
    labels: &str,
    values: &[f64],
) {
    if let [value] = values {
        return push_series(text, name, labels, *value);
    }
    let separator = if labels.is_empty() { "" } else { "," };
    for PlainSeries { suffix, label, value } in plain_series(kind, values) {
        let with_bound =
            label.map(|(name, bound)| format!("{labels}{separator}{name}=\"{bound}\""));
        let labels = with_bound.as_deref().unwrap_or(labels);
        push_series(text, &format!("{name}{suffix}"), labels, value);
    }
}

fn push_series(text: &mut String, name: &str, labels: &str, value: f64) {
    text.push_str(name);
    if !labels.is_empty() {
        text.push('{');
        text.push_str(labels);
        text.push('}');
    }
    text.push(' ');
    push_number(text, value);
    text.push('\n');
}
