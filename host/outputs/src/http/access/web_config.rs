//! Prometheus's web configuration file.
//! <https://prometheus.io/docs/prometheus/latest/configuration/https/>

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use gaugelet_util::text::suggest;
use serde::{Deserialize, Deserializer};
use serde_saphyr::Error;

use crate::secrets;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebConfig {
    pub tls_server_config: Option<TlsSection>,
    pub http_server_config: Option<HttpSection>,
    /// Each user's bcrypt hash.
    #[serde(deserialize_with = "or_empty")]
    pub basic_auth_users: BTreeMap<String, String>,
    pub rate_limit: Option<RateSection>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsSection {
    pub cert: Option<String>,
    pub key: Option<String>,
    pub client_ca: Option<String>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    client_ca_file: Option<PathBuf>,
    pub client_auth_type: Option<String>,
    #[serde(deserialize_with = "or_empty")]
    pub client_allowed_sans: Vec<String>,
    pub min_version: Option<String>,
    pub max_version: Option<String>,
    #[serde(deserialize_with = "or_empty")]
    pub cipher_suites: Vec<String>,
    pub prefer_server_cipher_suites: Option<bool>,
    #[serde(deserialize_with = "or_empty")]
    pub curve_preferences: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSection {
    /// Accepted so that other exporters' files load. Only HTTP/1.1 is offered.
    http2: Option<bool>,
    #[serde(deserialize_with = "or_empty")]
    pub headers: BTreeMap<String, String>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RateSection {
    pub interval: String,
    pub burst: u32,
}

impl WebConfig {
    /// Also reads the files that the config names, into `cert`, `key` and `client_ca`.
    pub fn read(file: &Path) -> Result<WebConfig> {
        let text = std::fs::read_to_string(file)?;
        let mut config = parse(&text)?;
        let directory = file.parent().unwrap_or(Path::new(""));
        config.tls_server_config.take_if(|tls| *tls == TlsSection::default());
        if let Some(tls) = &mut config.tls_server_config {
            for (key, inline, file) in [
                ("cert", &mut tls.cert, &tls.cert_file),
                ("key", &mut tls.key, &tls.key_file),
                ("client_ca", &mut tls.client_ca, &tls.client_ca_file),
            ] {
                let Some(file) = file.as_ref().filter(|file| !file.as_os_str().is_empty()) else {
                    continue;
                };
                ensure!(inline.is_none(), "`{key}` and `{key}_file` cannot both be given");
                *inline = Some(secrets::read(&format!("{key}_file"), &directory.join(file))?);
            }
        }
        Ok(config)
    }

    pub fn is_empty(&self) -> bool {
        self.tls_server_config.is_none()
            && self.basic_auth_users.is_empty()
            && self.http_server_config.as_ref().is_none_or(|http| *http == HttpSection::default())
            && self.rate_limit.as_ref().is_none_or(|rate| *rate == RateSection::default())
    }
}

/// Reads null as empty. In YAML, a key whose entries are all commented out is null.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Errors are worded here, because the parser's own messages quote values, which may be secrets.
fn parse(text: &str) -> Result<WebConfig> {
    let parsed = serde_saphyr::from_str::<Option<WebConfig>>(text);
    parsed.map(Option::unwrap_or_default).map_err(|error| {
        let cause = match error.without_snippet() {
            Error::SerdeUnknownField { field, expected, .. } if field.len() <= 40 => {
                format!("unknown key `{field}`; {}", suggest(field, expected.iter().copied()))
            }
            Error::DuplicateMappingKey { .. } => "a key is given twice".to_owned(),
            Error::Unexpected { expected, .. } => format!("expected {expected}"),
            Error::ExternalMessage { .. } => "not valid YAML".to_owned(),
            _ => "not a value that this key takes".to_owned(),
        };
        match error.location() {
            Some(location) => anyhow!("line {}: {cause}", location.line()),
            None => anyhow!(cause),
        }
    })
}
