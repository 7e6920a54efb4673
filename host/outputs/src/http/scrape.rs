//! Answering for metrics. Plain text is written as it is sent. Any other body is made once for the clients that share a collection.

use std::io::{self, Write};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::write::GzEncoder;
use futures_util::stream;
use tokio::sync::Mutex;

use super::connections::Held;
use super::negotiate::Compression;
use crate::json;
use crate::prometheus::{self, Dialect};
use gaugelet_collector::Collector;
use gaugelet_model::metrics::MetricSet;
use gaugelet_util::stages::Stage;

/// The host's own figures can change without a collection, so even a matching body expires.
const BODY_TTL: Duration = Duration::from_millis(250);
/// A value and a pointer to its labels, which are shared with later collections.
const BYTES_PER_SERIES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text(Dialect),
    Json,
}

#[derive(Clone, PartialEq)]
pub struct Variant {
    pub plugin: Option<String>,
    /// The plugins that this client could not wait for.
    pub unready: Vec<String>,
    pub format: Format,
    pub compression: Option<Compression>,
}

struct Encoded {
    variant: Variant,
    sets: Vec<Weak<MetricSet>>,
    begun: Instant,
    finished: Instant,
    body: Bytes,
}

/// Held while encoding, so that any number of clients cost one core and one body at a time.
#[derive(Default)]
pub struct RecentBodies(Arc<Mutex<Vec<Encoded>>>);

/// Answers with what is published now.
pub async fn answer(
    collector: &Collector,
    recent: &RecentBodies,
    variant: Variant,
) -> io::Result<Response> {
    let mut held = Vec::new();
    let body = match variant {
        Variant { format: Format::Text(dialect), compression: None, .. } => {
            let report = collector.report_without(variant.plugin.as_deref(), &variant.unready);
            held.extend(report.sets.iter().map(|(_, set)| Held {
                address: Arc::as_ptr(set).addr(),
                bytes: set.series_count() * BYTES_PER_SERIES,
            }));
            Body::from_stream(stream::iter(prometheus::encode(report, dialect).map(io::Result::Ok)))
        }
        _ => {
            let body = recent.shared_body(collector, variant.clone()).await?;
            held.push(Held { address: body.as_ptr().addr(), bytes: body.len() });
            body.into()
        }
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
        Extension(held),
        body,
    )
        .into_response())
}

impl Encoded {
    fn has_expired(&self) -> bool {
        self.finished.elapsed() >= BODY_TTL
    }
}

impl RecentBodies {
    async fn shared_body(&self, collector: &Collector, variant: Variant) -> io::Result<Bytes> {
        let asked = Instant::now();
        let mut recent = self.0.clone().lock_owned().await;
        let begun = Instant::now();
        let report = collector.report_without(variant.plugin.as_deref(), &variant.unready);
        let sets: Vec<_> = report.sets.iter().map(|(_, set)| Arc::downgrade(set)).collect();
        let is_current = |encoded: &Encoded| {
            encoded.finished.elapsed() < BODY_TTL
                && encoded.sets.iter().map(Weak::as_ptr).eq(sets.iter().map(Weak::as_ptr))
        };
        // A body begun after the request came is new enough, or each client in a queue would need its own.
        let found = recent.iter().find(|encoded| {
            encoded.variant == variant && (encoded.begun >= asked || is_current(encoded))
        });
        if let Some(encoded) = found {
            return Ok(encoded.body.clone());
        }
        recent.retain(|encoded| encoded.variant != variant && !encoded.has_expired());
        let all = self.0.clone();
        let encoding = tokio::task::spawn_blocking(move || {
            let body = match variant.format {
                Format::Text(dialect) => {
                    let is_gzip = variant.compression == Some(Compression::Gzip);
                    compress(
                        prometheus::encode(&report, dialect).reverse_odd_families(is_gzip),
                        variant.compression,
                    )
                }
                Format::Json => {
                    compress([Stage::Encoding.time(|| json::metrics(&report))], variant.compression)
                }
            }?;
            let finished = Instant::now();
            recent.push(Encoded { variant, sets, begun, finished, body: body.clone() });
            // No later request may come to free it.
            tokio::spawn(async move {
                tokio::time::sleep(BODY_TTL).await;
                all.lock().await.retain(|encoded| !encoded.has_expired());
            });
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
        None => pieces.reduce(|text, piece| text + &piece).unwrap_or_default().into(),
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
