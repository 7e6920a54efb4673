//! Who is served, according to one version of the files.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use gaugelet_manifest::units::parse_duration;
use gaugelet_util::text::suggest;
use parking_lot::Mutex;

use super::credentials::Logins;
use super::tls::Tls;
use super::web_config::{RateSection, WebConfig};

/// The headers that a web config may set, as in Prometheus.
const HEADERS: [&str; 5] = [
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
];

pub struct Policy {
    pub tls: Option<Tls>,
    pub logins: Logins,
    pub headers: HeaderMap,
    pub rate: Option<RateLimit>,
}

impl Policy {
    pub fn new(config: &WebConfig, tokens: Option<&[String]>) -> Result<Policy> {
        let mut headers = HeaderMap::new();
        for (name, value) in config.http_server_config.iter().flat_map(|http| &http.headers) {
            ensure!(
                HEADERS.iter().any(|known| known.eq_ignore_ascii_case(name)),
                "the header `{name}` cannot be set; {}",
                suggest(name, HEADERS)
            );
            if !value.is_empty() {
                let value = HeaderValue::try_from(value).context(format!("the header `{name}`"))?;
                headers.insert(HeaderName::try_from(name)?, value);
            }
        }
        let tls = config.tls_server_config.as_ref().map(Tls::new);
        Ok(Policy {
            tls: tls.transpose().context("tls_server_config")?,
            logins: Logins::new(tokens, &config.basic_auth_users)?,
            headers,
            rate: config.rate_limit.as_ref().map_or(Ok(None), RateLimit::new)?,
        })
    }

    pub fn authenticates(&self) -> bool {
        self.logins.are_required() || self.tls.as_ref().is_some_and(|tls| tls.needs_certificate)
    }
}

/// A token bucket, counted in time: each request takes one `interval` from it.
pub struct RateLimit {
    interval: Duration,
    capacity: Duration,
    /// When the bucket will be full again.
    full_at: Mutex<Instant>,
}

impl RateLimit {
    fn new(RateSection { interval, burst }: &RateSection) -> Result<Option<RateLimit>> {
        let interval = match interval.as_str() {
            "" | "0" => Duration::ZERO,
            text => parse_duration(text).map_err(|error| anyhow!("rate_limit: {error}"))?,
        };
        if interval.is_zero() {
            return Ok(None);
        }
        ensure!(*burst > 0, "rate_limit: `burst` must be above zero");
        let capacity = interval.saturating_mul(*burst);
        Ok(Some(RateLimit { interval, capacity, full_at: Instant::now().into() }))
    }

    /// Counts a request, or returns false if the request is over the limit.
    pub fn take(&self) -> bool {
        let now = Instant::now();
        let mut full_at = self.full_at.lock();
        let later = (*full_at).max(now) + self.interval;
        let is_allowed = later - now <= self.capacity;
        if is_allowed {
            *full_at = later;
        }
        is_allowed
    }
}
