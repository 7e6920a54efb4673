//! Keeping other web sites out. Any page that the operator's browser opens can send requests to
//! loopback: under its own name, once that resolves there (DNS rebinding), or from a `<script>` tag.
//! <https://www.w3.org/TR/fetch-metadata/>

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Uri, header};
use gaugelet_util::text::hostname;

const ANY: &str = "*";
const RESOURCE_POLICY: &str = "cross-origin-resource-policy";

/// The hosts and origins that the operator has named.
#[derive(Clone, Default)]
pub struct AllowedSites {
    pub hosts: Vec<String>,
    pub origins: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum SiteError {
    #[error("allowed host `{0}`: expected a bare name, as in `{1}`, or `*`")]
    Host(String, String),
    #[error(
        "allowed origin `{0}`: expected SCHEME://HOST or SCHEME://HOST:PORT, as in `{1}`, or `*`"
    )]
    Origin(String, String),
}

pub struct Sites {
    hosts: Vec<String>,
    origins: Vec<String>,
    /// False beyond loopback, where a machine has names that the daemon cannot know.
    checks_host: bool,
}

impl Sites {
    /// `own_name` is the host in `--listen`, and `address` is what the listener is bound to.
    pub fn new(
        allowed: &AllowedSites,
        own_name: &str,
        address: IpAddr,
    ) -> Result<Sites, SiteError> {
        let mut hosts = vec![normalize_host(own_name), normalize_host(&hostname())];
        for host in &allowed.hosts {
            hosts.push(parse_host(host)?);
        }
        let origins = allowed.origins.iter().map(|origin| parse_origin(origin));
        Ok(Sites {
            checks_host: address.to_canonical().is_loopback()
                && !hosts.iter().any(|host| host == ANY),
            origins: origins.collect::<Result<_, _>>()?,
            hosts,
        })
    }

    /// A request with no `Host` is admitted, because a browser always sends one.
    pub fn admits_host(&self, uri: &Uri, headers: &HeaderMap) -> bool {
        let given = headers.get_all(header::HOST).into_iter().map(HeaderValue::as_bytes);
        let in_target = uri.authority().map(|authority| authority.as_str().as_bytes());
        !self.checks_host || given.chain(in_target).all(|authority| self.is_own(authority))
    }

    fn is_own(&self, authority: &[u8]) -> bool {
        let Ok(authority) = Authority::try_from(authority) else { return false };
        let host = normalize_host(authority.host());
        // Nobody can make an address, or a name under `localhost`, resolve to another machine.
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || host.rsplit('.').next() == Some("localhost")
            || self.hosts.contains(&host)
    }

    /// A link from another site may be followed, because that site cannot read the answer.
    pub fn admits_origin(&self, headers: &HeaderMap) -> bool {
        let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let is_own = match text("sec-fetch-site") {
            Some(site) => {
                matches!(site, "same-origin" | "none") || text("sec-fetch-mode") == Some("navigate")
            }
            None => text("origin").is_none_or(|origin| {
                origin.split_once("://").is_some_and(|(_, rest)| Some(rest) == text("host"))
            }),
        };
        is_own || self.allowed_origin(headers).is_some()
    }

    /// The headers that tell a browser whether the page behind a request may use the answer. They also
    /// cover plain HTTP beyond loopback, where a browser does not say who asks.
    pub fn browser_headers(&self, request: &HeaderMap) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let origin = self.allowed_origin(request);
        let policy = if origin.is_some() { "cross-origin" } else { "same-origin" };
        headers.insert(RESOURCE_POLICY, HeaderValue::from_static(policy));
        if let Some(origin) = origin {
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            headers.insert(header::VARY, HeaderValue::from_static("Origin, Referer"));
        }
        headers
    }

    /// A `<script>` tag sends no `Origin`, only a `Referer`.
    fn allowed_origin(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        if self.origins.iter().any(|origin| origin == ANY) {
            return Some(HeaderValue::from_static(ANY));
        }
        let url = headers.get(header::ORIGIN).or(headers.get(header::REFERER))?;
        let origin = origin_of(url.to_str().ok()?).filter(|given| self.origins.contains(given))?;
        origin.try_into().ok()
    }
}

fn normalize_host(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('.')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn parse_host(text: &str) -> Result<String, SiteError> {
    if text == ANY || is_name(text) {
        return Ok(normalize_host(text));
    }
    let url = text.parse::<Uri>().unwrap_or_default();
    let example = url.host().filter(|host| is_name(host)).unwrap_or("metrics.example.com");
    Err(SiteError::Host(text.to_owned(), example.to_owned()))
}

fn parse_origin(text: &str) -> Result<String, SiteError> {
    if text == ANY {
        return Ok(text.to_owned());
    }
    let has_path = text.trim_end_matches('/').matches('/').count() > 2 || text.contains(['?', '#']);
    let example = match origin_of(text) {
        Some(origin) if !has_path => return Ok(origin),
        Some(origin) => origin,
        None => origin_of(&format!("https://{text}")).unwrap_or("https://example.com".to_owned()),
    };
    Err(SiteError::Origin(text.to_owned(), example))
}

/// The URL's origin as a browser writes it: in lower case, and without the scheme's usual port.
fn origin_of(url: &str) -> Option<String> {
    let url: Uri = url.to_ascii_lowercase().parse().ok()?;
    let host = url.host().filter(|host| is_name(host) || host.starts_with('['))?;
    let has_port = url.authority()?.as_str() != host;
    match (url.scheme_str()?, url.port_u16()) {
        (_, None) if has_port => None,
        (scheme @ "http", None | Some(80)) | (scheme @ "https", None | Some(443)) => {
            Some(format!("{scheme}://{host}"))
        }
        (scheme @ ("http" | "https"), Some(port)) => Some(format!("{scheme}://{host}:{port}")),
        _ => None,
    }
}
