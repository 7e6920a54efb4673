//! Where metrics are pushed to: the `[push]` table and its flags.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use gaugelet_manifest::names::check_label_names;
use gaugelet_manifest::units::{self, some_duration};
use gaugelet_outputs::client::{Credentials, Proxy, ProxyLogin, Uri, parse_url};
use gaugelet_outputs::push::{
    BatchLimits, Endpoint, Otlp, Protocol, RemoteWrite, Settings, Target,
};
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(15);
const DEFAULT_FLUSH_DEADLINE: Duration = Duration::from_secs(5);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_BATCH: usize = 2000;
/// The largest body that nginx accepts by default.
const DEFAULT_BATCH_BYTES: usize = 1 << 20;
const MIN_BATCH_BYTES: usize = 4 << 10;
const DEFAULT_QUEUE: usize = 32 << 20;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Push")]
pub struct PushFlags {
    /// Push by Prometheus remote write, as to http://HOST:9090/api/v1/write
    #[arg(long, value_name = "URL")]
    remote_write: Option<String>,
    /// Push by OTLP over HTTP, as to http://HOST:4318/v1/metrics
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
    /// Keep the metrics in this file, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE.prom")]
    textfile: Option<PathBuf>,
    /// Add a label to all that is pushed; repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    push_label: Vec<String>,
    /// How often to push [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = units::parse_nonzero_duration)]
    push_interval: Option<Duration>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PushSection {
    #[serde(deserialize_with = "some_duration")]
    interval: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    flush_deadline: Option<Duration>,
    labels: BTreeMap<String, String>,
    to: IndexMap<String, Entry>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    remote_write: Option<String>,
    otlp: Option<String>,
    textfile: Option<PathBuf>,
    batch: Option<NonZeroUsize>,
    #[serde(deserialize_with = "some_size")]
    batch_bytes: Option<usize>,
    #[serde(deserialize_with = "some_size")]
    queue: Option<usize>,
    #[serde(deserialize_with = "some_duration")]
    timeout: Option<Duration>,
    bearer_token_file: Option<PathBuf>,
    username: Option<String>,
    password_file: Option<PathBuf>,
    headers: BTreeMap<String, String>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    proxy: Option<String>,
    proxy_from_environment: bool,
    proxy_username: Option<String>,
    proxy_password_file: Option<PathBuf>,
}

impl PushSection {
    /// The section for `run`, which must not overwrite the textfile of a daemon that shares its config.
    pub fn without_textfiles(&self) -> PushSection {
        let mut rest = self.clone();
        rest.to.retain(|_, entry| entry.textfile.is_none());
        rest
    }

