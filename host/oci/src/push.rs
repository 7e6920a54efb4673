//! Storing a plugin in a registry.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use oci_client::errors::OciDistributionError;
use oci_wasm::{WasmClient, WasmConfig};

use crate::artifact::digest_of;
use crate::client::{Settings, explain, with_connection};
use crate::reference::Reference;

/// Where `oras pull` finds the file's name.
const TITLE: &str = "org.opencontainers.image.title";
const VERSION: &str = "org.opencontainers.image.version";

/// Returns the reference by digest, which is the one to sign.
pub fn push(
    reference: &Reference,
    settings: &Settings,
    wasm: Vec<u8>,
    name: &str,
    version: &str,
) -> Result<Reference> {
    ensure!(reference.digest().is_none(), "a push takes a tag, and gives the digest");
    let (config, mut layer) = WasmConfig::from_raw_component(wasm, None)?;
    layer.annotations = Some(BTreeMap::from([(TITLE.to_owned(), format!("{name}.wasm"))]));
    let annotations = BTreeMap::from([(VERSION.to_owned(), version.to_owned())]);
    let layer_digest = layer.sha256_digest();
    with_connection(reference, settings, async |connection| {
        let client = WasmClient::new(connection.client.clone());
        let pushed =
            client.push(&reference.0, &connection.auth, layer, config, Some(annotations)).await;
        pushed.map_err(|error| {
            error.downcast::<OciDistributionError>().map_or_else(|other| other, explain)
        })?;
        // The digest is that of the manifest as it is served. Another push may have moved the tag already.
        let manifest = connection.manifest(reference).await?.context("it is gone again")?;
        ensure!(
            crate::artifact::wasm_layer(&manifest)?.digest == layer_digest,
            "another plugin was pushed to the tag at the same time"
        );
        Ok(reference.at_digest(&digest_of(manifest.as_bytes())))
    })
}
