//! Answering for metrics. Plain text is written as it is sent. Any other body is made once for the clients that share a collection.

use std::io::{self, Write};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::write::GzEncoder;
use futures_util::stream;
use tokio::sync::Mutex;

use super::negotiate::Compression;
use crate::collector::Collector;
use crate::metrics::MetricSet;
use crate::outputs::json;
use crate::outputs::prometheus::{self, Dialect};
use crate::stages::Stage;

/// The host's own figures can change without a collection, so even a matching body expires.
const REUSED_FOR: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text(Dialect),
    Json,
}

#[derive(Clone, PartialEq)]
pub struct Variant {
    pub plugin: Option<String>,
    pub format: Format,
    pub compression: Option<Compression>,
}

struct Encoded {
    variant: Variant,
    sets: Vec<Weak<MetricSet>>,
    made: Instant,
    body: Bytes,
}

/// Held while encoding, so that any number of clients cost one core and one body at a time.
#[derive(Default)]
pub struct RecentBodies(Arc<Mutex<Vec<Encoded>>>);

pub async fn answer(
    collector: &Collector,
    recent: &RecentBodies,
    variant: Variant,
) -> io::Result<Response> {
    collector.refresh(variant.plugin.as_deref()).await;
    let body = match variant {
        Variant { format: Format::Text(dialect), compression: None, .. } => {
            let pieces = prometheus::encode(collector.report(variant.plugin.as_deref()), dialect);
            Body::from_stream(stream::iter(pieces.map(io::Result::Ok)))
        }
        _ => recent.shared_body(collector, variant.clone()).await?.into(),
    };
    let content_type = match variant.format {
        Format::Text(Dialect::Prometheus) => "text/plain; version=0.0.4; charset=utf-8",
        Format::Text(Dialect::OpenMetrics) => {
            "application/openmetrics-text; version=1.0.0; charset=utf-8"
        }
        Format::Json => "application/json",
    };
    let encoding = variant.compression.map(|compression| match compression {
        Compression::Gzip => [(header::CONTENT_ENCODING, "gzip")],
        Compression::Zstd => [(header::CONTENT_ENCODING, "zstd")],
    });
    Ok((
        [(header::CONTENT_TYPE, content_type), (header::VARY, "Accept, Accept-Encoding")],
        encoding,
        body,
    )
        .into_response())
}

impl RecentBodies {
    async fn shared_body(&self, collector: &Collector, variant: Variant) -> io::Result<Bytes> {
        let mut recent = self.0.clone().lock_owned().await;
        let report = collector.report(variant.plugin.as_deref());
        let sets: Vec<_> = report.sets.iter().map(|(_, set)| Arc::downgrade(set)).collect();
        let has_same_sets = |encoded: &Encoded| {
            encoded.sets.iter().map(Weak::as_ptr).eq(sets.iter().map(Weak::as_ptr))
        };
        recent.retain(|encoded| {
            encoded.made.elapsed() < REUSED_FOR
                && (encoded.variant != variant || has_same_sets(encoded))
        });
        if let Some(encoded) = recent.iter().find(|encoded| encoded.variant == variant) {
            return Ok(encoded.body.clone());
        }
        let encoding = tokio::task::spawn_blocking(move || {
            let body = match variant.format {
                Format::Text(dialect) => {
                    let is_gzip = variant.compression == Some(Compression::Gzip);
                    compress(
                        prometheus::encode(&report, dialect).turning_about(is_gzip),
                        variant.compression,
                    )
                }
                Format::Json => {
                    compress([Stage::Encoding.time(|| json::metrics(&report))], variant.compression)
                }
            }?;
            recent.push(Encoded { variant, sets, made: Instant::now(), body: body.clone() });
            Ok(body)
        });
        encoding.await?
    }
}

fn compress(
    pieces: impl IntoIterator<Item = String>,
    compression: Option<Compression>,
) -> io::Result<Bytes> {
    let mut pieces = pieces.into_iter();
    let mut feed = |encoder: &mut dyn Write| {
        pieces.try_for_each(|piece| Stage::Compressing.time(|| encoder.write_all(piece.as_bytes())))
    };
    Ok(match compression {
        None => pieces.collect::<String>().into(),
        Some(Compression::Gzip) => {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            feed(&mut encoder)?;
            encoder.finish()?.into()
        }
        Some(Compression::Zstd) => {
            let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
            feed(&mut encoder)?;
            encoder.finish()?.into()
        }
    })
}
