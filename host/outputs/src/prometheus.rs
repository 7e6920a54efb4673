//! The Prometheus text format and OpenMetrics.
//!
//! Client libraries escape every label of every series at every scrape. Here label text arrives
//! rendered, so a series costs two copies and a number.
//! <https://prometheus.io/docs/instrumenting/exposition_formats/>

use std::borrow::Borrow;
use std::collections::HashSet;

use super::{families, histogram_series, push_number};
use gaugelet_collector::Report;
use gaugelet_model::metrics::{Family, Kind};
use gaugelet_util::stages::Stage;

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
    /// Every name in use, where the dialect needs them.
    names: HashSet<String>,
    /// The family and the sample to go on from. `None` at the end.
    next: Option<(usize, usize)>,
    turns_about: bool,
}

pub fn encode<R: Borrow<Report>>(report: R, dialect: Dialect) -> Pieces<R> {
    let all = families(report.borrow()).filter(|_| dialect == Dialect::OpenMetrics);
    Pieces {
        names: all.flat_map(|samples| samples.family.names()).collect(),
        report,
        dialect,
        next: Some((0, 0)),
        turns_about: false,
    }
}

impl<R> Pieces<R> {
    /// Writes every other family backwards. gzip looks back only 32 KiB, which is less than one family
    /// of a few hundred containers, and this way each begins with the labels that it has just seen.
    pub fn reverse_odd_families(self, turns_about: bool) -> Self {
        Pieces { turns_about, ..self }
    }
}

impl<R: Borrow<Report>> Iterator for Pieces<R> {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let (first_family, mut sample) = self.next.take()?;
        let mut text = String::with_capacity(PIECE_BYTES + (4 << 10));
        Stage::Encoding.time(|| {
            for (family, samples) in families(self.report.borrow()).enumerate().skip(first_family) {
                if sample == 0 {
                    push_header(&mut text, &samples.family, self.dialect, &self.names);
                }
                let is_backwards = self.turns_about && family % 2 == 1;
                let place = |sample: usize| {
                    if is_backwards { samples.len().checked_sub(sample + 1) } else { Some(sample) }
                };
                while let Some((labels, values)) = place(sample).and_then(|at| samples.get(at)) {
                    push_sample(&mut text, &samples.family, labels.text(), values);
                    sample += 1;
                    if text.len() >= PIECE_BYTES {
                        return self.next = Some((family, sample));
                    }
                }
                sample = 0;
            }
            if self.dialect == Dialect::OpenMetrics {
                text.push_str("# EOF\n");
            }
        });
        Some(text)
    }
}

fn push_header(text: &mut String, family: &Family, dialect: Dialect, names: &HashSet<String>) {
    let mut help = family.help.replace('\\', "\\\\").replace('\n', "\\n");
    let (mut name, mut kind) = (family.name.as_str(), family.kind.name());
    if dialect == Dialect::OpenMetrics {
        help = help.replace('"', "\\\"");
        // OpenMetrics names a counter's family without the `_total` that its samples must have. A
        // counter that cannot be written so loses its type, never its name.
        if family.kind == Kind::Counter {
            match name
                .strip_suffix("_total")
                .filter(|stem| !stem.is_empty() && !names.contains(*stem))
            {
                Some(stem) => name = stem,
                None => kind = "unknown",
            }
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
    let Kind::Histogram(bounds) = kind else { return push_series(text, name, labels, values[0]) };
    let separator = if labels.is_empty() { "" } else { "," };
    for (suffix, bound, value) in histogram_series(bounds, values) {
        let with_bound = bound.map(|bound| format!("{labels}{separator}le=\"{bound}\""));
        push_series(
            text,
            &format!("{name}{suffix}"),
            with_bound.as_deref().unwrap_or(labels),
            value,
        );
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
