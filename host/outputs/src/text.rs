//! Plain text for people and line-oriented tools.

use gaugelet_model::metrics::{Kind, Line, MetricSet};
use gaugelet_model::report::Report;
use gaugelet_util::text::printable;
use indexmap::IndexMap;

use crate::series::{count_and_sum, format_number};

/// Each plugin's data lines or, if it wrote none, its series.
pub fn encode(report: &Report) -> String {
    let of_each = report.sets.iter().map(|(plugin, set)| {
        let text = data_lines(&set.lines);
        if text.is_empty() { listing(plugin, set) } else { text }
    });
    of_each.collect()
}

pub fn data_lines(lines: &[Line]) -> String {
    let data = lines.iter().filter(|line| line.is_data());
    data.map(|line| format!("{}\n", printable(&line.text))).collect()
}

/// Series grouped by their labels.
pub fn listing(plugin: &str, set: &MetricSet) -> String {
    let mut groups = IndexMap::<&str, String>::new();
    for samples in &set.families {
        for (labels, values) in samples.iter() {
            let value = format_value(&samples.family.kind, values);
            let group = groups.entry(labels.text()).or_default();
            *group += &format!("  {} {value}\n", samples.family.name);
        }
    }
    groups
        .iter()
        .map(|(labels, series)| format!("{plugin} {{{}}}\n{series}", printable(labels)))
        .collect()
}

fn format_value(kind: &Kind, values: &[f64]) -> String {
    match count_and_sum(kind, values) {
        Some((count, sum)) => format!("count {} sum {}", format_number(count), format_number(sum)),
        None => format_number(values[0]),
    }
}
