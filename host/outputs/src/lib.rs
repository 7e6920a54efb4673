//! Turning metric sets into what clients read.

pub mod client;
pub mod http;
pub mod json;
pub mod lines;
mod pem;
pub mod prometheus;
pub mod push;
mod secrets;
pub mod summary;
pub mod text;
pub mod textfile;
pub mod top;
pub mod usage;

use gaugelet_collector::Report;
use gaugelet_model::metrics::Samples;

/// The plugins' families, then the host's.
fn families(report: &Report) -> impl Iterator<Item = &Samples> {
    report.sets.iter().flat_map(|(_, set)| &set.families).chain(&report.own.families)
}

/// A histogram's buckets as scrapers want them: each bound with the count up to it.
fn cumulative_buckets(bounds: &[f64], values: &[f64]) -> impl Iterator<Item = (f64, f64)> {
    let bounds = bounds.iter().copied().chain([f64::INFINITY]);
    bounds.zip(values).scan(0.0, |total, (bound, count)| {
        *total += count;
        Some((bound, *total))
    })
}

fn histogram_count(bounds: &[f64], values: &[f64]) -> f64 {
    values[..=bounds.len()].iter().sum()
}

/// A histogram as plain series: each one's suffix, its `le` if it is a bucket, and its value.
fn histogram_series(
    bounds: &[f64],
    values: &[f64],
) -> impl Iterator<Item = (&'static str, Option<String>, f64)> {
    let buckets = cumulative_buckets(bounds, values)
        .map(|(bound, count)| ("_bucket", Some(format_bound(bound)), count));
    let (sum, count) = (values[bounds.len() + 1], histogram_count(bounds, values));
    buckets.chain([("_sum", None, sum), ("_count", None, count)])
}

/// Writes a number as both Prometheus formats spell it.
fn push_number(text: &mut String, value: f64) {
    if value as i64 as f64 == value && value.abs() < 1e18 {
        text.push_str(itoa::Buffer::new().format(value as i64));
    } else if value.is_finite() {
        text.push_str(ryu::Buffer::new().format_finite(value));
    } else if value.is_nan() {
        text.push_str("NaN");
    } else {
        text.push_str(if value > 0.0 { "+Inf" } else { "-Inf" });
    }
}

/// As OpenMetrics requires, and so everywhere, that a bucket is one series however it travels.
fn format_bound(bound: f64) -> String {
    format_number(bound) + if bound.fract() == 0.0 && bound.abs() < 1e15 { ".0" } else { "" }
}

pub fn format_number(value: f64) -> String {
    let mut text = String::new();
    push_number(&mut text, value);
    text
}
