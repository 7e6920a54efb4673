//! Answering for metrics. Clients that share a collection share its encoding too.

use std::io::{self, Write};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::sync::Mutex;

use crate::collector::{Collector, Report};
use crate::metrics::MetricSet;
use crate::outputs::json;
use crate::outputs::prometheus::{self, Dialect};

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
    pub gzip: bool,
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
    let mut recent = recent.0.clone().lock_owned().await;
    let report = collector.report(variant.plugin.as_deref());
    let sets: Vec<_> = report.sets.iter().map(|(_, set)| Arc::downgrade(set)).collect();
    let has_same_sets =
        |encoded: &Encoded| encoded.sets.iter().map(Weak::as_ptr).eq(sets.iter().map(Weak::as_ptr));

    recent.retain(|encoded| {
        encoded.made.elapsed() < REUSED_FOR
            && (encoded.variant != variant || has_same_sets(encoded))
    });
    let body = match recent.iter().find(|encoded| encoded.variant == variant) {
        Some(encoded) => encoded.body.clone(),
        None => {
            let variant = variant.clone();
            let encoding = tokio::task::spawn_blocking(move || {
                let body = encode(&report, &variant)?;
                recent.push(Encoded { variant, sets, made: Instant::now(), body: body.clone() });
                io::Result::Ok(body)
            });
            encoding.await??
        }
    };
    let content_type = match variant.format {
        Format::Text(Dialect::Prometheus) => "text/plain; version=0.0.4; charset=utf-8",
        Format::Text(Dialect::OpenMetrics) => {
            "application/openmetrics-text; version=1.0.0; charset=utf-8"
        }
        Format::Json => "application/json",
    };
    let encoding = variant.gzip.then_some([(header::CONTENT_ENCODING, "gzip")]);
    Ok((
        [(header::CONTENT_TYPE, content_type), (header::VARY, "Accept, Accept-Encoding")],
        encoding,
        body,
    )
        .into_response())
}

fn encode(report: &Report, variant: &Variant) -> io::Result<Bytes> {
    let text = match variant.format {
        Format::Text(dialect) => prometheus::encode(report, dialect),
        Format::Json => json::metrics(report),
    };
    if !variant.gzip {
        return Ok(text.into());
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes())?;
    Ok(encoder.finish()?.into())
}
