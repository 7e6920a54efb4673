//! The check that runs before every route, and the headers that every answer gets.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use gaugelet_util::text::excerpt;

use super::control::Access;
use super::peer::Peer;
use super::policy::Policy;
use super::refusal::Refusal;
use crate::http::refuse::refuse;

/// These routes are open to everyone, so that a probe needs no credentials.
const HEALTH_CHECKS: [&str; 2] = ["/healthz", "/readyz"];

pub async fn guard(
    State(access): State<Arc<Access>>,
    Extension(peer): Extension<Arc<Peer>>,
    request: Request,
    next: Next,
) -> Response {
    let policy = access.policy();
    let (head, body) = request.into_parts();
    let verdict = check(&access, &policy, &peer, &head).await;
    let browser_headers = access.sites.browser_headers(&head.headers);
    let mut response = match verdict {
        Ok(()) => next.run(Request::from_parts(head, body)).await,
        Err(refusal) => refuse_and_count(&access, &policy, refusal, &head),
    };
    let headers = response.headers_mut();
    forbid_scripts(headers);
    for (name, value) in browser_headers.iter().chain(&policy.headers) {
        headers.append(name, value.clone());
    }
    // A guesser could send many guesses on one connection, and leave while they are checked.
    if verdict == Err(Refusal::Credentials) || has_outdated_tls(&policy, &peer) {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn check(
    access: &Access,
    policy: &Policy,
    peer: &Peer,
    request: &Parts,
) -> Result<(), Refusal> {
    if HEALTH_CHECKS.contains(&request.uri.path()) {
        return Ok(());
    }
    if let Some(tls) = &policy.tls {
        let handshake = peer.handshake.as_ref().ok_or(Refusal::NoTls)?;
        if !tls.admits(handshake.client_names.as_deref()) {
            return Err(Refusal::Certificate);
        }
    }
    if !policy.authenticates() {
        if !access.sites.admits_host(&request.uri, &request.headers) {
            return Err(Refusal::Host);
        }
        if !access.sites.admits_origin(&request.headers) {
            return Err(Refusal::Origin);
        }
    }
    let authorization = request.headers.get(header::AUTHORIZATION);
    let authorization = authorization.and_then(|value| value.to_str().ok());
    if !policy.logins.admit(authorization, peer.address, &access.passwords).await {
        return Err(Refusal::Credentials);
    }
    // The rate limit comes last, so that a stranger cannot use up a scraper's allowance.
    match &policy.rate {
        Some(rate) if !rate.take() => Err(Refusal::Rate),
        _ => Ok(()),
    }
}

fn refuse_and_count(
    access: &Access,
    policy: &Policy,
    refusal: Refusal,
    request: &Parts,
) -> Response {
    let is_first = access.count_refusal(refusal) == 1;
    let mut response = refuse(refusal.status(), &refusal.to_string());
    match refusal {
        Refusal::Credentials => {
            for challenge in policy.logins.challenges() {
                let value = HeaderValue::from_static(challenge);
                response.headers_mut().append(header::WWW_AUTHENTICATE, value);
            }
        }
        // Prometheus and browsers show only the status, so the log gives the reason once.
        Refusal::Host | Refusal::Origin if is_first => {
            let name = if refusal == Refusal::Host { header::HOST } else { header::ORIGIN };
            let detail = match request.headers.get(&name).map(HeaderValue::to_str) {
                Some(Ok(value)) => format!(" with {name} `{}`", excerpt(value)),
                _ => String::new(),
            };
            tracing::warn!("a request{detail} was refused: {refusal}; more are only counted");
        }
        _ => {}
    }
    response
}

/// A scraper keeps one connection for ever, and with it a CA that may no longer be trusted.
fn has_outdated_tls(policy: &Policy, peer: &Peer) -> bool {
    match (&policy.tls, &peer.handshake) {
        (Some(tls), Some(handshake)) => !Arc::ptr_eq(&tls.config, &handshake.config),
        _ => false,
    }
}

/// Keeps a browser from running a script that a plugin or a container's name put into an answer.
/// The page sets a policy of its own.
fn forbid_scripts(headers: &mut HeaderMap) {
    let policy = HeaderValue::from_static("sandbox; default-src 'none'; style-src 'unsafe-inline'");
    headers.entry(header::CONTENT_SECURITY_POLICY).or_insert(policy);
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
}
