//! Choosing a format, a compression and a deadline from a request's headers.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, header};

use crate::prometheus::Dialect;

const SCRAPE_TIMEOUT: &str = "x-prometheus-scrape-timeout-seconds";
/// The least time that is kept for encoding and sending the answer.
const MIN_MARGIN: Duration = Duration::from_millis(500);
/// A plugin that misses the wait counts as late. This floor keeps a client from causing that at will.
const MIN_WAIT: Duration = Duration::from_millis(250);

/// How long a request can wait for a collection, and still be answered within the timeout that it announces.
pub fn max_wait(headers: &HeaderMap) -> Duration {
    let seconds = headers.get(SCRAPE_TIMEOUT).and_then(|value| value.to_str().ok()?.parse().ok());
    match seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
        None | Some(Duration::ZERO) => Duration::MAX,
        Some(timeout) => timeout.saturating_sub((timeout / 5).max(MIN_MARGIN)).max(MIN_WAIT),
    }
}

pub fn dialect(headers: &HeaderMap) -> Dialect {
    let quality = |name| quality(headers, header::ACCEPT, name);
    let plain = quality("text/plain").or(quality("text/*")).or(quality("*/*")).unwrap_or(0.0);
    match quality("application/openmetrics-text") {
        Some(open_metrics) if open_metrics > 0.0 && open_metrics >= plain => Dialect::OpenMetrics,
        _ => Dialect::Prometheus,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    Gzip,
    Zstd,
}

pub fn compression(headers: &HeaderMap) -> Option<Compression> {
    let quality = |name| quality(headers, header::ACCEPT_ENCODING, name);
    let gzip = quality("gzip").or(quality("*")).unwrap_or(0.0);
    match quality("zstd") {
        Some(zstd) if zstd > 0.0 && zstd >= gzip => Some(Compression::Zstd),
        _ if gzip > 0.0 => Some(Compression::Gzip),
        _ => None,
    }
}

/// The best `q` that a header gives to `name`, as in `text/plain;version=0.0.4;q=0.5`.
fn quality(headers: &HeaderMap, header: HeaderName, name: &str) -> Option<f32> {
    let entries = headers
        .get_all(header)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split(','));
    let qualities = entries.filter_map(|entry| {
        let mut parts = entry.split(';').map(str::trim);
        if !parts.next()?.eq_ignore_ascii_case(name) {
            return None;
        }
        Some(parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0))
    });
    qualities.reduce(f32::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(name: HeaderName, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name, value.parse().unwrap())])
    }

    #[test]
    fn the_clients_preference_decides() {
        for (accept, expected) in [
            ("*/*", Dialect::Prometheus),
            (
                "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5,*/*;q=0.1",
                Dialect::OpenMetrics,
            ),
            ("text/plain, application/openmetrics-text; q=0.3", Dialect::Prometheus),
            ("application/openmetrics-text;q=0", Dialect::Prometheus),
        ] {
            assert_eq!(dialect(&headers(header::ACCEPT, accept)), expected, "{accept}");
        }
        for (accept, expected) in [
            ("br, GZIP", Some(Compression::Gzip)),
            ("*", Some(Compression::Gzip)),
            ("gzip, zstd", Some(Compression::Zstd)),
            ("gzip, zstd;q=0.5", Some(Compression::Gzip)),
            ("gzip;q=0, *", None),
            ("identity", None),
        ] {
            assert_eq!(
                compression(&headers(header::ACCEPT_ENCODING, accept)),
                expected,
                "{accept}"
            );
        }
    }
}
