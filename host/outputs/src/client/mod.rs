//! The HTTP client of push and `top`. No error or quoted reply holds a secret.

mod credentials;
mod proxy;
mod redaction;
mod tls;
mod url;

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::http::{HeaderMap, HeaderValue, Method, header};
use bytes::Bytes;
use gaugelet_util::text::excerpt;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

pub use axum::http::{StatusCode, Uri};

pub use self::credentials::Credentials;
pub use self::proxy::{Proxy, ProxyLogin};
pub use self::redaction::Secrets;
pub use self::url::{origin, parse_url};

const USER_AGENT: &str = concat!("gaugelet/", env!("CARGO_PKG_VERSION"));

/// A client of one server.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    url: Uri,
    credentials: Credentials,
    timeout: Duration,
    /// Dropped after a failure, so that the next request reads the certificates and the proxy's
    /// password again. They may have been renewed.
    connections: Mutex<Option<reqwest::Client>>,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The credentials that the request carried, which the server may echo.
    pub secrets: Secrets,
}

impl Reply {
    /// Makes text from the server fit for a message: short, and without secrets.
    pub fn quote(&self, text: &str) -> String {
        excerpt(self.secrets.redact(text).trim()).into_owned()
    }
}

impl Client {
    /// Reads each file of the credentials once, so that a wrong one is found at start.
    pub fn new(url: &Uri, credentials: Credentials, timeout: Duration) -> Result<Client> {
        let shared = Shared { url: url.clone(), credentials, timeout, connections: None.into() };
        shared.connections()?;
        shared.credentials.read_headers()?;
        Ok(Client(Arc::new(shared)))
    }

    pub fn url(&self) -> &Uri {
        &self.0.url
    }

    /// Gets another path of the same server. The reply's body is cut at `max_bytes`.
    pub async fn get(&self, path: &str, max_bytes: usize) -> Result<Reply> {
        let (request, secrets) = self.prepare(Method::GET, path).await?;
        self.send(request, secrets, max_bytes).await
    }

    /// Posts to the client's URL. The reply's body is cut at `max_bytes`.
    pub async fn post(&self, headers: HeaderMap, body: Bytes, max_bytes: usize) -> Result<Reply> {
        let path = self.url().path_and_query().map_or("/", |path| path.as_str());
        let (request, secrets) = self.prepare(Method::POST, path).await?;
        self.send(request.headers(headers).body(body), secrets, max_bytes).await
    }

    /// Reads the credentials off the runtime's threads, because a file can block.
    async fn prepare(
        &self,
        method: Method,
        path: &str,
    ) -> Result<(reqwest::RequestBuilder, Secrets)> {
        let shared = self.0.clone();
        let path = path.to_owned();
        spawn_blocking(move || shared.request(method, &path)).await?
    }

    async fn send(
        &self,
        request: reqwest::RequestBuilder,
        secrets: Secrets,
        max_bytes: usize,
    ) -> Result<Reply> {
        let mut response = match request.send().await {
            Ok(response) => response,
            Err(error) => {
                *self.0.connections.lock() = None;
                return Err(self.explain(error));
            }
        };
        // The status stands even if the body is cut short.
        let mut body = Vec::new();
        while body.len() < max_bytes
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        body.truncate(max_bytes);
        let headers = std::mem::take(response.headers_mut());
        Ok(Reply { status: response.status(), headers, body, secrets })
    }

    fn explain(&self, error: reqwest::Error) -> anyhow::Error {
        if error.is_timeout() {
            return anyhow!("no answer within {:?}", self.0.timeout);
        }
        // The URL's path and query may hold a key.
        let error = error.without_url();
        let cause = root_cause(&error);
        match cause.downcast_ref().and_then(tls::hint) {
            Some(hint) => anyhow!(hint),
            None => anyhow!("{cause}"),
        }
    }
}

impl Shared {
    fn request(&self, method: Method, path: &str) -> Result<(reqwest::RequestBuilder, Secrets)> {
        let connections = self.connections()?;
        let (mut headers, secrets) = self.credentials.read_headers()?;
        let mut connect_to = &self.url;
        if let Some(proxy) = &self.credentials.proxy
            && !url::is_https(&self.url)
        {
            // `Proxy::attach` turns this connection into a tunnel to the server.
            connect_to = &proxy.url;
            let host = HeaderValue::try_from(url::authority(&self.url))?;
            headers.entry(header::HOST).or_insert(host);
        }
        let request = connections.request(method, format!("{}{path}", origin(connect_to)));
        Ok((request.headers(headers), secrets))
    }

    fn connections(&self) -> Result<reqwest::Client> {
        if let Some(connections) = &*self.connections.lock() {
            return Ok(connections.clone());
        }
        let mut builder = reqwest::Client::builder()
            // A redirect, or a proxy that the operator did not choose, would take the credentials elsewhere.
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            // The caller decides what is sent again, and counts it.
            .retry(reqwest::retry::never())
            .timeout(self.timeout)
            // reqwest's 30 s would cut a longer `timeout` short while the server reads nothing.
            .tcp_user_timeout(None)
            .user_agent(USER_AGENT)
            .tls_backend_preconfigured(tls::config(&self.url, &self.credentials)?);
        if let Some(proxy) = &self.credentials.proxy {
            builder = proxy.attach(builder, &self.url)?;
        }
        let connections = builder.build()?;
        *self.connections.lock() = Some(connections.clone());
        Ok(connections)
    }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    // `io::Error::source` skips the error that it wraps.
    let inner = match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as &dyn Error),
        None => error.source(),
    };
    inner.map_or(error, root_cause)
}
