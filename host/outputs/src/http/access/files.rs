//! Reading the web config and the token file.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::policy::Policy;
use super::web_config::WebConfig;
use crate::secrets;

#[derive(Clone, Default, PartialEq)]
pub struct AccessFiles {
    pub web_config: Option<PathBuf>,
    pub bearer_tokens: Option<PathBuf>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Contents {
    pub web_config: WebConfig,
    /// `None` with no token file.
    pub tokens: Option<Vec<String>>,
}

impl AccessFiles {
    pub(super) fn read(&self) -> Result<Contents> {
        let mut contents = Contents::default();
        if let Some(file) = &self.web_config {
            contents.web_config = WebConfig::read(file).context(self.error_context())?;
        }
        if let Some(file) = &self.bearer_tokens {
            contents.tokens = Some(secrets::bearer_tokens(file)?);
        }
        Ok(contents)
    }

    pub(super) fn policy(&self, contents: &Contents) -> Result<Policy> {
        Policy::new(&contents.web_config, contents.tokens.as_deref()).context(self.error_context())
    }

    pub(super) fn error_context(&self) -> String {
        format!("web config {}", self.web_config.clone().unwrap_or_default().display())
    }
}
