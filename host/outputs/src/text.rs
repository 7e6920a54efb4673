//! Plain text for people and line-oriented tools.

use indexmap::IndexMap;

use super::format_number;
use super::lines::DATA_STREAM;
use gaugelet_collector::Report;
use gaugelet_model::metrics::{Kind, MetricSet};
use gaugelet_util::text::printable;

/// Each plugin's text lines or, if it wrote none, its series.
pub fn encode(report: &Report) -> String {
    let of_each = report.sets.iter().map(|(plugin, set)| {
        let lines = set.lines.iter().filter(|line| line.stream == DATA_STREAM);
        let text: String = lines.map(|line| format!("{}\n", printable(&line.text))).collect();
        if text.is_empty() { listing(plugin, set) } else { text }
    });
    of_each.collect()
}

/// Series grouped by their labels.
pub fn listing(plugin: &str, set: &MetricSet) -> String {
    let mut groups = IndexMap::<&str, String>::new();
    for samples in &set.families {
        for (labels, values) in samples.iter() {
            let value = match (&samples.family.kind, values) {
                (Kind::Histogram(_), [counts @ .., sum]) => {
                    format!(
                        "count {} sum {}",
                        format_number(counts.iter().sum()),
                        format_number(*sum)
                    )
                }
                _ => format_number(values[0]),
            };
            *groups.entry(labels.text()).or_default() +=
                &format!("  {} {value}\n", samples.family.name);
        }
    }
    groups
        .iter()
        .map(|(labels, series)| format!("{plugin} {{{}}}\n{series}", printable(labels)))
        .collect()
}
