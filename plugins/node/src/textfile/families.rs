//! Passing on one family of the textfiles.

use std::collections::BTreeMap;

use gaugelet_sdk::{Labels, Result};

use super::parse::Sample;
use crate::metrics::Metrics;

type Pairs<'a> = Vec<(&'a str, &'a str)>;

/// One series of a histogram or a summary.
#[derive(Default)]
struct Distribution {
    /// Each bound or quantile, with its value.
    points: Vec<(f64, f64)>,
    sum: Option<f64>,
    count: Option<f64>,
}

pub fn report(
    name: &str,
    kind: &str,
    help: &str,
    samples: &[Sample<'_>],
    metrics: &mut Metrics<'_>,
) -> Result<()> {
    // A family has one set of bounds, so one whose series differ in them goes as untyped series.
    if matches!(kind, "histogram" | "summary") {
        if report_distributions(name, kind, help, samples, metrics).is_some() {
            return Ok(());
        }
        metrics.output.untyped(name, help)?;
    }
    for sample in samples {
        let family = match kind {
            "counter" => metrics.output.counter(name, help)?,
            "gauge" => metrics.output.gauge(name, help)?,
            _ => metrics.output.untyped(&format!("{name}{}", sample.suffix), help)?,
        };
        let labels = metrics.labels(&pairs_of(sample));
        metrics.output.set(family, &labels, sample.value);
    }
    Ok(())
}

fn pairs_of<'a>(sample: &'a Sample<'_>) -> Pairs<'a> {
    sample.labels.iter().map(|(name, value)| (*name, value.as_str())).collect()
}

/// Reports nothing and returns `None` unless all the series are whole, and have the same bounds.
fn report_distributions(
    name: &str,
    kind: &str,
    help: &str,
    samples: &[Sample<'_>],
    metrics: &mut Metrics<'_>,
) -> Option<()> {
    let all = group(samples, if kind == "summary" { "quantile" } else { "le" })?;
    let bounds_of = |one: &Distribution| Vec::from_iter(one.points.iter().map(|(bound, _)| *bound));
    let bounds = bounds_of(all.values().next()?);
    let mut series: Vec<(Labels, Vec<f64>, f64, f64)> = Vec::new();
    for (pairs, one) in &all {
        let values = one.points.iter().map(|(_, value)| *value).collect();
        (bounds_of(one) == bounds).then_some(())?;
        series.push((metrics.labels(pairs), values, one.count?, one.sum?));
    }
    if kind == "summary" {
        let family = metrics.output.summary(name, help, &bounds).ok()?;
        for (labels, values, count, sum) in series {
            metrics.output.set_summary(family, &labels, &values, count as u64, sum);
        }
        return Some(());
    }
    let is_cumulative = |(_, counts, count, _): &(Labels, Vec<f64>, f64, f64)| {
        counts.is_sorted()
            && counts.last() == Some(count)
            && counts.iter().all(|one| one.fract() == 0.0)
    };
    let finite =
        bounds.strip_suffix(&[f64::INFINITY]).filter(|_| series.iter().all(is_cumulative))?;
    let family = metrics.output.histogram(name, help, finite).ok()?;
    for (labels, counts, _, sum) in series {
        let below = [0.0].iter().chain(&counts);
        let own: Vec<_> =
            counts.iter().zip(below).map(|(count, below)| (count - below) as u64).collect();
        metrics.output.set_histogram(&family, &labels, &own, sum);
    }
    Some(())
}

/// The samples by their labels other than `bound_label`.
fn group<'a>(
    samples: &'a [Sample<'_>],
    bound_label: &str,
) -> Option<BTreeMap<Pairs<'a>, Distribution>> {
    let mut all = BTreeMap::<_, Distribution>::new();
    for sample in samples {
        let mut pairs = pairs_of(sample);
        let bound = pairs.extract_if(.., |(name, _)| *name == bound_label).last();
        let series = all.entry(pairs).or_default();
        match sample.suffix {
            "_sum" => series.sum = Some(sample.value),
            "_count" => series.count = Some(sample.value),
            _ => series.points.push((bound?.1.parse().ok()?, sample.value)),
        }
    }
    for series in all.values_mut() {
        series.points.sort_by(|left, right| left.0.total_cmp(&right.0));
    }
    Some(all)
}
