//! What a client needs to reach its server and to log in.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::proxy::Proxy;
use super::redaction::Secrets;
use crate::secrets;

#[derive(Clone, Default)]
pub struct Credentials {
    pub bearer_token_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    pub headers: BTreeMap<String, String>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub proxy: Option<Proxy>,
}

impl Credentials {
    /// Returns a request's headers, and the secrets in them. The files are read each time, because
    /// tokens are rotated.
    pub(super) fn read_headers(&self) -> Result<(HeaderMap, Secrets)> {
        let mut secrets = Secrets::default();
        let mut headers = HeaderMap::new();
        if let Some(value) = self.read_authorization(&mut secrets)? {
            insert_new(&mut headers, header::AUTHORIZATION, &value)?;
        }
        for (name, value) in &self.headers {
            let name = HeaderName::try_from(name).context("a header's name")?;
            insert_new(&mut headers, name, value)?;
            secrets.add_parts(value);
        }
        Ok((headers, secrets))
    }

    fn read_authorization(&self, secrets: &mut Secrets) -> Result<Option<String>> {
        match (&self.bearer_token_file, &self.username, &self.password_file) {
            (None, None, None) => Ok(None),
            (Some(file), None, None) => {
                let Some(token) = secrets::bearer_tokens(file)?.into_iter().next() else {
                    bail!("bearer token file {}: it holds no token", file.display());
                };
                secrets.add(&token);
                secrets.add_parts(&token);
                Ok(Some(format!("Bearer {token}")))
            }
            (None, Some(user), Some(file)) => {
                let password = secrets::password("password file", file)?;
                let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
                secrets.add(&password);
                secrets.add_parts(&encoded);
                Ok(Some(format!("Basic {encoded}")))
            }
            (Some(_), ..) => bail!("a bearer token cannot stand beside a user name or a password"),
            (None, ..) => bail!("a user name and a password file need each other"),
        }
    }
}

fn insert_new(headers: &mut HeaderMap, name: HeaderName, value: &str) -> Result<()> {
    let value = HeaderValue::try_from(value).with_context(|| format!("the header `{name}`"))?;
    ensure!(headers.insert(&name, value).is_none(), "the header `{name}` is given twice");
    Ok(())
}
