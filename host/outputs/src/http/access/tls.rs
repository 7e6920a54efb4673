//! The server's side of TLS, and what it asks of a client's certificate.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use gaugelet_util::text::suggest;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::SingleCertAndKey;
use rustls::{RootCertStore, ServerConfig, SupportedProtocolVersion, version};

use super::web_config::TlsSection;
use crate::pem;

const REQUIRE_CERTIFICATE: &str = "RequireAndVerifyClientCert";
const CLIENT_AUTH_TYPES: [&str; 3] =
    ["NoClientCert", "VerifyClientCertIfGiven", REQUIRE_CERTIFICATE];
/// Go's names, which sort in the order of the versions.
const VERSIONS: [&str; 4] = ["TLS10", "TLS11", "TLS12", "TLS13"];

pub struct Tls {
    pub config: Arc<ServerConfig>,
    pub needs_certificate: bool,
    allowed_names: Vec<String>,
}

impl Tls {
    pub fn new(section: &TlsSection) -> Result<Tls> {
        let identity = pem::identity(
            section.cert.as_deref().context("it needs `cert_file` or `cert`")?,
            section.key.as_deref().context("it needs `key_file` or `key`")?,
        )?;
        let provider = Arc::new(provider(section)?);
        let needs_certificate = section.client_auth_type.as_deref() == Some(REQUIRE_CERTIFICATE);
        ensure!(
            needs_certificate || section.client_allowed_sans.is_empty(),
            "`client_allowed_sans` needs `client_auth_type: {REQUIRE_CERTIFICATE}`"
        );
        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions(section)?)
            .context("none of `cipher_suites` fits the versions allowed")?
            .with_client_cert_verifier(verifier(section, provider)?)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        config.ignore_client_order = section.prefer_server_cipher_suites.unwrap_or(true);
        let allowed_names = section.client_allowed_sans.clone();
        Ok(Tls { config: config.into(), needs_certificate, allowed_names })
    }

    /// `names` are those of the client's certificate, which the handshake has verified.
    pub fn admits(&self, names: Option<&[String]>) -> bool {
        let is_allowed = |names: &[String]| {
            self.allowed_names.is_empty()
                || names.iter().any(|name| self.allowed_names.contains(name))
        };
        !self.needs_certificate || names.is_some_and(is_allowed)
    }
}

/// The handshake admits a client with no certificate, for the health checks. The guard refuses it on every other route.
fn verifier(
    section: &TlsSection,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>> {
    let authorities = match (section.client_auth_type.as_deref(), &section.client_ca) {
        (None | Some("" | "NoClientCert"), None) => {
            return Ok(WebPkiClientVerifier::no_client_auth());
        }
        (None | Some("" | "NoClientCert"), Some(_)) => {
            bail!("a client CA does nothing without `client_auth_type: {REQUIRE_CERTIFICATE}`")
        }
        (Some(kind @ ("RequestClientCert" | "RequireAnyClientCert" | "RequireClientCert")), _) => {
            bail!("`{kind}` would take anyone's certificate; use `{REQUIRE_CERTIFICATE}`")
        }
        (Some(kind), _) if !CLIENT_AUTH_TYPES.contains(&kind) => {
            bail!("unknown `client_auth_type` `{kind}`; {}", suggest(kind, CLIENT_AUTH_TYPES))
        }
        (Some(kind), None) => bail!("`{kind}` needs `client_ca_file` or `client_ca`"),
        (Some(_), Some(text)) => pem::certificates(text).context("the client CA")?,
    };
    let mut roots = RootCertStore::empty();
    for authority in authorities {
        roots.add(authority).context("the client CA")?;
    }
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
    Ok(builder.allow_unauthenticated().build()?)
}

fn versions(section: &TlsSection) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let bound = |key: &str, given: &Option<String>, default: &'static str| {
        let given = given.as_deref().unwrap_or(default);
        let known = VERSIONS.into_iter().find(|known| *known == given);
        known.with_context(|| format!("`{key}`: expected TLS12 or TLS13"))
    };
    let min = bound("min_version", &section.min_version, "TLS12")?;
    let max = bound("max_version", &section.max_version, "TLS13")?;
    let mut versions = Vec::new();
    for (name, version) in [("TLS13", &version::TLS13), ("TLS12", &version::TLS12)] {
        if (min..=max).contains(&name) {
            versions.push(version);
        }
    }
    ensure!(!versions.is_empty(), "`min_version` and `max_version` allow neither TLS12 nor TLS13");
    Ok(versions)
}

/// Go knows more suites and curves than rustls does, so unknown names are skipped.
fn provider(section: &TlsSection) -> Result<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    if !section.cipher_suites.is_empty() {
        // As in Go, the setting applies only to TLS 1.2.
        let (tls13, tls12): (Vec<_>, Vec<_>) =
            provider.cipher_suites.iter().copied().partition(|suite| suite.tls13().is_some());
        let names: Vec<_> = tls12.iter().map(|suite| format!("{:?}", suite.suite())).collect();
        let chosen = pick("cipher_suites", &section.cipher_suites, &names, &tls12)?;
        provider.cipher_suites = [tls13, chosen].concat();
    }
    if !section.curve_preferences.is_empty() {
        use aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
        let names = ["X25519MLKEM768", "X25519", "CurveP256", "CurveP384"].map(str::to_owned);
        let groups = [X25519MLKEM768, X25519, SECP256R1, SECP384R1];
        provider.kx_groups =
            pick("curve_preferences", &section.curve_preferences, &names, &groups)?;
    }
    Ok(provider)
}

/// Returns the items of `all` that are `wanted`, in the wanted order. `names` has the name of each item.
fn pick<T: Copy>(key: &str, wanted: &[String], names: &[String], all: &[T]) -> Result<Vec<T>> {
    let find = |wanted| Some(all[names.iter().position(|name| name == wanted)?]);
    let picked: Vec<_> = wanted.iter().filter_map(find).collect();
    ensure!(!picked.is_empty(), "`{key}` has none of those offered: {}", names.join(", "));
    Ok(picked)
}
