//! The URLs of servers and proxies.

use anyhow::{Result, bail, ensure};
use axum::http::Uri;

pub fn parse_url(text: &str) -> Result<Uri> {
    let url: Uri = text.trim().parse().unwrap_or_default();
    let host = url.host().unwrap_or_default();
    if host.is_empty() || !matches!(url.scheme_str(), Some("http" | "https")) {
        bail!("expected a URL that begins with http:// or https://");
    }
    ensure!(
        !authority(&url).contains('@'),
        "a URL cannot hold a password; give a user name and a password file"
    );
    ensure!(
        url.port().is_some() || authority(&url) == host,
        "the URL's port is not a number up to 65535"
    );
    Ok(url)
}

/// The URL without its path and query, where some services expect a key.
pub fn origin(url: &Uri) -> String {
    format!("{}://{}", url.scheme_str().unwrap_or_default(), authority(url))
}

pub fn authority(url: &Uri) -> &str {
    url.authority().map_or("", |authority| authority.as_str())
}

pub fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}
