//! OTLP over HTTP, in binary protobuf.
//! <https://opentelemetry.io/docs/specs/otlp/>

use std::io::Write;

use flate2::write::GzEncoder;
use prost::Message;

use super::labels::ExtraLabels;
use super::otlp_messages::{
    AnyValue, CUMULATIVE, ExportRequest, ExportResponse, Gauge, Histogram, HistogramPoint,
    KeyValue, Metric, NO_RECORDED_VALUE, NumberPoint, PartialSuccess, Resource, ResourceMetrics,
    Scope, ScopeMetrics, Status, Sum,
};
use super::queue::Batch;
use super::round::Point;
use gaugelet_model::metrics::Kind;
use gaugelet_util::text::hostname;

pub const HEADERS: [(&str, &str); 2] =
    [("content-type", "application/x-protobuf"), ("content-encoding", "gzip")];

/// The labels that describe the resource, with the attributes that Prometheus turns back into them.
const OF_RESOURCE: [(&str, &str); 2] =
    [("job", "service.name"), ("instance", "service.instance.id")];

pub fn is_retried(status: u16) -> bool {
    matches!(status, 429 | 502 | 503 | 504)
}

/// How many points a successful answer turned down all the same, and why. With none, the message is a warning.
pub fn partial_success(body: &[u8]) -> Option<PartialSuccess> {
    ExportResponse::decode(body).ok()?.partial_success
}

pub fn complaint(body: &[u8]) -> Option<String> {
    Some(Status::decode(body).ok()?.message).filter(|message| !message.is_empty())
}

pub fn encode(points: &[Point], unix_nanos: u64, extra: &ExtraLabels) -> anyhow::Result<Batch> {
    let attributes = OF_RESOURCE
        .iter()
        .filter_map(|(label, key)| Some(pair(((*key).to_owned(), extra.get(label)?.to_owned()))));
    let attributes = attributes.chain([pair(("host.name".to_owned(), hostname()))]);
    let mut points: Vec<_> = points.iter().collect();
    points.sort_by_key(|point| &point.family.name);
    let metrics = points
        .chunk_by(|one, next| one.family.name == next.family.name)
        .map(|points| metric(points, unix_nanos, extra));
    let scope = Scope { name: "gaugelet".into(), version: env!("CARGO_PKG_VERSION").into() };
    let resource_metrics = ResourceMetrics {
        resource: Resource { attributes: attributes.collect() },
        scope_metrics: ScopeMetrics { scope, metrics: metrics.collect() },
    };
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&ExportRequest { resource_metrics }.encode_to_vec())?;
    Ok(Batch { body: encoder.finish()?.into(), samples: points.len() as u64 })
}

/// `points` are of one family.
fn metric(points: &[&Point], unix_nanos: u64, extra: &ExtraLabels) -> Metric {
    let family = &points[0].family;
    let attributes = |point: &Point| {
        let mut labels = extra.added_to(&point.labels);
        for (label, _) in OF_RESOURCE.iter().filter(|(label, _)| extra.get(label).is_some()) {
            labels.remove(*label);
        }
        labels.into_iter().map(pair).collect()
    };
    let flags = |point: &Point| if point.values.is_none() { NO_RECORDED_VALUE } else { 0 };
    let numbers = |is_cumulative: bool| {
        let each = points.iter().map(|point| NumberPoint {
            start_time_unix_nano: if is_cumulative { point.since_unix_nanos } else { 0 },
            time_unix_nano: unix_nanos,
            as_double: point.values.as_ref().map(|values| values[0]),
            attributes: attributes(point),
            flags: flags(point),
        });
        each.collect()
    };
    let (name, description) = (family.name.clone(), family.help.clone());
    let (mut metric, aggregation_temporality) =
        (Metric { name, description, ..Metric::default() }, CUMULATIVE);
    match &family.kind {
        Kind::Gauge => metric.gauge = Some(Gauge { data_points: numbers(false) }),
        Kind::Counter => {
            let data_points = numbers(true);
            metric.sum = Some(Sum { data_points, aggregation_temporality, is_monotonic: true });
        }
        Kind::Histogram(bounds) => {
            let each = points.iter().map(|point| {
                let value = |index: usize| point.values.as_ref().map(|values| values[index]);
                let counts = (0..=bounds.len()).map(|index| value(index).unwrap_or(0.0) as u64);
                HistogramPoint {
                    start_time_unix_nano: point.since_unix_nanos,
                    time_unix_nano: unix_nanos,
                    count: counts.clone().fold(0, u64::saturating_add),
                    // Without a sum, VictoriaMetrics ends only the `_count` of a histogram that has gone.
                    sum: Some(value(bounds.len() + 1).unwrap_or(0.0)),
                    bucket_counts: counts.collect(),
                    explicit_bounds: bounds.clone(),
                    attributes: attributes(point),
                    flags: flags(point),
                }
            });
            metric.histogram =
                Some(Histogram { data_points: each.collect(), aggregation_temporality });
        }
    }
    metric
}

fn pair((key, string_value): (String, String)) -> KeyValue {
    KeyValue { key, value: AnyValue { string_value } }
}
