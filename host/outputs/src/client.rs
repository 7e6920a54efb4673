//! An HTTP client with credentials, for pushing and for `top`. Nothing that it says holds a secret.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri, header};
use ureq::tls::{Certificate, ClientCert, PrivateKey, TlsConfig};

use crate::{pem, secrets};

const USER_AGENT: &str = concat!("gaugelet/", env!("CARGO_PKG_VERSION"));
/// Shorter text is no secret, and hiding it would garble messages.
const MIN_SECRET_BYTES: usize = 4;
const PUBLIC_WORDS: [&str; 8] =
    ["Basic", "Bearer", "metrics", "opentelemetry", "otlp", "push", "usage", "write"];
/// What rustls says of the usual mistakes, and what they are.
const TLS_HINTS: [(&str, &str); 3] = [
    (
        "CaUsedAsEndEntity",
        "its certificate is marked as a CA; a self-signed one needs `basicConstraints=CA:FALSE`",
    ),
    ("UnsupportedCertVersion", "its certificate is X.509 version 1, and needs a `subjectAltName`"),
    ("InvalidContentType", "it does not speak TLS"),
];

#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    pub bearer_token_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    pub headers: BTreeMap<String, String>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub proxy: Option<Proxy>,
}

/// An HTTP proxy, which is asked for a tunnel with `CONNECT`.
#[derive(Clone, PartialEq)]
pub struct Proxy {
    pub url: Uri,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
}

impl Proxy {
    fn load(&self) -> Result<ureq::Proxy> {
        let mut proxy = ureq::Proxy::builder(ureq::ProxyProtocol::Http)
            .host(self.url.host().unwrap_or_default())
            .port(self.url.port_u16().unwrap_or(80));
        if let (Some(user), Some(file)) = (&self.username, &self.password_file) {
            let text = secrets::read("proxy password file", file)?;
            proxy = proxy.username(user).password(text.trim_end_matches(['\r', '\n']));
        }
        proxy.build().context("the proxy")
    }
}

pub struct Client {
    credentials: Credentials,
    timeout: Duration,
    /// Made anew after a failure, which may have been a certificate that has since been renewed.
    agent: Option<ureq::Agent>,
    is_secure: bool,
    /// Those of the last request.
    secrets: Vec<String>,
}

pub fn parse_url(text: &str) -> Result<Uri> {
    let url: Uri = text.trim().parse().unwrap_or_default();
    let Some(authority) = url.authority().filter(|authority| {
        matches!(url.scheme_str(), Some("http" | "https")) && !authority.host().is_empty()
    }) else {
        bail!("expected a URL that begins with http:// or https://")
    };
    ensure!(
        !authority.as_str().contains('@'),
        "a URL cannot hold a password; give a user name and a password file"
    );
    ensure!(
        authority.port().is_some() || authority.as_str() == authority.host(),
        "the URL's port is not a number up to 65535"
    );
    Ok(url)
}

/// Without the path and the query, which some services put a key in.
pub fn origin(url: &Uri) -> String {
    let authority = url.authority().map_or("", |authority| authority.as_str());
    format!("{}://{authority}", url.scheme_str().unwrap_or_default())
}

impl Client {
    /// Reads each file once, so that a wrong one is found at start.
    pub fn new(url: &Uri, credentials: Credentials, timeout: Duration) -> Result<Client> {
        let is_secure = url.scheme_str() == Some("https");
        let Credentials { ca_file, cert_file, key_file, .. } = &credentials;
        ensure!(
            is_secure || [ca_file, cert_file, key_file].iter().all(|file| file.is_none()),
            "a CA or a client certificate needs an https:// URL"
        );
        let mut client =
            Client { credentials, timeout, agent: None, is_secure, secrets: Vec::new() };
        client.headers()?;
        client.agent = Some(client.new_agent()?);
        Ok(client)
    }

    /// A GET, or with a body a POST. Takes at most `most` bytes of the answer.
    pub fn call(
        &mut self,
        url: &Uri,
        headers: &[(&'static str, &'static str)],
        body: Option<&[u8]>,
        most: u64,
    ) -> Result<Response<Vec<u8>>> {
        let agent = self.agent.take().map_or_else(|| self.new_agent(), Ok)?;
        let mut request = Request::new(());
        (*request.uri_mut(), *request.headers_mut()) = (url.clone(), self.headers()?);
        for (name, value) in headers {
            request.headers_mut().insert(*name, HeaderValue::from_static(value));
        }
        self.secrets
            .extend(url.path_and_query().into_iter().flat_map(|rest| secret_words(rest.as_str())));
        let answer = match body {
            Some(body) => {
                *request.method_mut() = Method::POST;
                agent.run(request.map(|()| body))
            }
            None => agent.run(request),
        };
        let explain = |error: ureq::Error| match error {
            ureq::Error::Timeout(_) => anyhow!("no answer within {:?}", self.timeout),
            other => {
                let text = other.to_string();
                let hint = TLS_HINTS.iter().find(|(sign, _)| text.contains(sign));
                let said = || self.without_secrets(text.trim_start_matches("io: "));
                anyhow!(hint.map_or_else(said, |(_, hint)| (*hint).to_owned()))
            }
        };
        let (parts, body) = answer.map_err(explain)?.into_parts();
        let mut bytes = Vec::new();
        // The status stands even if the body is cut short.
        drop(std::io::copy(&mut std::io::Read::take(body.into_reader(), most), &mut bytes));
        self.agent = Some(agent);
        Ok(Response::from_parts(parts, bytes))
    }

