//! The JSON of `/api/v1` and of `once --format json`.

use gaugelet_manifest::Grants;
use gaugelet_model::metrics::{Kind, LabelSet, Line, MetricSet, Samples};
use gaugelet_model::report::{HostStatus, PluginStatus, Report};
use gaugelet_model::snapshot::is_sensitive;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::series::{count_and_sum, cumulative_buckets, format_number};

pub fn metrics(report: &Report) -> String {
    #[derive(Serialize)]
    struct Document<'a> {
        plugins: Vec<Set<'a>>,
        host: Set<'a>,
    }
    let plugins = report.sets.iter().map(|(name, set)| Set::new(name, set)).collect();
    serde_json::to_string(&Document { plugins, host: Set::new("gaugelet", &report.own) })
        .expect("all keys are strings")
}

#[derive(Serialize)]
struct Set<'a> {
    name: &'a str,
    families: Vec<Family<'a>>,
    lines: &'a [Line],
}

impl<'a> Set<'a> {
    fn new(name: &'a str, set: &'a MetricSet) -> Set<'a> {
        let families = set.families.iter().map(|samples| {
            let family = &samples.family;
            Family {
                name: &family.name,
                r#type: family.kind.name(),
                help: &family.help,
                series: samples,
            }
        });
        Set { name, families: families.collect(), lines: &set.lines }
    }
}

#[derive(Serialize)]
struct Family<'a> {
    name: &'a str,
    r#type: &'a str,
    help: &'a str,
    #[serde(serialize_with = "each_series")]
    series: &'a Samples,
}

/// Serializes one series at a time, since a whole set as `Value`s takes many times the memory of its text.
fn each_series<S: Serializer>(samples: &&Samples, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(
        samples.iter().map(|(labels, values)| series(&samples.family.kind, labels, values)),
    )
}

fn series(kind: &Kind, labels: &LabelSet, values: &[f64]) -> Value {
    let labels: Map<_, _> =
        labels.pairs().map(|(name, value)| (name.to_owned(), value.into())).collect();
    let Some((count, sum)) = count_and_sum(kind, values) else {
        return json!({"labels": labels, "value": number(values[0])});
    };
    let mut series = json!({"labels": labels, "sum": number(sum), "count": number(count)});
    if let Kind::Histogram(bounds) = kind {
        let bucket = |(bound, count)| json!({"le": number(bound), "count": number(count)});
        series["buckets"] = cumulative_buckets(bounds, values).map(bucket).collect();
    }
    if let Kind::Summary(quantiles) = kind {
        let quantile = |(at, value): (&f64, &f64)| json!({"quantile": at, "value": number(*value)});
        series["quantiles"] = quantiles.iter().zip(values).map(quantile).collect();
    }
    series
}

/// JSON has no infinity or NaN, so those are strings.
fn number(value: f64) -> Value {
    let text = format_number(value);
    text.parse().unwrap_or(Value::String(text))
}

/// The loaded plugins, and then those that were refused.
pub fn plugins(status: &HostStatus) -> Value {
    let mut refusals = status.refusals.clone();
    let mut all = Vec::new();
    for plugin in &status.plugins {
        all.push(loaded_plugin(plugin, refusals.remove(&plugin.name)));
    }
    for (name, cause) in refusals {
        all.push(json!({"name": name, "up": false, "load_error": cause}));
    }
    all.into()
}

/// `load_error` says why the plugin's replacement was refused.
fn loaded_plugin(plugin: &PluginStatus, load_error: Option<String>) -> Value {
    json!({
        "name": plugin.name,
        "version": plugin.version,
        "description": plugin.description,
        "origin": plugin.origin,
        "sha256": plugin.sha256,
        "runs": plugin.runs,
        "routes": plugin.routes,
        "grants": plugin.grants,
        "withheld_grants": plugin.withheld_grants,
        "withheld_labels": plugin.withheld_labels,
        "up": plugin.set.is_some(),
        "series": plugin.series_count(),
        "duration_seconds": plugin.duration.map(|duration| duration.as_secs_f64()),
        "memory_bytes": plugin.memory_bytes,
        "restarts": plugin.restarts,
        "last_error": plugin.last_error,
        "load_error": load_error,
    })
}

/// Each workload with the attributes that a plugin with no grants would see.
pub fn workloads(status: &HostStatus) -> Value {
    let no_grants = Grants::default();
    let is_public = |attribute: &str| {
        !is_sensitive(attribute)
            && no_grants.withheld_label(&status.exported_labels, attribute).is_none()
    };
    let workloads = status.workloads.iter().map(|workload| {
        let attributes = workload.attributes.iter().filter(|(name, _)| is_public(name));
        let attributes: Map<_, _> =
            attributes.map(|(name, value)| (name.clone(), value.as_str().into())).collect();
        json!({"id": workload.id, "attributes": attributes})
    });
    workloads.collect()
}
