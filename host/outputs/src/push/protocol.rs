//! What differs between the protocols that push over HTTP.

use anyhow::Result;
use axum::http::{HeaderMap, StatusCode};

use super::batch::Batch;
use super::labels::ExtraLabels;
use super::round::Point;

pub trait Protocol: Sync {
    /// Its key in the config. Stored batches are known by it, so it never changes.
    fn name(&self) -> &'static str;

    /// The path that a URL gets if it has none.
    fn default_path(&self) -> &'static str;

    /// The headers of each request, with their names in lower case.
    fn headers(&self) -> &'static [(&'static str, &'static str)];

    /// More headers of a batch's request, which the config may replace.
    fn default_headers(&self, _batch: &Batch) -> HeaderMap {
        HeaderMap::new()
    }

    /// Whether a request that was refused with this status is sent again.
    fn is_retried(&self, status: StatusCode) -> bool;

    /// Reads the body of a successful reply.
    fn partial_success(&self, _body: &[u8]) -> PartialSuccess {
        PartialSuccess::default()
    }

    /// Reads the body of a refusal. With `None`, the body is shown as text.
    fn refusal_message(&self, _body: &[u8]) -> Option<String> {
        None
    }
}

/// A protocol that carries samples.
pub trait MetricProtocol: Protocol {
    /// Makes the compressed body of one request.
    fn encode(&self, points: &[Point], unix_nanos: u64, extra: &ExtraLabels) -> Result<Batch>;
}

#[derive(Default)]
pub struct PartialSuccess {
    pub rejected_samples: u64,
    /// Why the samples were rejected. If none was, this is a warning.
    pub message: String,
}
