//! One destination: a `[push.to.NAME]` table.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gaugelet_manifest::units::{self, some_duration};
use gaugelet_outputs::client::{Credentials, Proxy, ProxyLogin, Uri, parse_url};
use gaugelet_outputs::lines::DATA_STREAM;
use gaugelet_outputs::push::{
    BatchLimits, Endpoint, LineSelection, MetricProtocol, Otlp, Protocol, RemoteWrite, Target,
    TargetKind, Webhook,
};
use serde::{Deserialize, Deserializer};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_BATCH: usize = 2000;
/// The largest body that nginx accepts by default.
const DEFAULT_BATCH_BYTES: usize = 1 << 20;
const MIN_BATCH_BYTES: usize = 4 << 10;
const DEFAULT_QUEUE: usize = 32 << 20;
const DEFAULT_FILE_SIZE: usize = 256 << 20;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    pub remote_write: Option<String>,
    pub otlp: Option<String>,
    pub textfile: Option<PathBuf>,
    webhook: Option<String>,
    pub file: Option<PathBuf>,
    #[serde(deserialize_with = "some_size")]
    file_size: Option<usize>,
    plugins: Option<Vec<String>>,
    streams: Option<Vec<String>>,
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

impl Entry {
    pub fn takes_lines(&self) -> bool {
        self.webhook.is_some() || self.file.is_some()
    }

    pub fn paths(&mut self) -> [&mut Option<PathBuf>; 8] {
        [
            &mut self.textfile,
            &mut self.file,
            &mut self.bearer_token_file,
            &mut self.password_file,
            &mut self.ca_file,
            &mut self.cert_file,
            &mut self.key_file,
            &mut self.proxy_password_file,
        ]
    }

    pub fn target(&self) -> Result<Target> {
        let kind = match (&self.remote_write, &self.otlp, &self.textfile, &self.webhook, &self.file)
        {
            (Some(url), None, None, None, None) => self.metrics(&RemoteWrite, url)?,
            (None, Some(url), None, None, None) => self.metrics(&Otlp, url)?,
            (None, None, Some(file), None, None) => {
                let alone = Entry { textfile: Some(file.clone()), ..Entry::default() };
                ensure!(*self == alone, "`textfile` takes no other key");
                TargetKind::Textfile(file.clone())
            }
            (None, None, None, Some(url), None) => {
                TargetKind::Webhook(self.lines()?, self.endpoint(&Webhook, url)?)
            }
            (None, None, None, None, Some(file)) => self.line_file(file.clone())?,
            _ => bail!(
                "it needs exactly one of `remote_write`, `otlp`, `textfile`, `webhook` and `file`"
            ),
        };
        ensure!(self.file_size.is_none() || self.file.is_some(), "`file_size` needs `file`");
        let bytes = self.batch_bytes.unwrap_or(DEFAULT_BATCH_BYTES);
        ensure!(bytes >= MIN_BATCH_BYTES, "`batch_bytes` must be at least 4KiB");
        let limits = BatchLimits { items: self.batch.map_or(DEFAULT_BATCH, Into::into), bytes };
        Ok(Target { kind, limits, queue_bytes: self.queue.unwrap_or(DEFAULT_QUEUE) })
    }

    fn metrics(&self, protocol: &'static dyn MetricProtocol, url: &str) -> Result<TargetKind> {
        ensure!(
            self.plugins.is_none() && self.streams.is_none(),
            "`plugins` and `streams` choose lines, so they need `webhook` or `file`"
        );
        Ok(TargetKind::Metrics(protocol, self.endpoint(protocol, url)?))
    }

    fn line_file(&self, file: PathBuf) -> Result<TargetKind> {
        let Entry { plugins, streams, file_size, queue, .. } = self.clone();
        let usable = Entry { plugins, streams, file_size, queue, ..Entry::default() };
        ensure!(
            Entry { file: None, ..self.clone() } == usable,
            "`file` takes only `plugins`, `streams`, `file_size` and `queue`"
        );
        let max_bytes = Some(file_size.unwrap_or(DEFAULT_FILE_SIZE) as u64).filter(|max| *max > 0);
        Ok(TargetKind::LineFile(self.lines()?, file, max_bytes))
    }

    fn lines(&self) -> Result<LineSelection> {
        let plugins = self.plugins.clone().unwrap_or_default();
        let streams = self.streams.clone().unwrap_or_else(|| vec![DATA_STREAM.to_owned()]);
        ensure!(!plugins.is_empty(), "say whose lines it gets, as in `plugins = [\"report\"]`");
        ensure!(!streams.is_empty(), "`streams` is empty, so it would get no line");
        Ok(LineSelection { plugins, streams })
    }

    fn endpoint(&self, protocol: &'static dyn Protocol, url: &str) -> Result<Box<Endpoint>> {
        let url = Endpoint::parse_url(url, protocol)?;
        Ok(Box::new(Endpoint {
            protocol,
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
        }))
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