    pub fn paths(&mut self) -> impl Iterator<Item = &mut Option<PathBuf>> {
        self.to.values_mut().flat_map(|entry| {
            [
                &mut entry.textfile,
                &mut entry.bearer_token_file,
                &mut entry.password_file,
                &mut entry.ca_file,
                &mut entry.cert_file,
                &mut entry.key_file,
                &mut entry.proxy_password_file,
            ]
        })
    }
}

impl PushFlags {
    /// Returns `None` if there is no destination.
    pub fn resolve(self, section: &PushSection) -> Result<Option<Settings>> {
        let PushSection { interval, flush_deadline, mut labels, mut to } = section.clone();
        // Each flag sets the address of the entry that has the flag's name.
        if self.remote_write.is_some() {
            to.entry("remote_write".to_owned()).or_default().remote_write = self.remote_write;
        }
        if self.otlp.is_some() {
            to.entry("otlp".to_owned()).or_default().otlp = self.otlp;
        }
        if self.textfile.is_some() {
            to.entry("textfile".to_owned()).or_default().textfile = self.textfile;
        }
        if to.is_empty() {
            ensure!(
                self.push_label.is_empty() && self.push_interval.is_none(),
                "--push-label and --push-interval need --remote-write, --otlp or --textfile"
            );
            return Ok(None);
        }
        for pair in &self.push_label {
            let (name, value) = pair
                .split_once('=')
                .with_context(|| format!("--push-label {pair}: expected NAME=VALUE"))?;
            labels.insert(name.to_owned(), value.to_owned());
        }
        check_label_names(labels.keys().map(String::as_str))
            .map_err(|error| anyhow!("push labels: {error}"))?;
        ensure!(!labels.contains_key("le"), "push labels: `le` is for histograms' buckets");
        let mut targets = Vec::new();
        for (name, entry) in to {
            let target = entry.target().with_context(|| format!("push to {name}"))?;
            targets.push((name, target));
        }
        Ok(Some(Settings {
            interval: self.push_interval.or(interval).unwrap_or(DEFAULT_INTERVAL),
            flush_deadline: flush_deadline.unwrap_or(DEFAULT_FLUSH_DEADLINE),
            labels,
            targets,
        }))
    }
}

impl Entry {
    fn target(self) -> Result<Target> {
        match (&self.remote_write, &self.otlp, &self.textfile) {
            (Some(url), None, None) => self.endpoint(&RemoteWrite, url),
            (None, Some(url), None) => self.endpoint(&Otlp, url),
            (None, None, Some(file)) => {
                let alone = Entry { textfile: Some(file.clone()), ..Entry::default() };
                ensure!(self == alone, "`textfile` takes no other key");
                Ok(Target::Textfile(file.clone()))
            }
            _ => bail!("it needs exactly one of `remote_write`, `otlp` and `textfile`"),
        }
    }

    fn endpoint(&self, protocol: &'static dyn Protocol, url: &str) -> Result<Target> {
        let bytes = self.batch_bytes.unwrap_or(DEFAULT_BATCH_BYTES);
        ensure!(bytes >= MIN_BATCH_BYTES, "`batch_bytes` must be at least 4KiB");
        let url = Endpoint::parse_url(url, protocol)?;
        Ok(Target::Endpoint(Box::new(Endpoint {
            protocol,
            limits: BatchLimits { series: self.batch.map_or(DEFAULT_BATCH, Into::into), bytes },
            queue_bytes: self.queue.unwrap_or(DEFAULT_QUEUE),
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
            credentials: Credentials {
                bearer_token_file: self.bearer_token_file.clone(),
                username: self.username.clone(),
                password_file: self.password_file.clone(),
                headers: self.headers.clone(),
                ca_file: self.ca_file.clone(),
                cert_file: self.cert_file.clone(),
                key_file: self.key_file.clone(),
                proxy: self.proxy_for(&url)?,
            },
            url,
        })))
    }

    fn proxy_for(&self, receiver: &Uri) -> Result<Option<Proxy>> {
        let login = match (self.proxy_username.clone(), self.proxy_password_file.clone()) {
            (Some(username), Some(password_file)) => {
                Some(ProxyLogin::File { username, password_file })
            }
            (None, None) => None,
            _ => bail!("`proxy_username` and `proxy_password_file` need each other"),
        };
        let Some(text) = &self.proxy else {
            ensure!(login.is_none(), "`proxy_username` needs `proxy`");
            return if self.proxy_from_environment {
                Proxy::from_environment(receiver)
            } else {
                Ok(None)
            };
        };
        ensure!(
            !self.proxy_from_environment,
            "`proxy` and `proxy_from_environment` cannot both be given"
        );
        ensure!(
            !text.contains('@'),
            "`proxy` cannot hold a password; give `proxy_username` and `proxy_password_file`"
        );
        let is_bare = |url: &Uri| {
            url.scheme_str() == Some("http") && url.path() == "/" && url.query().is_none()
        };
        let url = parse_url(text).ok().filter(is_bare);
        Ok(Some(Proxy { url: url.context("`proxy`: expected http://HOST:PORT")?, login }))
    }
}

fn some_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    units::size(deserializer).map(Some)
}
