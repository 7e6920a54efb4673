//! TLS and authentication, from files that are followed while the daemon runs.

mod credentials;
mod policy;
mod tls;
mod web_config;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use parking_lot::RwLock;
use rustls::ServerConfig;

use self::policy::Policy;
pub use self::tls::names_of;
use self::web_config::WebConfig;
use super::transport::{Handshake, Peer};
use super::{HEALTH_CHECKS, forbid_scripts, refuse};
use crate::collector::own_family;
use crate::metrics::{Kind, Samples};
use crate::secrets;

const LOOK_GAP: Duration = Duration::from_secs(1);

#[derive(Clone, Default, PartialEq)]
pub struct AccessFiles {
    pub web_config: Option<PathBuf>,
    pub bearer_tokens: Option<PathBuf>,
}

type Contents = (WebConfig, Option<Vec<String>>);

impl AccessFiles {
    fn read(&self) -> Result<Contents> {
        let config = self.web_config.as_deref().map(WebConfig::read).transpose();
        let tokens = self.bearer_tokens.as_deref().map(secrets::bearer_tokens).transpose();
        Ok((config.context(self.context())?.unwrap_or_default(), tokens?))
    }

    fn policy(&self, (config, tokens): &Contents) -> Result<Policy> {
        Policy::new(config, tokens.as_deref()).context(self.context())
    }

    fn context(&self) -> String {
        format!("web config {}", self.web_config.clone().unwrap_or_default().display())
    }
}

#[derive(Clone, Copy)]
enum Refusal {
    NoTls,
    Certificate,
    Credentials,
    Rate,
}

const REFUSALS: [(&str, StatusCode, &str); 4] = [
    ("no_tls", StatusCode::BAD_REQUEST, "this port speaks HTTPS"),
    ("certificate", StatusCode::FORBIDDEN, "an allowed client certificate is needed"),
    ("credentials", StatusCode::UNAUTHORIZED, "the credentials are missing or wrong"),
    ("rate", StatusCode::TOO_MANY_REQUESTS, "too many requests"),
];

pub struct Access {
    policy: RwLock<Arc<Policy>>,
    has_files: bool,
    is_outdated: AtomicBool,
    refused: [AtomicU64; REFUSALS.len()],
    failed_handshakes: AtomicU64,
}

