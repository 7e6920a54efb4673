//! The operator's public keys, and whether one of them has signed an artifact.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ParsedPublicKey};
use gaugelet_util::text::excerpt;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use crate::artifact::Artifact;
use crate::signature::Signature;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Trust {
    /// Each in DER.
    keys: Vec<Vec<u8>>,
}

impl Trust {
    /// Each file has one or more public keys in PEM.
    pub fn read(files: &[PathBuf]) -> Result<Trust> {
        let mut keys = Vec::new();
        for file in files {
            keys.extend(
                read_keys(file).with_context(|| format!("trusted key {}", file.display()))?,
            );
        }
        Ok(Trust { keys })
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// With no keys, every artifact passes.
    pub fn verify(&self, artifact: &Artifact) -> Result<()> {
        if !self.has_keys() {
            return Ok(());
        }
        let digest = artifact.digest();
        let genuine = artifact.signatures.iter().filter(|signature| self.has_made(signature));
        let signed: Vec<String> = genuine.filter_map(Signature::digest).collect();
        if signed.contains(&digest) {
            return Ok(());
        }
        ensure!(!artifact.signatures.is_empty(), "unsigned: {digest} has no signature");
        match signed.first() {
            Some(other) => {
                bail!("the signature of {digest} was made for another artifact, {}", excerpt(other))
            }
            None => bail!("wrongly signed: no trusted key has made a signature of {digest}"),
        }
    }

    fn has_made(&self, signature: &Signature) -> bool {
        let (message, der) = (signature.message(), signature.der());
        let mut keys = self.keys.iter().filter_map(|key| parse(key));
        keys.any(|key| key.verify_sig(message.as_bytes(), &der).is_ok())
    }
}

fn parse(der: &[u8]) -> Option<ParsedPublicKey> {
    ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, der).ok()
}

fn read_keys(file: &Path) -> Result<Vec<Vec<u8>>> {
    let text = std::fs::read_to_string(file)?;
    ensure!(
        !text.contains("PRIVATE KEY"),
        "it is a private key; give the public one, `cosign.pub`"
    );
    let mut keys = Vec::new();
    let pem = text.trim_start_matches('\u{feff}').as_bytes();
    for der in SubjectPublicKeyInfoDer::pem_slice_iter(pem) {
        let der = der.context("damaged PEM")?.to_vec();
        parse(&der).context("not an ECDSA P-256 key, as `cosign generate-key-pair` makes")?;
        keys.push(der);
    }
    ensure!(!keys.is_empty(), "it has no `-----BEGIN PUBLIC KEY-----`");
    Ok(keys)
}
