//! Where a plugin is in a registry: `oci://HOST/REPOSITORY:TAG`, or `@sha256:HASH` for the tag.

use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use gaugelet_util::text::excerpt;

pub const SCHEME: &str = "oci://";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference(pub(crate) oci_client::Reference);

impl Reference {
    pub fn parse(text: &str) -> Result<Reference> {
        let advice = || {
            format!(
                "`{}` is not a reference such as {SCHEME}registry.example.com/team/plugin:1.0",
                excerpt(text)
            )
        };
        ensure!(
            !text.split('/').nth(2).is_some_and(|host| host.contains('@')),
            "a reference takes no password; `docker login` puts it in Docker's config file"
        );
        let rest = text.strip_prefix(SCHEME).with_context(advice)?;
        // Docker would take a name with no host for one of its own registry, and we ask no host unbidden.
        let (host, _) = rest.split_once('/').with_context(advice)?;
        ensure!(host.contains(['.', ':']) || host == "localhost", advice());
        let reference = Reference(rest.parse().with_context(advice)?);
        let is_sha256 = |digest: &str| digest.starts_with("sha256:");
        ensure!(reference.digest().is_none_or(is_sha256), "{text}: only a SHA-256 digest is taken");
        Ok(reference)
    }

    /// The digest of the artifact's manifest, if the reference names one.
    pub fn digest(&self) -> Option<&str> {
        self.0.digest()
    }

    /// The host, with its port if it has one.
    pub fn registry(&self) -> &str {
        self.0.registry()
    }

    /// The same repository's artifact with this digest.
    pub fn at_digest(&self, digest: &str) -> Reference {
        Reference(self.0.clone_with_digest(digest.to_owned()))
    }

    pub(crate) fn at_tag(&self, tag: String) -> Reference {
        let (registry, repository) = (self.0.registry().to_owned(), self.0.repository().to_owned());
        Reference(oci_client::Reference::with_tag(registry, repository, tag))
    }

    pub(crate) fn is_on_loopback(&self) -> bool {
        let host = self.registry().split(':').next().unwrap_or_default();
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}", self.0.whole())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_address_or_localhost_is_on_loopback() {
        for (host, expected) in [
            ("localhost", true),
            ("127.3.0.1:5000", true),
            ("localhost.example.com", false),
            ("127.0.0.1.example.com:5000", false),
            ("10.0.0.1", false),
        ] {
            let reference = Reference::parse(&format!("oci://{host}/site:1")).unwrap();
            assert_eq!(reference.is_on_loopback(), expected, "{host}");
        }
    }

    #[test]
    fn a_reference_needs_a_host_and_shows_no_password() {
        for text in ["oci://site:1", "oci://team/site:1", "oci://", "oci://example.com/Site:1"] {
            assert!(Reference::parse(text).is_err(), "{text}");
        }
        let error = Reference::parse("oci://me:secret@example.com/site:1").unwrap_err();
        assert!(!format!("{error:#}").contains("secret"));
    }
}
