//! The access policy in force, its reloading, and the counts of refusals.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Result, bail, ensure};
use gaugelet_model::metrics::{Kind, Samples};
use gaugelet_model::report::own_family;
use parking_lot::RwLock;
use rustls::ServerConfig;

use super::files::{AccessFiles, Contents};
use super::passwords::Passwords;
use super::policy::Policy;
use super::refusal::Refusal;
use super::sites::Sites;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Access {
    files: AccessFiles,
    policy: RwLock<Arc<Policy>>,
    pub(super) sites: Sites,
    pub(super) passwords: Passwords,
    reload_failed: AtomicBool,
    refused: [AtomicU64; Refusal::ALL.len()],
    failed_handshakes: AtomicU64,
}

/// What one poll of the files found.
#[derive(Clone, PartialEq)]
enum Polled {
    Read(Box<Contents>),
    Unreadable { cause: String },
}

impl Access {
    pub fn start(files: AccessFiles, sites: Sites) -> Result<Arc<Access>> {
        let contents = files.read()?;
        ensure!(
            files.web_config.is_none() || !contents.web_config.is_empty(),
            "{}: it sets nothing, so it would protect nothing; give it `tls_server_config` or `basic_auth_users`, or name no web config",
            files.error_context()
        );
        let access = Arc::new(Access {
            policy: RwLock::new(files.policy(&contents)?.into()),
            files,
            sites,
            passwords: Passwords::default(),
            reload_failed: false.into(),
            refused: Default::default(),
            failed_handshakes: 0.into(),
        });
        if access.has_files() {
            let access = access.clone();
            let poll = move || access.poll_files(contents);
            thread::Builder::new().name("web-config".to_owned()).spawn(poll)?;
        }
        Ok(access)
    }

    pub(super) fn policy(&self) -> Arc<Policy> {
        self.policy.read().clone()
    }

    fn has_files(&self) -> bool {
        self.files != AccessFiles::default()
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
        } else if self.files.web_config.is_some() && policy.tls.is_none() {
            let also = if policy.authenticates() { "" } else { " and no authentication" };
            tracing::warn!("the web config has no `tls_server_config`, so there is no TLS{also}");
        }
    }

    fn poll_files(&self, first: Contents) {
        let mut previous = Polled::Read(first.into());
        let mut last_tried = previous.clone();
        loop {
            thread::sleep(POLL_INTERVAL);
            let current = match self.files.read() {
                Ok(contents) => Polled::Read(contents.into()),
                Err(error) => Polled::Unreadable { cause: format!("{error:#}") },
            };
            // A change must last for two polls, because a certificate and its key are seldom replaced in one step.
            if current == previous && current != last_tried {
                let reloaded = self.reload(&current);
                self.reload_failed.store(reloaded.is_err(), Ordering::Relaxed);
                match reloaded {
                    Ok(()) => tracing::info!("TLS and authentication are reloaded"),
                    Err(error) => tracing::warn!("{error:#}; what was loaded before goes on"),
                }
                last_tried = current.clone();
            }
            previous = current;
        }
    }

    /// Refuses a change that turns TLS or authentication off, so that an emptied file opens nothing.
    fn reload(&self, polled: &Polled) -> Result<()> {
        let next = match polled {
            Polled::Read(contents) => self.files.policy(contents)?,
            Polled::Unreadable { cause } => bail!("{cause}"),
        };
        let mut policy = self.policy.write();
        ensure!(policy.tls.is_some() == next.tls.is_some(), "TLS goes on or off only at a restart");
        ensure!(
            next.authenticates() || !policy.authenticates(),
            "authentication goes off only at a restart"
        );
        *policy = next.into();
        Ok(())
    }

    pub fn count_failed_handshake(&self, client: SocketAddr, error: &io::Error) {
        match self.failed_handshakes.fetch_add(1, Ordering::Relaxed) {
            0 => tracing::warn!(
                "a TLS handshake with {client} failed: {error}; more are logged at debug"
            ),
            _ => tracing::debug!("a TLS handshake with {client} failed: {error}"),
        }
    }

    /// Returns the new count.
    pub(super) fn count_refusal(&self, refusal: Refusal) -> u64 {
        self.refused[refusal as usize].fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn own_metrics(&self) -> Vec<Samples> {
        let refused = Refusal::ALL
            .into_iter()
            .map(|refusal| (refusal.label(), &self.refused[refusal as usize]))
            .chain([("handshake", &self.failed_handshakes)])
            .map(|(reason, count)| (vec![("reason", reason)], count.load(Ordering::Relaxed) as f64))
            // Most reasons cannot occur without the files.
            .filter(|(_, count)| self.has_files() || *count > 0.0);
        let mut reload_failed = None;
        if self.has_files() {
            reload_failed = Some((vec![], self.reload_failed.load(Ordering::Relaxed).into()));
        }
        vec![
            own_family("http_refused_total", Kind::Counter, "Requests turned away.", refused),
            own_family(
                "web_config_reload_failed",
                Kind::Gauge,
                "Whether the TLS and authentication files differ from those in force.",
                reload_failed,
            ),
        ]
    }
}
