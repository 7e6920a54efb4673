//! Who is served, as the files say at one moment.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use gaugelet_manifest::units::parse_duration;
use parking_lot::Mutex;

use super::credentials::Credentials;
use super::tls::Tls;
use super::web_config::{RateSection, WebConfig};
use gaugelet_util::text::suggest;

const HEADERS: [&str; 5] = [
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
];

pub struct Policy {
    pub tls: Option<Tls>,
    pub credentials: Credentials,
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
            credentials: Credentials::new(tokens, &config.basic_auth_users)?,
            headers,
            rate: config.rate_limit.as_ref().map_or(Ok(None), RateLimit::new)?,
        })
    }

    pub fn authenticates(&self) -> bool {
        self.credentials.challenges().next().is_some()
            || self.tls.as_ref().is_some_and(|tls| tls.needs_certificate)
    }
}

pub struct RateLimit {
    interval: Duration,
    allowance: Duration,
    /// When the bucket will be full again.
    full_at: Mutex<Instant>,
}

impl RateLimit {
    fn new(RateSection { interval, burst }: &RateSection) -> Result<Option<RateLimit>> {
        let interval = match interval.as_str() {
            "" | "0" => Duration::ZERO,
            text => parse_duration(text).map_err(|error| anyhow!("rate_limit: {error}"))?,
        };
        ensure!(interval.is_zero() || *burst > 0, "rate_limit: `burst` must be above zero");
        let (allowance, full_at) = (interval.saturating_mul(*burst), Instant::now().into());
        Ok((!interval.is_zero()).then_some(RateLimit { interval, allowance, full_at }))
    }

    pub fn take(&self) -> bool {
        let (now, mut full_at) = (Instant::now(), self.full_at.lock());
        let later = (*full_at).max(now) + self.interval;
        let is_allowed = later - now <= self.allowance;
        if is_allowed {
            *full_at = later;
        }
        is_allowed
    }
}
