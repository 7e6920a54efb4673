//! OTLP over HTTP, in binary protobuf.
//! <https://opentelemetry.io/docs/specs/otlp/>

use std::io::Write;

use anyhow::Result;
use axum::http::StatusCode;
use flate2::write::GzEncoder;
use gaugelet_model::metrics::Kind;
use gaugelet_util::text::hostname;
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value::AsDouble;
use opentelemetry_proto::tonic::metrics::v1::summary_data_point::ValueAtQuantile;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, DataPointFlags, Gauge, Histogram, HistogramDataPoint, Metric,
    NumberDataPoint, ResourceMetrics, ScopeMetrics, Sum, Summary, SummaryDataPoint,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;

use super::batch::Batch;
use super::labels::ExtraLabels;
use super::protocol::{MetricProtocol, PartialSuccess, Protocol};
use super::round::Point;

/// The labels that describe the resource, each with the attribute that Prometheus turns back into it.
const RESOURCE_LABELS: [(&str, &str); 2] =
    [("job", "service.name"), ("instance", "service.instance.id")];

pub struct Otlp;

/// `google.rpc.Status`, the body of a refusal.
#[derive(Message)]
struct RpcStatus {
    #[prost(string, tag = "2")]
    message: String,
}

impl MetricProtocol for Otlp {
    fn encode(&self, points: &[Point], unix_nanos: u64, extra: &ExtraLabels) -> Result<Batch> {
        let mut points: Vec<_> = points.iter().collect();
        points.sort_by_key(|point| &point.family.name);
        let builder = MetricBuilder { unix_nanos, extra };
        let families = points.chunk_by(|one, next| one.family.name == next.family.name);
        let scope_metrics = ScopeMetrics {
            scope: Some(InstrumentationScope {
                name: "gaugelet".into(),
                version: env!("CARGO_PKG_VERSION").into(),
                ..Default::default()
            }),
            metrics: families.map(|points| builder.metric(points)).collect(),
            ..Default::default()
        };
        let request = ExportMetricsServiceRequest {
            resource_metrics: vec![ResourceMetrics {
                resource: Some(resource(extra)),
                scope_metrics: vec![scope_metrics],
                ..Default::default()
            }],
        };
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&request.encode_to_vec())?;
        Ok(Batch::new(encoder.finish()?, points.len()))
    }
}

impl Protocol for Otlp {
    fn name(&self) -> &'static str {
        "otlp"
    }

    fn default_path(&self) -> &'static str {
        "/v1/metrics"
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("content-type", "application/x-protobuf"), ("content-encoding", "gzip")]
    }

    fn is_retried(&self, status: StatusCode) -> bool {
        matches!(status.as_u16(), 429 | 502 | 503 | 504)
    }

    fn partial_success(&self, body: &[u8]) -> PartialSuccess {
        let response = ExportMetricsServiceResponse::decode(body).unwrap_or_default();
        let partial = response.partial_success.unwrap_or_default();
        PartialSuccess {
            rejected_samples: partial.rejected_data_points.try_into().unwrap_or(0),
            message: partial.error_message,
        }
    }

    fn refusal_message(&self, body: &[u8]) -> Option<String> {
        let message = RpcStatus::decode(body).ok()?.message;
        if message.is_empty() { None } else { Some(message) }
    }
}

fn resource(extra: &ExtraLabels) -> Resource {
    let mut attributes = Vec::new();
    for (label, key) in RESOURCE_LABELS {
        if let Some(value) = extra.get(label) {
            attributes.push(attribute(key.to_owned(), value.to_owned()));
        }
    }
    attributes.push(attribute("host.name".to_owned(), hostname()));
    Resource { attributes, ..Default::default() }
}

struct MetricBuilder<'a> {
    unix_nanos: u64,
    extra: &'a ExtraLabels,
}

impl MetricBuilder<'_> {
    /// All `points` are of one family.
    fn metric(&self, points: &[&Point]) -> Metric {
        let family = &points[0].family;
        let aggregation_temporality = AggregationTemporality::Cumulative.into();
        let numbers = || points.iter().map(|point| self.number(point)).collect();
        let data = match &family.kind {
            Kind::Gauge | Kind::Untyped => Data::Gauge(Gauge { data_points: numbers() }),
            Kind::Counter => Data::Sum(Sum {
                data_points: numbers(),
                aggregation_temporality,
                is_monotonic: true,
            }),
            Kind::Histogram(bounds) => Data::Histogram(Histogram {
                data_points: points.iter().map(|point| self.histogram(point, bounds)).collect(),
                aggregation_temporality,
            }),
            Kind::Summary(quantiles) => Data::Summary(Summary {
                data_points: points.iter().map(|point| self.summary(point, quantiles)).collect(),
            }),
        };
        Metric {
            name: family.name.clone(),
            description: family.help.clone(),
            data: Some(data),
            ..Default::default()
        }
    }

    fn number(&self, point: &Point) -> NumberDataPoint {
        let is_gauge = matches!(point.family.kind, Kind::Gauge | Kind::Untyped);
        NumberDataPoint {
            start_time_unix_nano: if is_gauge { 0 } else { point.start_unix_nanos },
            time_unix_nano: self.unix_nanos,
            value: point.values.as_ref().map(|values| AsDouble(values[0])),
            attributes: self.attributes(point),
            flags: flags(point),
            ..Default::default()
        }
    }

    fn histogram(&self, point: &Point, bounds: &[f64]) -> HistogramDataPoint {
        let value = |index: usize| point.values.as_ref().map_or(0.0, |values| values[index]);
        let bucket_counts: Vec<_> = (0..=bounds.len()).map(|index| value(index) as u64).collect();
        HistogramDataPoint {
            start_time_unix_nano: point.start_unix_nanos,
            time_unix_nano: self.unix_nanos,
            count: bucket_counts.iter().copied().fold(0, u64::saturating_add),
            // A stale point has a sum too. Without one, VictoriaMetrics ends only the `_count` series.
            sum: Some(value(bounds.len() + 1)),
            bucket_counts,
            explicit_bounds: bounds.to_vec(),
            attributes: self.attributes(point),
            flags: flags(point),
            ..Default::default()
        }
    }

    fn summary(&self, point: &Point, quantiles: &[f64]) -> SummaryDataPoint {
        let value = |index: usize| point.values.as_ref().map_or(0.0, |values| values[index]);
        let at = |(index, &quantile)| ValueAtQuantile { quantile, value: value(index) };
        SummaryDataPoint {
            start_time_unix_nano: point.start_unix_nanos,
            time_unix_nano: self.unix_nanos,
            count: value(quantiles.len()) as u64,
            sum: value(quantiles.len() + 1),
            quantile_values: quantiles.iter().enumerate().map(at).collect(),
            attributes: self.attributes(point),
            flags: flags(point),
        }
    }

    fn attributes(&self, point: &Point) -> Vec<KeyValue> {
        let mut labels = self.extra.added_to(&point.labels);
        for (label, _) in RESOURCE_LABELS {
            if self.extra.get(label).is_some() {
                labels.remove(label);
            }
        }
        labels.into_iter().map(|(key, value)| attribute(key, value)).collect()
    }
}

fn flags(point: &Point) -> u32 {
    if point.values.is_none() { DataPointFlags::NoRecordedValueMask as u32 } else { 0 }
}

fn attribute(key: String, value: String) -> KeyValue {
    let value = Some(AnyValue { value: Some(any_value::Value::StringValue(value)) });
    KeyValue { key, value, ..Default::default() }
}
