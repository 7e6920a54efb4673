//! Prometheus remote write 1.0.
//! <https://prometheus.io/docs/specs/prw/remote_write_spec/>

use anyhow::Result;
use axum::http::StatusCode;
use prost::Message;

use super::batch::Batch;
use super::labels::ExtraLabels;
use super::protocol::{MetricProtocol, Protocol};
use super::round::Point;
use crate::series::plain_series;

/// The NaN that ends a series.
const STALE: f64 = f64::from_bits(0x7ff0_0000_0000_0002);

#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    timeseries: Vec<TimeSeries>,
}

#[derive(Message)]
struct TimeSeries {
    /// Sorted by name.
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Sample {
    #[prost(double, tag = "1")]
    value: f64,
    #[prost(int64, tag = "2")]
    unix_millis: i64,
}

pub struct RemoteWrite;

impl MetricProtocol for RemoteWrite {
    fn encode(&self, points: &[Point], unix_nanos: u64, extra: &ExtraLabels) -> Result<Batch> {
        let unix_millis = (unix_nanos / 1_000_000) as i64;
        let mut timeseries = Vec::with_capacity(points.len());
        for Point { family, labels, values, .. } in points {
            // A stale point has no values, but each of its series needs a marker.
            let zeros = || vec![0.0; family.kind.values_per_sample()];
            for series in plain_series(&family.kind, &values.clone().unwrap_or_else(zeros)) {
                let mut labels = extra.added_to(labels);
                labels.insert("__name__".to_owned(), format!("{}{}", family.name, series.suffix));
                labels.extend(series.label.map(|(name, bound)| (name.to_owned(), bound)));
                let value = if values.is_some() { series.value } else { STALE };
                timeseries.push(TimeSeries {
                    labels: labels.into_iter().map(|(name, value)| Label { name, value }).collect(),
                    samples: vec![Sample { value, unix_millis }],
                });
            }
        }
        let samples = timeseries.len();
        let message = WriteRequest { timeseries }.encode_to_vec();
        Ok(Batch::new(snap::raw::Encoder::new().compress_vec(&message)?, samples))
    }
}

impl Protocol for RemoteWrite {
    fn name(&self) -> &'static str {
        "remote_write"
    }

    fn default_path(&self) -> &'static str {
        "/api/v1/write"
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("content-type", "application/x-protobuf"),
            ("content-encoding", "snappy"),
            ("x-prometheus-remote-write-version", "0.1.0"),
        ]
    }

    fn is_retried(&self, status: StatusCode) -> bool {
        status.as_u16() >= 500 || status == StatusCode::TOO_MANY_REQUESTS
    }
}
