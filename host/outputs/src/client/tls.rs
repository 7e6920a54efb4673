//! The client's side of TLS.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use axum::http::Uri;
use rustls::crypto::aws_lc_rs;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, InvalidMessage, RootCertStore};

use super::credentials::Credentials;
use super::url::is_https;
use crate::{pem, secrets};

/// The client trusts only the CA file or, with none, the machine's CAs.
pub fn config(url: &Uri, credentials: &Credentials) -> Result<ClientConfig> {
    let Credentials { ca_file, cert_file, key_file, .. } = credentials;
    let mut roots = RootCertStore::empty();
    if is_https(url) {
        roots.add_parsable_certificates(match ca_file {
            Some(file) => pem::certificates(&secrets::read("CA file", file)?)
                .with_context(|| format!("CA file {}", file.display()))?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        ensure!(!roots.is_empty(), "this machine trusts no CA; name a CA file");
    } else if ca_file.is_some() || cert_file.is_some() || key_file.is_some() {
        bail!("a CA or a client certificate needs an https:// URL");
    }
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    match (cert_file, key_file) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(cert_file), Some(key_file)) => {
            let chain = secrets::read("certificate file", cert_file)?;
            let key = secrets::read("key file", key_file)?;
            let identity = SingleCertAndKey::from(pem::identity(&chain, &key)?);
            Ok(builder.with_client_cert_resolver(Arc::new(identity)))
        }
        _ => bail!("a client certificate and its key need each other"),
    }
}

/// Explains the usual mistakes in a server's set-up, for which rustls gives only a code.
pub fn hint(error: &rustls::Error) -> Option<&'static str> {
    if *error == InvalidMessage::InvalidContentType.into() {
        return Some("it does not speak TLS");
    }
    match pem::certificate_fault(error)? {
        webpki::Error::CaUsedAsEndEntity => Some(
            "its certificate is marked as a CA; a self-signed one needs `basicConstraints=CA:FALSE`",
        ),
        webpki::Error::UnsupportedCertVersion => {
            Some("its certificate is X.509 version 1, and needs a `subjectAltName`")
        }
        _ => None,
    }
}
