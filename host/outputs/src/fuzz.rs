//! The bodies of this crate's targets in `tests/fuzz`.

use axum::http::{HeaderMap, HeaderValue};

use crate::http::access::credentials::Offer;
use crate::http::negotiate;

pub fn authorization(data: &[u8]) {
    _ = Offer::parse(&String::from_utf8_lossy(data));
}

pub fn request_headers(data: &[u8]) {
    let Ok(value) = HeaderValue::from_bytes(data) else { return };
    let mut headers = HeaderMap::new();
    for name in ["accept", "accept-encoding", "x-prometheus-scrape-timeout-seconds"] {
        headers.insert(name, value.clone());
    }
    negotiate::dialect(&headers);
    negotiate::compression(&headers);
    assert!(!negotiate::max_wait(&headers).is_zero());
}
