//! The two forms in which `cosign sign --key` signs a manifest's digest.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use oci_client::manifest::OciDescriptor;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const SIMPLE_TYPE: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const SIMPLE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
/// The same key may sign other statements about the artifact, such as a list of its flaws.
const SIGNING_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Signature {
    form: Form,
    /// JSON that names a digest.
    payload: String,
    /// ECDSA, in DER and then Base64.
    value: String,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Form {
    /// An in-toto statement in a DSSE envelope, as cosign 3 makes it.
    Statement,
    /// The "simple signing" of cosign 2.
    Simple,
}

impl Signature {
    pub fn is_in(layer: &OciDescriptor) -> bool {
        layer.media_type.starts_with(BUNDLE_TYPE) || layer.media_type == SIMPLE_TYPE
    }

    /// `None` if the blob is not a signature of an artifact.
    pub fn read(layer: &OciDescriptor, blob: &[u8]) -> Option<Signature> {
        let signature = if layer.media_type == SIMPLE_TYPE {
            Signature {
                form: Form::Simple,
                payload: String::from_utf8(blob.to_vec()).ok()?,
                value: layer.annotations.as_ref()?.get(SIMPLE_ANNOTATION)?.clone(),
            }
        } else {
            let bundle: Value = serde_json::from_slice(blob).ok()?;
            let envelope = &bundle["dsseEnvelope"];
            let payload = BASE64_STANDARD.decode(envelope["payload"].as_str()?).ok()?;
            Signature {
                form: Form::Statement,
                payload: String::from_utf8(payload).ok()?,
                value: envelope["signatures"][0]["sig"].as_str()?.to_owned(),
            }
        };
        signature.digest().is_some().then_some(signature)
    }

    /// The bytes that were signed. <https://github.com/secure-systems-lab/dsse/blob/master/protocol.md>
    pub fn message(&self) -> String {
        let payload = &self.payload;
        match self.form {
            Form::Simple => payload.clone(),
            Form::Statement => format!(
                "DSSEv1 {} {STATEMENT_TYPE} {} {payload}",
                STATEMENT_TYPE.len(),
                payload.len()
            ),
        }
    }

    pub fn der(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(&self.value).unwrap_or_default()
    }

    /// The digest of the artifact that the payload speaks for.
    pub fn digest(&self) -> Option<String> {
        let payload: Value = serde_json::from_str(&self.payload).ok()?;
        match self.form {
            Form::Simple if payload["critical"]["type"] == "cosign container image signature" => {
                Some(payload["critical"]["image"]["docker-manifest-digest"].as_str()?.to_owned())
            }
            Form::Statement if payload["predicateType"] == SIGNING_PREDICATE => {
                Some(format!("sha256:{}", payload["subject"][0]["digest"]["sha256"].as_str()?))
            }
            _ => None,
        }
    }
}
