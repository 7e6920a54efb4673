//! The connection to one registry: its protocol, its credentials and the limits on waiting for it.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::StreamExt;
use gaugelet_util::text::excerpt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciDescriptor,
};
use oci_client::secrets::RegistryAuth;
use serde::{Deserialize, Serialize};

use crate::artifact::{check_blob, digest_of};
use crate::reference::Reference;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// For a whole pull or push, since a registry could send one byte at a time.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_MANIFEST_BYTES: usize = 1 << 20;
/// Other types are accepted so that the message can say what they are. A registry would answer "not found".
const MANIFEST_TYPES: [&str; 3] =
    [OCI_IMAGE_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE];

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Settings {
    /// The registries beyond loopback that are asked without TLS, each as `HOST` or `HOST:PORT`.
    pub plain_http: Vec<String>,
}

pub(crate) struct Connection {
    pub client: oci_client::Client,
    pub auth: RegistryAuth,
}

/// Does `work` on a thread with a runtime of its own, so that any caller can simply wait for it.
pub(crate) fn with_connection<T: Send>(
    reference: &Reference,
    settings: &Settings,
    work: impl AsyncFnOnce(&Connection) -> Result<T> + Send,
) -> Result<T> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connection = Connection::new(reference, settings)?;
        runtime
            .block_on(async { tokio::time::timeout(TOTAL_TIMEOUT, work(&connection)).await })
            .map_err(|_| anyhow!("the registry took over {TOTAL_TIMEOUT:?}"))?
    };
    thread::scope(|scope| scope.spawn(run).join())
        .map_err(|_| anyhow!("the registry's client has panicked"))?
}

impl Connection {
    fn new(reference: &Reference, settings: &Settings) -> Result<Connection> {
        // This fails only if it has been installed before.
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let is_named = settings.plain_http.iter().any(|host| host == reference.registry());
        let is_plain = is_named || reference.is_on_loopback();
        let config = ClientConfig {
            protocol: if is_plain { ClientProtocol::Http } else { ClientProtocol::Https },
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(READ_TIMEOUT),
            user_agent: concat!("gaugelet/", env!("CARGO_PKG_VERSION")),
            // Some registries take no blob in pieces.
            use_monolithic_push: true,
            // HTTP_PROXY would send a loopback registry's password off the machine in the clear. Only
            // naming a proxy stops the client from reading that variable.
            http_proxy: reference.is_on_loopback().then(|| "http://proxy.invalid".to_owned()),
            no_proxy: Some("127.0.0.0/8,localhost".to_owned()),
            ..ClientConfig::default()
        };
        let client = oci_client::Client::try_from(config).map_err(explain)?;
        Ok(Connection { client, auth: credentials(reference)? })
    }

    /// `None` if the registry has no such manifest.
    pub async fn manifest(&self, reference: &Reference) -> Result<Option<String>> {
        let answer = self.client.pull_manifest_raw(&reference.0, &self.auth, &MANIFEST_TYPES).await;
        let bytes = match answer {
            Ok((bytes, _)) => bytes,
            Err(error) if is_not_found(&error) => return Ok(None),
            Err(error) => return Err(explain(error)),
        };
        ensure!(bytes.len() <= MAX_MANIFEST_BYTES, "oversized: its manifest is over 1 MiB");
        ensure!(
            reference.digest().is_none_or(|digest| digest == digest_of(&bytes)),
            "altered: its manifest does not have the digest that was asked for"
        );
        Ok(Some(String::from_utf8(bytes.into()).context("its manifest is not text")?))
    }

    pub async fn blob(
        &self,
        reference: &Reference,
        layer: &OciDescriptor,
        max_bytes: u64,
    ) -> Result<Vec<u8>> {
        ensure!(
            u64::try_from(layer.size).is_ok_and(|size| size <= max_bytes),
            "oversized: it has {} bytes, and the limit is {max_bytes}",
            layer.size
        );
        // Only the digest is passed on, since a descriptor can name any other host to fetch from.
        let digest = layer.digest.as_str();
        let is_hash = |hash: &str| hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure!(digest.strip_prefix("sha256:").is_some_and(is_hash), "its digest is no SHA-256");
        let mut stream =
            self.client.pull_blob_stream(&reference.0, digest).await.map_err(explain)?;
        // One byte too many is enough to tell that it was altered.
        let mut bytes = Vec::with_capacity(layer.size as usize + 1);
        // Whatever ends the stream early, the check below names what is wrong with the bytes.
        while bytes.len() as i64 <= layer.size
            && let Some(Ok(chunk)) = stream.next().await
        {
            bytes.extend_from_slice(&chunk[..chunk.len().min(bytes.capacity() - bytes.len())]);
        }
        check_blob(&bytes, layer)?;
        Ok(bytes)
    }
}

fn credentials(reference: &Reference) -> Result<RegistryAuth> {
    use CredentialRetrievalError::{ConfigNotFound, HelperFailure, NoCredentialConfigured};
    if !docker_config_exists() {
        return Ok(RegistryAuth::Anonymous);
    }
    match docker_credential::get_credential(reference.0.resolve_registry()) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(RegistryAuth::Basic(user, password))
        }
        Ok(DockerCredential::IdentityToken(_)) => {
            bail!("Docker's config file has an identity token for it, and only a password will do")
        }
        // A helper fails for a registry that it has nothing for.
        Err(ConfigNotFound | NoCredentialConfigured | HelperFailure { .. }) => {
            Ok(RegistryAuth::Anonymous)
        }
        Err(error) => bail!("Docker's config file: {error}"),
    }
}

/// The crate gives one error for a missing file and for a damaged one.
fn docker_config_exists() -> bool {
    let in_home = || Some(std::env::home_dir()?.join(".docker"));
    let directory = std::env::var_os("DOCKER_CONFIG").map(Into::into).or_else(in_home);
    directory.is_some_and(|directory| directory.join("config.json").exists())
}

fn is_not_found(error: &OciDistributionError) -> bool {
    match error {
        OciDistributionError::RegistryError { envelope, .. } => {
            envelope.errors.iter().any(|error| {
                matches!(error.code, OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown)
            })
        }
        OciDistributionError::ImageManifestNotFoundError(_)
        | OciDistributionError::ServerError { code: 404, .. } => true,
        _ => false,
    }
}

pub(crate) fn explain(error: OciDistributionError) -> anyhow::Error {
    match error {
        OciDistributionError::UnauthorizedError { .. }
        | OciDistributionError::AuthenticationFailure(_)
        | OciDistributionError::ServerError { code: 401, .. } => anyhow!(
            "the registry wants a valid password; `docker login` puts one in Docker's config file"
        ),
        OciDistributionError::DigestError(_) => {
            anyhow!("altered: its manifest does not have the digest that it is stored under")
        }
        OciDistributionError::RequestError(error) => {
            let cause = anyhow::Error::new(error).root_cause().to_string();
            anyhow!("the registry cannot be reached: {}", excerpt(&cause))
        }
        other => anyhow!("the registry answered: {}", excerpt(&other.to_string())),
    }
}
