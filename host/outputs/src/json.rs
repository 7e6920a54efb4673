//! The JSON of `/api/v1` and of `once --format json`.

use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::{cumulative_buckets, format_number, histogram_count};
use gaugelet_collector::{Collector, Plugin, Report};
use gaugelet_manifest::Grants;
use gaugelet_model::metrics::{Kind, LabelSet, Line, MetricSet, Samples};
use gaugelet_model::snapshot::is_sensitive;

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

/// One at a time, since a whole set as `Value`s would take many times the memory of its text.
fn each_series<S: Serializer>(samples: &&Samples, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(
        samples.iter().map(|(labels, values)| series(&samples.family.kind, labels, values)),
    )
}

fn series(kind: &Kind, labels: &LabelSet, values: &[f64]) -> Value {
    let labels: Map<_, _> =
        labels.pairs().map(|(name, value)| (name.to_owned(), value.into())).collect();
    let Kind::Histogram(bounds) = kind else {
        return json!({"labels": labels, "value": number(values[0])});
    };
    let buckets: Vec<_> = cumulative_buckets(bounds, values)
        .map(|(bound, count)| json!({"le": number(bound), "count": number(count)}))
        .collect();
    let count = histogram_count(bounds, values);
    json!({"labels": labels, "buckets": buckets, "sum": number(values[bounds.len() + 1]), "count": number(count)})
}

/// JSON has no infinity or NaN, so those are strings.
fn number(value: f64) -> Value {
    let text = format_number(value);
    text.parse().unwrap_or(Value::String(text))
}

pub fn plugins(collector: &Collector) -> Value {
    let mut refusals = collector.registry.refusals.lock().clone();
    let describe = |plugin: &Arc<Plugin>| {
        let (status, prepared) = (plugin.status(), plugin.prepared());
        json!({
            "name": plugin.name(),
            "version": prepared.manifest.version,
            "description": prepared.manifest.description,
            "origin": prepared.origin,
            "sha256": prepared.sha256,
            "runs": prepared.manifest.runs,
            "routes": prepared.routes,
            "grants": prepared.config.grants,
            "withheld_grants": prepared.withheld,
            "withheld_labels": plugin.denials.withheld_labels(),
            "up": status.set.is_some(),
            "series": status.set.map_or(0, |set| set.series_count()),
            "duration_seconds": status.duration.map(|duration| duration.as_secs_f64()),
            "memory_bytes": status.memory_bytes,
            "restarts": status.restarts,
            "last_error": status.last_failure.map(|failure| failure.message),
            "load_error": refusals.remove(plugin.name()),
        })
    };
    let loaded: Vec<_> = collector.plugins().iter().map(describe).collect();
    let refused = refusals
        .into_iter()
        .map(|(name, cause)| json!({"name": name, "up": false, "load_error": cause}));
    loaded.into_iter().chain(refused).collect()
}

pub fn workloads(collector: &Collector) -> Value {
    let exported = collector.registry.shared.exported_labels();
    let is_public = |attribute: &str| {
        !is_sensitive(attribute) && Grants::default().withheld_label(&exported, attribute).is_none()
    };
    let workloads = collector.workloads();
    let workloads = workloads.iter().map(|workload| {
        let attributes = workload.attributes.iter().filter(|(name, _)| is_public(name));
        let attributes: Map<_, _> =
            attributes.map(|(name, value)| (name.clone(), value.as_str().into())).collect();
        json!({"id": workload.id, "attributes": attributes})
    });
    workloads.collect()
}
