//! Reaching a server through an HTTP proxy.
//!
//! The proxy is always asked for a tunnel with `CONNECT`, for an `http://` server too. A proxy's
//! refusal is then a failed connection, which push tries again. If the proxy forwarded requests,
//! its 403 or 407 would look like the server's, and push would drop the samples.

use std::env;
use std::future::ready;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use axum::http::{HeaderValue, Uri};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::ClientBuilder;
use tower::util::AndThenLayer;
use tower::{BoxError, ServiceExt, service_fn};

use super::url::{is_https, origin, parse_url};
use crate::secrets;

#[derive(Clone)]
pub struct Proxy {
    /// Holds no password, so messages may show it.
    pub url: Uri,
    pub login: Option<ProxyLogin>,
}

#[derive(Clone)]
pub enum ProxyLogin {
    File {
        username: String,
        password_file: PathBuf,
    },
    /// The value of `Proxy-Authorization`, for a login in the environment's URL.
    Header(HeaderValue),
}

impl Proxy {
    /// The proxy that Prometheus's variables name for `server`, if any.
    pub fn from_environment(server: &Uri) -> Result<Option<Proxy>> {
        let name = if is_https(server) { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        let expected = || format!("`{name}`: expected http://HOST:PORT");
        let matcher = Matcher::builder().all(variable(name)).no(variable("NO_PROXY"));
        let Some(found) = matcher.build_strict().ok().with_context(expected)?.intercept(server)
        else {
            return Ok(None);
        };
        let url = parse_url(&origin(found.uri())).ok().with_context(expected)?;
        ensure!(!is_https(&url), expected());
        Ok(Some(Proxy { url, login: found.basic_auth().cloned().map(ProxyLogin::Header) }))
    }

    /// Makes each connection a tunnel to `server`. reqwest does that only for an `https://` server.
    /// For an `http://` one, the caller addresses its requests to the proxy's URL.
    pub(super) fn attach(&self, builder: ClientBuilder, server: &Uri) -> Result<ClientBuilder> {
        let authorization = self.login.as_ref().map(ProxyLogin::read).transpose()?;
        if is_https(server) {
            let mut proxy = reqwest::Proxy::https(origin(&self.url))?;
            if let Some(authorization) = authorization {
                proxy = proxy.custom_http_auth(authorization);
            }
            return Ok(builder.proxy(proxy));
        }
        let proxy = self.url.clone();
        let server = server.clone();
        Ok(builder.connector_layer(AndThenLayer::new(move |connection| {
            open_tunnel(connection, proxy, server, authorization)
        })))
    }
}

impl ProxyLogin {
    fn read(&self) -> Result<HeaderValue> {
        match self {
            ProxyLogin::Header(value) => Ok(value.clone()),
            ProxyLogin::File { username, password_file } => {
                let password = secrets::password("proxy password file", password_file)?;
                let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
                Ok(format!("Basic {encoded}").try_into()?)
            }
        }
    }
}

/// Asks for a tunnel on a `connection` to the proxy that is already open.
async fn open_tunnel<C: hyper::rt::Read + hyper::rt::Write + Unpin + Send + 'static>(
    connection: C,
    proxy: Uri,
    server: Uri,
    authorization: Option<HeaderValue>,
) -> Result<C, BoxError> {
    let mut connection = Some(connection);
    let connector = service_fn(move |_: Uri| ready(connection.take().ok_or_else(already_used)));
    let mut tunnel = Tunnel::new(proxy, connector);
    if let Some(authorization) = authorization {
        tunnel = tunnel.with_auth(authorization);
    }
    Ok(tunnel.oneshot(server).await?)
}

fn already_used() -> std::io::Error {
    std::io::ErrorKind::NotConnected.into()
}

/// The variable in upper case or, if that is empty, in lower case.
fn variable(name: &str) -> String {
    let upper = env::var(name).unwrap_or_default();
    if upper.is_empty() { env::var(name.to_lowercase()).unwrap_or_default() } else { upper }
}
