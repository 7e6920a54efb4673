//! The Prometheus text format and OpenMetrics.
//!
//! Client libraries escape every label of every series at every scrape. Here label text arrives
//! rendered, so a series costs two copies and a number.
//! <https://prometheus.io/docs/instrumenting/exposition_formats/>

use std::collections::HashSet;

use super::{cumulative_buckets, families, push_number, spell};
use crate::collector::Report;
use crate::metrics::{Family, Kind, Samples};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    Prometheus,
    OpenMetrics,
}

pub fn encode(report: &Report, dialect: Dialect) -> String {
    let names: HashSet<String> =
        families(report).flat_map(|samples| samples.family.names()).collect();
    let mut text = String::new();
    for samples in families(report) {
        push_header(&mut text, &samples.family, dialect, &names);
        push_samples(&mut text, samples);
    }
    if dialect == Dialect::OpenMetrics {
        text.push_str("# EOF\n");
    }
    text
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

fn push_samples(text: &mut String, samples: &Samples) {
    let name = &samples.family.name;
    for (labels, values) in samples.iter() {
        let labels = labels.text();
        let Kind::Histogram(bounds) = &samples.family.kind else {
            push_series(text, name, labels, values[0]);
            continue;
        };
        let (bucket_name, separator) =
            (format!("{name}_bucket"), if labels.is_empty() { "" } else { "," });
        let mut total = 0.0;
        for (bound, count) in cumulative_buckets(bounds, values) {
            // Spelt as OpenMetrics requires in both dialects, so that a bucket is one series in either.
            let point = if bound.fract() == 0.0 && bound.abs() < 1e15 { ".0" } else { "" };
            push_series(
                text,
                &bucket_name,
                &format!("{labels}{separator}le=\"{}{point}\"", spell(bound)),
                count,
            );
            total = count;
        }
        push_series(text, &format!("{name}_sum"), labels, values[bounds.len() + 1]);
        push_series(text, &format!("{name}_count"), labels, total);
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