    /// For quoting an answer, which may echo the request.
    pub fn without_secrets(&self, text: &str) -> String {
        let mut secrets: Vec<_> =
            self.secrets.iter().filter(|secret| secret.len() >= MIN_SECRET_BYTES).collect();
        // One may be part of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, "..."))
    }

    /// Files are read for each request, since tokens are rotated.
    fn headers(&mut self) -> Result<HeaderMap> {
        let Credentials { bearer_token_file, username, password_file, headers: given, .. } =
            &self.credentials;
        self.secrets.clear();
        let authorization = match (bearer_token_file, username, password_file) {
            (None, None, None) => None,
            (Some(file), None, None) => {
                let token = secrets::bearer_tokens(file)?.into_iter().next();
                let empty = || format!("bearer token file {}: it holds no token", file.display());
                Some(format!("Bearer {}", token.with_context(empty)?))
            }
            (None, Some(user), Some(file)) => {
                let text = secrets::read("password file", file)?;
                let password = text.trim_end_matches(['\r', '\n']);
                self.secrets.push(password.to_owned());
                Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
            }
            (Some(_), ..) => bail!("a bearer token cannot stand beside a user name or a password"),
            (None, ..) => bail!("a user name and a password file need each other"),
        };
        let mut headers = HeaderMap::new();
        let own = authorization.iter().map(|value| (header::AUTHORIZATION.as_str(), value));
        for (name, value) in given.iter().map(|(name, value)| (name.as_str(), value)).chain(own) {
            let name = HeaderName::try_from(name).context("a header's name")?;
            let parsed = HeaderValue::try_from(value).context(format!("the header `{name}`"))?;
            ensure!(headers.insert(&name, parsed).is_none(), "the header `{name}` is given twice");
            self.secrets.extend(secret_words(value));
        }
        Ok(headers)
    }

    fn new_agent(&self) -> Result<ureq::Agent> {
        let mut config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            // A redirect or a proxy from the environment would take the credentials elsewhere.
            .max_redirects(0)
            .proxy(self.credentials.proxy.as_ref().map(Proxy::load).transpose()?)
            .user_agent(USER_AGENT)
            .timeout_global(Some(self.timeout));
        if self.is_secure {
            config = config.tls_config(self.tls()?);
        }
        Ok(config.build().new_agent())
    }

    fn tls(&self) -> Result<TlsConfig> {
        let Credentials { ca_file, cert_file, key_file, .. } = &self.credentials;
        let roots = match ca_file {
            Some(file) => pem::certificates(&secrets::read("CA file", file)?)
                .with_context(|| format!("CA file {}", file.display()))?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        ensure!(!roots.is_empty(), "this machine trusts no CA; name a CA file");
        let identity = match (cert_file, key_file) {
            (Some(chain), Some(key)) => Some(identity(chain, key)?),
            (None, None) => None,
            _ => bail!("a client certificate and its key need each other"),
        };
        Ok(TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(
                rustls::crypto::aws_lc_rs::default_provider(),
            ))
            .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into())
            .client_cert(identity)
            .build())
    }
}

/// A receiver may echo any part of a URL or a header.
fn secret_words(text: &str) -> impl Iterator<Item = String> {
    let words = text.split([' ', '/', '?', '&', '=', ',', ';', ':', '"']);
    words.filter(|word| !PUBLIC_WORDS.contains(word)).map(str::to_owned)
}

fn identity(chain: &Path, key: &Path) -> Result<ClientCert> {
    let (chain, key) = (secrets::read("certificate file", chain)?, secrets::read("key file", key)?);
    // Checked here, because ureq panics at a pair that does not match.
    let checked = pem::identity(&chain, &key)?.cert;
    let chain: Vec<_> = checked.iter().map(|one| Certificate::from_der(one).to_owned()).collect();
    Ok(ClientCert::new_with_certs(&chain, PrivateKey::from_pem(key.as_bytes())?))
}
