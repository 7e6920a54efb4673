//! Fetching a plugin and its signatures.

use anyhow::{Context, Result};
use oci_client::manifest::OciImageManifest;

use crate::artifact::{Artifact, check_blob, digest_of, wasm_layer};
use crate::client::{Connection, Settings, explain, with_connection};
use crate::reference::Reference;
use crate::signature::Signature;
use crate::trust::Trust;

/// A signature with its certificates takes a few KiB.
const MAX_SIGNATURE_BYTES: u64 = 256 << 10;
/// For the referrers that are looked at, and again for the signatures that are fetched.
const MAX_SIGNATURES: usize = 64;

/// Pulls the artifact, and refuses it before its plugin is downloaded unless `trust` admits it.
/// The plugin of `known` is not downloaded again.
pub fn pull(
    reference: &Reference,
    settings: &Settings,
    trust: &Trust,
    max_bytes: u64,
    known: Option<&Artifact>,
) -> Result<Artifact> {
    with_connection(reference, settings, async |connection| {
        let manifest = connection.manifest(reference).await?.context("not in the registry")?;
        let layer = wasm_layer(&manifest)?;
        let mut artifact = Artifact { manifest, signatures: Vec::new(), wasm: Vec::new() };
        if trust.has_keys() {
            let pinned = reference.at_digest(&digest_of(artifact.manifest.as_bytes()));
            artifact.signatures =
                signatures(connection, &pinned).await.context("its signatures")?;
            trust.verify(&artifact)?;
        }
        artifact.wasm = match known.filter(|known| check_blob(&known.wasm, &layer).is_ok()) {
            Some(known) => known.wasm.clone(),
            None => connection.blob(reference, &layer, max_bytes).await?,
        };
        Ok(artifact)
    })
}

/// cosign 3 stores a signature as a referrer of the artifact, and cosign 2 under a tag made from its digest.
async fn signatures(connection: &Connection, pinned: &Reference) -> Result<Vec<Signature>> {
    let tag = format!("{}.sig", pinned.digest().unwrap_or_default().replace(':', "-"));
    // The type is not asked for, since a registry without the referrers API lists cosign's under another.
    let referrers = connection.client.pull_referrers(&pinned.0, None).await.map_err(explain)?;
    let newest = referrers.manifests.iter().rev().take(MAX_SIGNATURES);
    let places = newest.map(|entry| pinned.at_digest(&entry.digest));

    let mut layers = Vec::new();
    for place in places.chain([pinned.at_tag(tag)]) {
        let text = connection.manifest(&place).await?.unwrap_or_default();
        if let Ok(manifest) = serde_json::from_str::<OciImageManifest>(&text) {
            layers.extend(manifest.layers.into_iter().filter(Signature::is_in));
        }
    }
    let mut signatures = Vec::new();
    for layer in layers.iter().take(MAX_SIGNATURES) {
        // One damaged signature must not hide a good one.
        match connection.blob(pinned, layer, MAX_SIGNATURE_BYTES).await {
            Ok(blob) => signatures.extend(Signature::read(layer, &blob)),
            Err(error) => tracing::warn!("{pinned}: a signature is passed over: {error:#}"),
        }
    }
    Ok(signatures)
}
