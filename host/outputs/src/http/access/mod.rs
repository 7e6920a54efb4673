//! TLS and authentication, from files that are followed while the daemon runs.

mod credentials;
mod guard;
mod passwords;
mod policy;
mod sites;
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
use parking_lot::RwLock;
use rustls::ServerConfig;

use self::guard::Refusal;
pub use self::guard::{Handshake, Peer, guard};
use self::passwords::Passwords;
use self::policy::Policy;
pub use self::sites::{AllowedSites, Sites};
pub use self::tls::names_of;
use self::web_config::WebConfig;
use crate::secrets;
use gaugelet_collector::own_family;
use gaugelet_model::metrics::{Kind, Samples};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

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

pub struct Access {
    policy: RwLock<Arc<Policy>>,
    sites: Sites,
    passwords: Passwords,
    has_files: bool,
    has_web_config: bool,
    is_outdated: AtomicBool,
    refused: [AtomicU64; Refusal::ALL.len()],
    failed_handshakes: AtomicU64,
}

impl Access {
    pub fn start(files: AccessFiles, sites: Sites) -> Result<Arc<Access>> {
        let contents = files.read()?;
        ensure!(
            files.web_config.is_none() || !contents.0.is_empty(),
            "{}: it sets nothing, so it would protect nothing; give it `tls_server_config` or `basic_auth_users`, or name no web config",
            files.context()
        );
        let access = Arc::new(Access {
            policy: RwLock::new(files.policy(&contents)?.into()),
            sites,
            passwords: Passwords::default(),
            has_files: files != AccessFiles::default(),
            has_web_config: files.web_config.is_some(),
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
        let is_exposed = !address.ip().to_canonical().is_loopback();
        if is_exposed && !policy.authenticates() {
            tracing::warn!(
                "{address} is beyond loopback and has no authentication, so whoever reaches it can read every metric; see --web-config and --bearer-token-file"
            );
        } else if is_exposed && policy.tls.is_none() {
            tracing::warn!("{address} has no TLS, so credentials cross the network as plain text");
        } else if self.has_web_config && policy.tls.is_none() {
            let also = if policy.authenticates() { "" } else { " and no authentication" };
            tracing::warn!("the web config has no `tls_server_config`, so there is no TLS{also}");
        }
    }

    fn follow(&self, files: &AccessFiles, first: Contents) {
        let (mut seen, mut tried) = (Ok(first.clone()), Ok(first));
        loop {
            thread::sleep(POLL_INTERVAL);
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
        let counts = Refusal::ALL
            .into_iter()
            .map(|refusal| (refusal.label(), &self.refused[refusal as usize]))
            .chain([("handshake", &self.failed_handshakes)])
            .map(|(reason, count)| (vec![("reason", reason)], count.load(Ordering::Relaxed) as f64))
            // Most reasons cannot occur without the files.
            .filter(|(_, count)| self.has_files || *count > 0.0);
        let is_outdated = self.has_files.then(|| self.is_outdated.load(Ordering::Relaxed));
        vec![
            own_family("http_refused_total", Kind::Counter, "Requests turned away.", counts),
            own_family(
                "web_config_reload_failed",
                Kind::Gauge,
                "Whether the TLS and authentication files differ from those in force.",
                is_outdated.map(|is_outdated| (vec![], is_outdated.into())),
            ),
        ]
    }
}
