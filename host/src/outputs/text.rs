//! Plain text for people and line-oriented tools.

use indexmap::IndexMap;

use super::spell;
use crate::collector::Report;
use crate::metrics::Kind;
use crate::text::printable;

/// The stream of lines that programs read. Every other stream is for people.
const DATA_STREAM: &str = "data";

/// The plugins' text lines. If they wrote none, their series, grouped by labels.
pub fn encode(report: &Report) -> String {
    let lines = report
        .sets
        .iter()
        .flat_map(|(_, set)| &set.lines)
        .filter(|line| line.stream == DATA_STREAM);
    let text: String = lines.map(|line| format!("{}\n", printable(&line.text))).collect();
    if text.is_empty() { listing(report) } else { text }
}

/// Sends the lines that are for people to the log.
pub fn log_notices(report: &Report) {
    for (plugin, set) in &report.sets {
        for line in set.lines.iter().filter(|line| line.stream != DATA_STREAM) {
            tracing::info!("{plugin}: {}", line.text);
        }
    }
}

fn listing(report: &Report) -> String {
    let mut groups = IndexMap::<(&str, &str), String>::new();
    for (plugin, set) in &report.sets {
        for samples in &set.families {
            for (labels, values) in samples.iter() {
                let value = match (&samples.family.kind, values) {
                    (Kind::Histogram(_), [counts @ .., sum]) => {
                        format!("count {} sum {}", spell(counts.iter().sum()), spell(*sum))
                    }
                    _ => spell(values[0]),
                };
                groups.entry((plugin, labels.text())).or_default().extend([
                    "  ",
                    &samples.family.name,
                    " ",
                    &value,
                    "\n",
                ]);
            }
        }
    }
    groups
        .iter()
        .map(|((plugin, labels), series)| format!("{plugin} {{{}}}\n{series}", printable(labels)))
        .collect()
}
