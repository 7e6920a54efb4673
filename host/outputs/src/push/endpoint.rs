//! Sending one batch over HTTP, and what the reply means for the batch.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};

use super::batch::Batch;
use super::protocol::Protocol;
use crate::client::{Client, Credentials, Reply, origin, parse_url};

const MAX_REPLY_BYTES: usize = 64 << 10;
/// A wrong `Retry-After` must not stop the pushing for good.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

pub struct Endpoint {
    pub protocol: &'static dyn Protocol,
    pub url: Uri,
    pub credentials: Credentials,
    pub timeout: Duration,
}

/// The result of one attempt to deliver a batch.
pub enum Outcome {
    Accepted {
        warning: Option<String>,
    },
    /// This many items are refused for good, and the rest of the batch was accepted.
    Rejected {
        items: u64,
        cause: String,
    },
    /// The batch is to be sent again.
    Failed {
        cause: String,
        /// How long the receiver asked us to wait. Zero if it throttled us and named no time.
        retry_after: Option<Duration>,
    },
}

impl Endpoint {
    /// Parses a receiver's URL, and adds the protocol's default path if the URL has none.
    pub fn parse_url(text: &str, protocol: &dyn Protocol) -> Result<Uri> {
        let url = parse_url(text)?;
        if url.path() != "/" || url.query().is_some() {
            return Ok(url);
        }
        Ok(format!("{}{}", origin(&url), protocol.default_path()).parse()?)
    }

    /// All that decides who gets a batch. A user name or a header can choose a tenant.
    pub(super) fn receiver(&self) -> Vec<String> {
        let Credentials { username, headers, .. } = &self.credentials;
        let protocol = self.protocol.name().to_owned();
        let mut parts = vec![protocol, self.url.to_string(), username.clone().unwrap_or_default()];
        parts.extend(headers.iter().map(|(name, value)| format!("{name}: {value}")));
        parts
    }

    pub(super) async fn send(&self, client: &Client, batch: &Batch) -> Outcome {
        let mut headers = self.protocol.default_headers(batch);
        for name in self.credentials.headers.keys() {
            headers.remove(name.as_str());
        }
        for (name, value) in self.protocol.headers() {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        let mut reply = match client.post(headers, batch.body.clone(), MAX_REPLY_BYTES).await {
            Ok(reply) => reply,
            Err(error) => {
                let cause = format!("{}: {error:#}", self.describe());
                return Outcome::Failed { cause, retry_after: None };
            }
        };
        // Some services take a key in the path or the query.
        let path = self.url.path_and_query().map_or("", |path| path.as_str());
        reply.secrets.add_parts_beyond(path, self.protocol.default_path());
        if reply.status.is_success() {
            self.read_success(&reply)
        } else {
            self.read_refusal(&reply, batch)
        }
    }

    fn read_success(&self, reply: &Reply) -> Outcome {
        let partial = self.protocol.partial_success(&reply.body);
        let message = reply.quote(&partial.message);
        let samples = partial.rejected_samples;
        if samples > 0 {
            let cause = format!("{} turned down {samples} samples: {message}", self.describe());
            Outcome::Rejected { items: samples, cause }
        } else if message.is_empty() {
            Outcome::Accepted { warning: None }
        } else {
            Outcome::Accepted { warning: Some(format!("{} warns: {message}", self.describe())) }
        }
    }

    fn read_refusal(&self, reply: &Reply, batch: &Batch) -> Outcome {
        let message = if reply.status.is_redirection() {
            "redirects are not followed".to_owned()
        } else if let Some(message) = self.protocol.refusal_message(&reply.body) {
            reply.quote(&message)
        } else {
            reply.quote(&String::from_utf8_lossy(&reply.body))
        };
        let mut cause = format!("{} answers {}", self.describe(), reply.status);
        if !message.is_empty() {
            cause = format!("{cause}: {message}");
        }
        if !self.protocol.is_retried(reply.status) {
            return Outcome::Rejected { items: batch.items, cause };
        }
        let mut retry_after = retry_after(&reply.headers);
        if reply.status == StatusCode::TOO_MANY_REQUESTS {
            retry_after.get_or_insert(Duration::ZERO);
        }
        Outcome::Failed { cause, retry_after }
    }

    /// Names the receiver in messages.
    fn describe(&self) -> String {
        match &self.credentials.proxy {
            Some(proxy) => format!("{} through {}", origin(&self.url), origin(&proxy.url)),
            None => origin(&self.url),
        }
    }
}

/// The header has either seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok()?,
    };
    Some(wait.min(MAX_RETRY_AFTER))
}
