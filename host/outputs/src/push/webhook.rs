//! Posting lines to a webhook. The body is the lines, as they would be in a file.

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use gaugelet_util::text::hostname;

use super::batch::Batch;
use super::protocol::Protocol;

pub struct Webhook;

impl Protocol for Webhook {
    fn name(&self) -> &'static str {
        "webhook"
    }

    fn default_path(&self) -> &'static str {
        "/"
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    fn default_headers(&self, batch: &Batch) -> HeaderMap {
        let host = hostname();
        // The key is the same at each attempt, even after a restart, so a receiver can skip a repeat.
        let key = format!("{host}-{}-{:08x}", batch.unix_nanos, crc32fast::hash(&batch.body));
        let mut headers = HeaderMap::new();
        headers.insert("content-type", HeaderValue::from_static("text/plain; charset=utf-8"));
        for (name, value) in [("gaugelet-host", host), ("idempotency-key", key)] {
            if let Ok(value) = HeaderValue::try_from(value) {
                headers.insert(name, value);
            }
        }
        headers
    }

    /// No later line makes up for a lost one, so lines also outlast an expired token or a receiver
    /// that is being deployed.
    fn is_retried(&self, status: StatusCode) -> bool {
        matches!(status.as_u16(), 401 | 403 | 404 | 408 | 429 | 500..)
    }
}
