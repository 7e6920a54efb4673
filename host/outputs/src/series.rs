//! How numbers, histograms and summaries are written, in every format.

use gaugelet_model::metrics::Kind;

/// A histogram's buckets as scrapers want them: each bound with the count up to it.
pub fn cumulative_buckets(bounds: &[f64], values: &[f64]) -> impl Iterator<Item = (f64, f64)> {
    let bounds = bounds.iter().copied().chain([f64::INFINITY]);
    bounds.zip(values).scan(0.0, |total, (bound, count)| {
        *total += count;
        Some((bound, *total))
    })
}

/// The count and the sum of a histogram or a summary. `None` for a family of single values.
pub fn count_and_sum(kind: &Kind, values: &[f64]) -> Option<(f64, f64)> {
    let (sum, rest) = values.split_last()?;
    match kind {
        Kind::Histogram(_) => Some((rest.iter().sum(), *sum)),
        Kind::Summary(quantiles) => Some((rest[quantiles.len()], *sum)),
        _ => None,
    }
}

/// One of the series that a sample is written as.
pub struct PlainSeries {
    pub suffix: &'static str,
    /// A bucket's `le`, or a `quantile`.
    pub label: Option<(&'static str, String)>,
    pub value: f64,
}

pub fn plain_series(kind: &Kind, values: &[f64]) -> Vec<PlainSeries> {
    let labelled = |suffix, name| {
        move |(bound, value)| PlainSeries {
            suffix,
            label: Some((name, format_bound(bound))),
            value,
        }
    };
    let unlabelled = |suffix, value| PlainSeries { suffix, label: None, value };
    let mut series: Vec<_> = match kind {
        Kind::Histogram(bounds) => {
            cumulative_buckets(bounds, values).map(labelled("_bucket", "le")).collect()
        }
        Kind::Summary(quantiles) => {
            let pairs = quantiles.iter().copied().zip(values.iter().copied());
            pairs.map(labelled("", "quantile")).collect()
        }
        _ => vec![unlabelled("", values[0])],
    };
    if let Some((count, sum)) = count_and_sum(kind, values) {
        series.extend([unlabelled("_sum", sum), unlabelled("_count", count)]);
    }
    series
}

/// Writes a number as both Prometheus formats spell it.
pub fn push_number(text: &mut String, value: f64) {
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

pub fn format_number(value: f64) -> String {
    let mut text = String::new();
    push_number(&mut text, value);
    text
}

/// OpenMetrics requires `1.0` for a whole bound. Every format follows it, so that a bucket is the
/// same series whether it is scraped or pushed.
fn format_bound(bound: f64) -> String {
    let is_whole = bound.fract() == 0.0 && bound.abs() < 1e15;
    format_number(bound) + if is_whole { ".0" } else { "" }
}
