//! How numbers and histograms are written, in every format.

/// A histogram's buckets as scrapers want them: each bound with the count up to it.
pub fn cumulative_buckets(bounds: &[f64], values: &[f64]) -> impl Iterator<Item = (f64, f64)> {
    let bounds = bounds.iter().copied().chain([f64::INFINITY]);
    bounds.zip(values).scan(0.0, |total, (bound, count)| {
        *total += count;
        Some((bound, *total))
    })
}

pub fn histogram_count(bounds: &[f64], values: &[f64]) -> f64 {
    values[..=bounds.len()].iter().sum()
}

pub fn histogram_sum(bounds: &[f64], values: &[f64]) -> f64 {
    values[bounds.len() + 1]
}

/// A histogram as plain series: each one's suffix, its `le` if it is a bucket, and its value.
pub fn histogram_series(
    bounds: &[f64],
    values: &[f64],
) -> impl Iterator<Item = (&'static str, Option<String>, f64)> {
    let buckets = cumulative_buckets(bounds, values)
        .map(|(bound, count)| ("_bucket", Some(format_bound(bound)), count));
    let sum = ("_sum", None, histogram_sum(bounds, values));
    let count = ("_count", None, histogram_count(bounds, values));
    buckets.chain([sum, count])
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
