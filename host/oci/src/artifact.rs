//! A pulled plugin, with what proves where it came from.

use anyhow::{Context, Result, bail, ensure};
use gaugelet_util::text::excerpt;
use oci_client::manifest::{OciDescriptor, OciImageManifest};
use oci_wasm::WASM_LAYER_MEDIA_TYPE;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::signature::Signature;

/// Whoever makes one has checked `wasm` against the manifest. Its JSON has all but `wasm`.
#[derive(Clone, Deserialize, Serialize)]
pub struct Artifact {
    /// As the registry gave it, since its digest is that of these very bytes.
    pub(crate) manifest: String,
    pub(crate) signatures: Vec<Signature>,
    #[serde(skip)]
    pub wasm: Vec<u8>,
}

impl Artifact {
    /// The digest of its manifest, which is what a reference names and a signature covers.
    pub fn digest(&self) -> String {
        digest_of(self.manifest.as_bytes())
    }

    /// The hash of the plugin itself, in hexadecimal.
    pub fn sha256(&self) -> String {
        format!("{:x}", Sha256::digest(&self.wasm))
    }
}

pub(crate) fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(bytes))
}

/// The one layer of a Wasm artifact's manifest.
pub(crate) fn wasm_layer(manifest: &str) -> Result<OciDescriptor> {
    let manifest: OciImageManifest =
        serde_json::from_str(manifest).ok().context("not a Wasm artifact: it has no layers")?;
    match &manifest.layers[..] {
        [layer] if layer.media_type == WASM_LAYER_MEDIA_TYPE => Ok(layer.clone()),
        [layer] => bail!(
            "not a Wasm artifact: its layer is `{}`, and not `{WASM_LAYER_MEDIA_TYPE}`",
            excerpt(&layer.media_type)
        ),
        layers => bail!("not a Wasm artifact: it has {} layers, and not one", layers.len()),
    }
}

pub(crate) fn check_blob(bytes: &[u8], layer: &OciDescriptor) -> Result<()> {
    let length = bytes.len() as i64;
    ensure!(length >= layer.size, "truncated: {length} of its {} bytes came", layer.size);
    ensure!(
        length == layer.size && digest_of(bytes) == layer.digest,
        "altered: its bytes do not have the digest that its manifest gives"
    );
    Ok(())
}
