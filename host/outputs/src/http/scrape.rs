//! The answer to a scrape. Plain text is written as it is sent. Any other body is made once for all
//! the clients that share a collection.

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
use gaugelet_model::metrics::MetricSet;
use gaugelet_model::report::{Report, Reporter, Scope};
use gaugelet_util::stages::Stage;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::connections::Held;
use super::negotiate::Compression;
use crate::json;
use crate::prometheus::{self, Dialect};

/// The host's own figures can change without a collection, so even a matching body expires.
const BODY_TTL: Duration = Duration::from_millis(250);
/// What an unsent series holds: a value, and a pointer to labels that later collections share.
const BYTES_PER_SERIES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text(Dialect),
    Json,
}

impl Format {
    fn content_type(self) -> &'static str {
        match self {
            Format::Text(Dialect::Prometheus) => "text/plain; version=0.0.4; charset=utf-8",
            Format::Text(Dialect::OpenMetrics) => {
                "application/openmetrics-text; version=1.0.0; charset=utf-8"
            }
            Format::Json => "application/json",
        }
    }
}

/// What two clients must agree on to share a body.
#[derive(PartialEq)]
struct Variant {
    scope: Scope,
    format: Format,
    compression: Option<Compression>,
}

struct Encoded {
    variant: Variant,
    /// The plugins' sets that the body was made from.
    sets: Vec<Weak<MetricSet>>,
    begun: Instant,
    finished: Instant,
    body: Bytes,
}

/// The lock is held while encoding, so any number of clients cost one core and one body at a time.
#[derive(Default)]
pub struct RecentBodies(Arc<Mutex<Vec<Encoded>>>);

pub async fn answer(
    scope: Scope,
    format: Format,
    compression: Option<Compression>,
    reporter: &dyn Reporter,
    recent: &RecentBodies,
) -> io::Result<Response> {
    let mut held = Vec::new();
    let body = if let (Format::Text(dialect), None) = (format, compression) {
        let report = reporter.report(scope);
        held.extend(report.sets.iter().map(|(_, set)| Held {
            address: Arc::as_ptr(set).addr(),
            bytes: set.series_count() * BYTES_PER_SERIES,
        }));
        Body::from_stream(stream::iter(prometheus::encode(report, dialect).map(io::Result::Ok)))
    } else {
        let body = recent.shared_body(reporter, Variant { scope, format, compression }).await?;
        held.push(Held { address: body.as_ptr().addr(), bytes: body.len() });
        body.into()
    };
    let headers =
        [(header::CONTENT_TYPE, format.content_type()), (header::VARY, "Accept, Accept-Encoding")];
    let encoding = compression.map(|compression| match compression {
        Compression::Gzip => [(header::CONTENT_ENCODING, "gzip")],
        Compression::Zstd => [(header::CONTENT_ENCODING, "zstd")],
    });
    Ok((headers, encoding, Extension(held), body).into_response())
}

impl Encoded {
    fn has_expired(&self) -> bool {
        self.finished.elapsed() >= BODY_TTL
    }

    fn is_current(&self, sets: &[Weak<MetricSet>]) -> bool {
        !self.has_expired() && self.sets.iter().map(Weak::as_ptr).eq(sets.iter().map(Weak::as_ptr))
    }
}

impl RecentBodies {
    /// Returns a body for what is published when this client's turn comes.
    async fn shared_body(&self, reporter: &dyn Reporter, variant: Variant) -> io::Result<Bytes> {
        let asked = Instant::now();
        let mut recent = self.0.clone().lock_owned().await;
        let begun = Instant::now();
        let report = reporter.report(variant.scope.clone());
        let sets: Vec<_> = report.sets.iter().map(|(_, set)| Arc::downgrade(set)).collect();
        // A body begun after the request came is new enough, or each client in a queue would need its own.
        let found = recent.iter().find(|encoded| {
            encoded.variant == variant && (encoded.begun >= asked || encoded.is_current(&sets))
        });
        if let Some(encoded) = found {
            return Ok(encoded.body.clone());
        }
        recent.retain(|encoded| encoded.variant != variant && !encoded.has_expired());
        let all = self.0.clone();
        let encoding = spawn_blocking(move || {
            let body = encode(&report, &variant)?;
            let finished = Instant::now();
            recent.push(Encoded { variant, sets, begun, finished, body: body.clone() });
            // The body is freed by a timer, since no later request may come.
            tokio::spawn(async move {
                tokio::time::sleep(BODY_TTL).await;
                all.lock().await.retain(|encoded| !encoded.has_expired());
            });
            Ok(body)
        });
        encoding.await?
    }
}

fn encode(report: &Report, &Variant { format, compression, .. }: &Variant) -> io::Result<Bytes> {
    match format {
        Format::Text(dialect) => {
            let is_gzip = compression == Some(Compression::Gzip);
            compress(prometheus::encode(report, dialect).reverse_odd_families(is_gzip), compression)
        }
        Format::Json => compress([Stage::Encoding.time(|| json::metrics(report))], compression),
    }
}

fn compress(
    pieces: impl IntoIterator<Item = String>,
    compression: Option<Compression>,
) -> io::Result<Bytes> {
    let mut pieces = pieces.into_iter();
    let mut write_to = |encoder: &mut dyn Write| {
        pieces.try_for_each(|piece| Stage::Compressing.time(|| encoder.write_all(piece.as_bytes())))
    };
    Ok(match compression {
        None => pieces.reduce(|text, piece| text + &piece).unwrap_or_default().into(),
        Some(Compression::Gzip) => {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            write_to(&mut encoder)?;
            encoder.finish()?.into()
        }
        Some(Compression::Zstd) => {
            let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
            write_to(&mut encoder)?;
            encoder.finish()?.into()
        }
    })
}
