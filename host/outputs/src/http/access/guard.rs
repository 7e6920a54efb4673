//! The check that stands before every route.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use rustls::ServerConfig;

use super::Access;
use super::policy::Policy;
use crate::http::{HEALTH_CHECKS, forbid_scripts, refuse};
use gaugelet_util::text::excerpt;

/// The other end of a connection.
pub struct Peer {
    pub address: IpAddr,
    pub handshake: Option<Handshake>,
}

pub struct Handshake {
    pub config: Arc<ServerConfig>,
    /// `None` if the client gave no certificate.
    pub client_names: Option<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("this port speaks HTTPS")]
    NoTls,
    #[error("an allowed client certificate is needed")]
    Certificate,
    #[error("the credentials are missing or wrong")]
    Credentials,
    #[error("too many requests")]
    Rate,
    #[error("the `Host` header does not name this machine; see --allow-host")]
    Host,
    #[error("another site cannot load this; see --allow-origin")]
    Origin,
}

impl Refusal {
    pub const ALL: [Refusal; 6] = [
        Refusal::NoTls,
        Refusal::Certificate,
        Refusal::Credentials,
        Refusal::Rate,
        Refusal::Host,
        Refusal::Origin,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Refusal::NoTls => "no_tls",
            Refusal::Certificate => "certificate",
            Refusal::Credentials => "credentials",
            Refusal::Rate => "rate",
            Refusal::Host => "host",
            Refusal::Origin => "origin",
        }
    }

    fn status(self) -> StatusCode {
        match self {
            Refusal::NoTls => StatusCode::BAD_REQUEST,
            Refusal::Certificate | Refusal::Host | Refusal::Origin => StatusCode::FORBIDDEN,
            Refusal::Credentials => StatusCode::UNAUTHORIZED,
            Refusal::Rate => StatusCode::TOO_MANY_REQUESTS,
        }
    }
}

pub async fn guard(
    State(access): State<Arc<Access>>,
    Extension(peer): Extension<Arc<Peer>>,
    request: Request,
    next: Next,
) -> Response {
    let policy = access.policy.read().clone();
    let (head, body) = request.into_parts();
    let verdict = match HEALTH_CHECKS.contains(&head.uri.path()) {
        true => Ok(()),
        false => access.judge(&policy, &peer, &head).await,
    };
    let for_browsers = access.sites.browser_headers(&head.headers);
    let mut response = match verdict {
        Ok(()) => next.run(Request::from_parts(head, body)).await,
        Err(refusal) => access.turn_away(&policy, refusal, &head),
    };
    forbid_scripts(response.headers_mut());
    for (name, value) in for_browsers.iter().chain(&policy.headers) {
        response.headers_mut().append(name, value.clone());
    }
    // A scraper keeps one connection for ever, and with it a CA that is no longer trusted.
    let both = policy.tls.as_ref().zip(peer.handshake.as_ref());
    let is_outdated =
        both.is_some_and(|(tls, handshake)| !Arc::ptr_eq(&tls.config, &handshake.config));
    // A guesser could send many guesses at once, and leave while they are checked.
    if is_outdated || verdict == Err(Refusal::Credentials) {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

impl Access {
    async fn judge(&self, policy: &Policy, peer: &Peer, request: &Parts) -> Result<(), Refusal> {
        if let Some(tls) = &policy.tls
            && !tls.admits(peer.handshake.as_ref().ok_or(Refusal::NoTls)?.client_names.as_deref())
        {
            return Err(Refusal::Certificate);
        }
        if !policy.authenticates() {
            if !self.sites.admits_host(&request.uri, &request.headers) {
                return Err(Refusal::Host);
            }
            if !self.sites.admits_origin(&request.headers) {
                return Err(Refusal::Origin);
            }
        }
        let authorization = request.headers.get(header::AUTHORIZATION);
        let authorization = authorization.and_then(|value| value.to_str().ok());
        if !policy.credentials.admit(authorization, peer.address, &self.passwords).await {
            return Err(Refusal::Credentials);
        }
        // Last, so that a stranger cannot use up a scraper's allowance.
        policy.rate.as_ref().is_none_or(|rate| rate.take()).then_some(()).ok_or(Refusal::Rate)
    }

    fn turn_away(&self, policy: &Policy, refusal: Refusal, request: &Parts) -> Response {
        let is_first = self.refused[refusal as usize].fetch_add(1, Ordering::Relaxed) == 0;
        let mut response = refuse(refusal.status(), &refusal.to_string());
        match refusal {
            Refusal::Credentials => {
                for challenge in policy.credentials.challenges() {
                    let value = HeaderValue::from_static(challenge);
                    response.headers_mut().append(header::WWW_AUTHENTICATE, value);
                }
            }
            // Prometheus and browsers show only the status.
            Refusal::Host | Refusal::Origin if is_first => {
                let name = if refusal == Refusal::Host { header::HOST } else { header::ORIGIN };
                let value = request.headers.get(&name).and_then(|value| value.to_str().ok());
                let detail = value.map(|value| format!(" with {name} `{}`", excerpt(value)));
                let detail = detail.unwrap_or_default();
                tracing::warn!("a request{detail} was refused: {refusal}; more are only counted");
            }
            _ => {}
        }
        response
    }
}
