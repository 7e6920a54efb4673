//! Certificates and keys from PEM text. No error quotes the text.

use anyhow::{Context, Result, anyhow, ensure};
use rustls::CertificateError;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

pub fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|_| anyhow!("its PEM is damaged"))?;
    ensure!(!all.is_empty(), "it holds no certificate in PEM form");
    Ok(all)
}

/// A certificate chain with the key that belongs to it.
pub fn identity(chain: &str, key: &str) -> Result<CertifiedKey> {
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| anyhow!("the key: it holds no unencrypted private key in PEM form"))?;
    let chain = certificates(chain).context("the certificate")?;
    CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider()).map_err(|error| {
        if matches!(error, rustls::Error::InconsistentKeys(_)) {
            anyhow!("the key is not the certificate's")
        } else if certificate_fault(&error) == Some(&webpki::Error::UnsupportedCertVersion) {
            anyhow!("the certificate is X.509 version 1, and needs a `subjectAltName`")
        } else {
            anyhow!("the certificate or its key cannot be used: {error}")
        }
    })
}

/// The verifier's own error, where rustls has no variant for it.
pub fn certificate_fault(error: &rustls::Error) -> Option<&webpki::Error> {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::Other(other)) => other.0.downcast_ref(),
        _ => None,
    }
}
