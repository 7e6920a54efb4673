//! Fetching a plugin and its signatures.

use anyhow::{Context, Result};
use oci_client::manifest::OciImageManifest;
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit,
};
use serde::{Deserialize, Serialize};

use crate::artifact::{Artifact, wasm_layer};
use crate::client::{Connection, Settings, explain, with_connection};
use crate::reference::Reference;
use crate::signature::Signature;
use crate::trust::Trust;

/// A signature with its certificates takes a few KiB.
const MAX_SIGNATURE_BYTES: u64 = 256 << 10;
/// For the referrers that are looked at, and again for the signatures that are fetched.
const MAX_SIGNATURES: usize = 64;
/// For all but the plugin's bytes.
const MAX_OTHER_MEMORY: u64 = 64 << 20;

#[derive(Deserialize, Serialize)]
pub struct Request {
    pub reference: String,
    pub settings: Settings,
    pub trust: Trust,
    pub max_bytes: u64,
    /// The digest of a plugin that the caller has. The artifact comes without those bytes.
    pub known_layer: Option<String>,
}

/// This limits the memory of the whole process, so it is only for the [child](crate::child).
pub fn fetch(request: &Request) -> Result<Artifact> {
    let Request { settings, trust, max_bytes, known_layer, .. } = request;
    let reference = &Reference::parse(&request.reference)?;
    with_connection(reference, settings, async |connection| {
        // A helper for the password has run by now, and so does not inherit the limit.
        limit_memory(0)?;
        let manifest = connection.manifest(reference).await?.context("not in the registry")?;
        let layer = wasm_layer(&manifest)?;
        let mut artifact = Artifact { manifest, signatures: Vec::new(), wasm: Vec::new() };
        if trust.has_keys() {
            let pinned = reference.at_digest(&artifact.digest());
            artifact.signatures =
                signatures(connection, &pinned).await.context("its signatures")?;
            trust.verify(&artifact)?;
        }
        if known_layer.as_ref() != Some(&layer.digest) {
            limit_memory(layer.size.unsigned_abs().min(*max_bytes))?;
            artifact.wasm = connection.blob(reference, &layer, *max_bytes).await?;
        }
        Ok(artifact)
    })
}

fn limit_memory(plugin_bytes: u64) -> Result<()> {
    let maximum = getrlimit(Resource::Data).maximum;
    let current = (MAX_OTHER_MEMORY + plugin_bytes).min(maximum.unwrap_or(u64::MAX));
    setrlimit(Resource::Data, Rlimit { current: Some(current), maximum })?;
    // Running out is how an endless answer ends, and is no reason for a core dump.
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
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
    let mut last_error = None;
    for layer in layers.iter().take(MAX_SIGNATURES) {
        // One damaged signature must not hide a good one.
        match connection.blob(pinned, layer, MAX_SIGNATURE_BYTES).await {
            Ok(blob) => signatures.extend(Signature::read(layer, &blob)),
            Err(error) => last_error = Some(error),
        }
    }
    last_error.filter(|_| signatures.is_empty()).map_or(Ok(signatures), Err)
}
