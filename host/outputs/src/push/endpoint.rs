//! Sending one batch over HTTP, and what each protocol makes of the answer.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use ureq::http::{HeaderMap, StatusCode, Uri, header};

use super::batching::BatchLimits;
use super::delivery::Delivery;
use super::labels::ExtraLabels;
use super::queue::Batch;
use super::round::Point;
use super::{otlp, remote_write};
use crate::client::{Client, Credentials, origin};
use gaugelet_util::text::excerpt;

const MAX_ANSWER_BYTES: u64 = 64 << 10;
/// A wrong header must not stop the pushing for good.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    RemoteWrite,
    Otlp,
}

pub struct Endpoint {
    pub protocol: Protocol,
    pub url: Uri,
    pub credentials: Credentials,
    pub limits: BatchLimits,
    pub queue_bytes: usize,
    pub timeout: Duration,
}

impl Protocol {
    /// Gives a URL that has no path the usual one.
    pub fn complete(self, url: Uri) -> Result<Uri> {
        let path = match self {
            _ if url.path() != "/" || url.query().is_some() => return Ok(url),
            Protocol::RemoteWrite => "/api/v1/write",
            Protocol::Otlp => "/v1/metrics",
        };
        Ok(format!("{}{path}", origin(&url)).parse()?)
    }

    pub fn encode(self, points: &[Point], unix_nanos: u64, extra: &ExtraLabels) -> Result<Batch> {
        match self {
            Protocol::RemoteWrite => remote_write::encode(points, unix_nanos, extra),
            Protocol::Otlp => otlp::encode(points, unix_nanos, extra),
        }
    }
}

impl Endpoint {
    pub fn send(&self, client: &mut Client, batch: &Batch) -> Delivery {
        let (headers, is_retried): (&[_], fn(u16) -> bool) = match self.protocol {
            Protocol::RemoteWrite => (&remote_write::HEADERS, remote_write::is_retried),
            Protocol::Otlp => (&otlp::HEADERS, otlp::is_retried),
        };
        let place = match &self.credentials.proxy {
            Some(proxy) => format!("{} through {}", origin(&self.url), origin(&proxy.url)),
            None => origin(&self.url),
        };
        let answer = match client.call(&self.url, headers, Some(&batch.body), MAX_ANSWER_BYTES) {
            Ok(answer) => answer,
            Err(error) => {
                return Delivery::Failed {
                    cause: format!("{place}: {error:#}"),
                    retry_after: None,
                };
            }
        };
        let quote = |text: &str| excerpt(client.without_secrets(text).trim()).into_owned();
        let (status, otlp_body) =
            (answer.status(), Some(answer.body()).filter(|_| self.protocol == Protocol::Otlp));
        if status.is_success() {
            let partial =
                otlp_body.and_then(|body| otlp::partial_success(body)).unwrap_or_default();
            let why = quote(&partial.error_message);
            return match u64::try_from(partial.rejected_data_points) {
                Ok(samples @ 1..) => {
                    let cause = format!("{place} turned down {samples} samples: {why}");
                    Delivery::Rejected { samples, cause }
                }
                _ => {
                    let warning = (!why.is_empty()).then(|| format!("{place} warns: {why}"));
                    Delivery::Taken { warning }
                }
            };
        }
        let said = otlp_body.and_then(|body| otlp::complaint(body));
        let said = quote(&said.unwrap_or_else(|| String::from_utf8_lossy(answer.body()).into()));
        let said = if status.is_redirection() { "redirects are not followed".into() } else { said };
        let cause = format!("{place} answers {status}: {said}").trim_end_matches(": ").to_owned();
        let throttled = (status == StatusCode::TOO_MANY_REQUESTS).then_some(Duration::ZERO);
        let retry_after = retry_after(answer.headers()).or(throttled);
        match is_retried(status.as_u16()) {
            true => Delivery::Failed { cause, retry_after },
            false => Delivery::Rejected { samples: batch.samples, cause },
        }
    }
}

/// Seconds, or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    Some(text.parse().ok().map(Duration::from_secs).or_else(until_date)?.min(MAX_RETRY_AFTER))
}