impl Access {
    pub fn start(files: AccessFiles) -> Result<Arc<Access>> {
        let contents = files.read()?;
        let access = Arc::new(Access {
            policy: RwLock::new(files.policy(&contents)?.into()),
            has_files: files != AccessFiles::default(),
            is_outdated: false.into(),
            refused: Default::default(),
            failed_handshakes: 0.into(),
        });
        if access.has_files {
            let follower = access.clone();
            let follow = move || follower.follow(&files, contents);
            thread::Builder::new().name("web-config".to_owned()).spawn(follow)?;
        }
        Ok(access)
    }

    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.policy.read().tls.as_ref().map(|tls| tls.config.clone())
    }

    pub fn warn_if_exposed(&self, address: SocketAddr) {
        let policy = self.policy.read();
        if address.ip().to_canonical().is_loopback() {
            return;
        }
        if !policy.authenticates() {
            tracing::warn!(
                "{address} is beyond loopback and has no authentication, so whoever reaches it can read every metric; see --web-config and --bearer-token-file"
            );
        } else if policy.tls.is_none() {
            tracing::warn!("{address} has no TLS, so credentials cross the network as plain text");
        }
    }

    fn follow(&self, files: &AccessFiles, first: Contents) {
        let (mut seen, mut tried) = (Ok(first.clone()), Ok(first));
        loop {
            thread::sleep(LOOK_GAP);
            let now = files.read().map_err(|error| format!("{error:#}"));
            // A certificate and its key are seldom replaced in one step.
            if now == seen && now != tried {
                tried.clone_from(&now);
                let outcome = tried.clone().and_then(|contents| {
                    let replaced = files.policy(&contents).and_then(|next| self.replace(next));
                    replaced.map_err(|error| format!("{error:#}"))
                });
                self.is_outdated.store(outcome.is_err(), Ordering::Relaxed);
                match outcome {
                    Ok(()) => tracing::info!("TLS and authentication are reloaded"),
                    Err(cause) => tracing::warn!("{cause}; what was loaded before goes on"),
                }
            }
            seen = now;
        }
    }

    /// An emptied file must not open the daemon to everyone.
    fn replace(&self, next: Policy) -> Result<()> {
        let mut policy = self.policy.write();
        ensure!(policy.tls.is_some() == next.tls.is_some(), "TLS goes on or off only at a restart");
        ensure!(
            next.authenticates() || !policy.authenticates(),
            "authentication goes off only at a restart"
        );
        *policy = next.into();
        Ok(())
    }

    pub fn note_failed_handshake(&self, client: SocketAddr, error: &io::Error) {
        match self.failed_handshakes.fetch_add(1, Ordering::Relaxed) {
            0 => tracing::warn!(
                "a TLS handshake with {client} failed: {error}; more are logged at debug"
            ),
            _ => tracing::debug!("a TLS handshake with {client} failed: {error}"),
        }
    }

    pub fn own_metrics(&self) -> Vec<Samples> {
        if !self.has_files {
            return Vec::new();
        }
        let counts = REFUSALS.iter().map(|(reason, ..)| *reason).zip(&self.refused);
        let refused =
            counts.chain([("handshake", &self.failed_handshakes)]).map(|(reason, count)| {
                (vec![("reason", reason)], count.load(Ordering::Relaxed) as f64)
            });
        vec![
            own_family("http_refused_total", Kind::Counter, "Requests turned away.", refused),
            own_family(
                "web_config_reload_failed",
                Kind::Gauge,
                "Whether the TLS and authentication files differ from those in force.",
                [(vec![], self.is_outdated.load(Ordering::Relaxed).into())],
            ),
        ]
    }

    fn turn_away(&self, policy: &Policy, refusal: Refusal) -> Response {
        self.refused[refusal as usize].fetch_add(1, Ordering::Relaxed);
        let (_, status, message) = REFUSALS[refusal as usize];
        let mut response = refuse(status, message);
        let challenges = policy.credentials.challenges();
        for challenge in challenges.filter(|_| status == StatusCode::UNAUTHORIZED) {
            let value = HeaderValue::from_static(challenge);
            response.headers_mut().append(header::WWW_AUTHENTICATE, value);
        }
        response
    }
}

/// Stands before every route.
pub async fn guard(
    State(access): State<Arc<Access>>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let policy = access.policy.read().clone();
    let authorization = request.headers().get(header::AUTHORIZATION);
    let verdict = match HEALTH_CHECKS.contains(&request.uri().path()) {
        true => Ok(()),
        false => judge(&policy, peer.handshake(), authorization).await,
    };
    let mut response = match verdict {
        Ok(()) => next.run(request).await,
        Err(refusal) => access.turn_away(&policy, refusal),
    };
    forbid_scripts(response.headers_mut());
    for (name, value) in &policy.headers {
        response.headers_mut().append(name, value.clone());
    }
    // A scraper keeps one connection for ever, and with it a CA that is no longer trusted.
    let both = policy.tls.as_ref().zip(peer.handshake());
    if both.is_some_and(|(tls, handshake)| !Arc::ptr_eq(&tls.config, &handshake.config)) {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn judge(
    policy: &Policy,
    handshake: Option<&Handshake>,
    authorization: Option<&HeaderValue>,
) -> Result<(), Refusal> {
    if let Some(tls) = &policy.tls
        && !tls.admits(handshake.ok_or(Refusal::NoTls)?.client_names.as_deref())
    {
        return Err(Refusal::Certificate);
    }
    if !policy.credentials.admit(authorization.and_then(|value| value.to_str().ok())).await {
        return Err(Refusal::Credentials);
    }
    // Last, so that a stranger cannot use up a scraper's allowance.
    policy.rate.as_ref().is_none_or(|rate| rate.take()).then_some(()).ok_or(Refusal::Rate)
}
