//! `plugin.toml`: what a plugin declares about itself. The host reads it without running the plugin.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::files::{self, FileError, FileTable};
use crate::grants::Grants;
use crate::names::{NameError, check_plugin_name, check_route};
use crate::settings::{Setting, ValueError};
use crate::text::matches;
use crate::toml_text::{self, TomlError};

/// The version begins each of the plugin's log lines, so it is kept short.
const MAX_VERSION_BYTES: usize = 64;
const MAX_FILE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    /// The lowest version of Gaugelet that can load it.
    pub min_host_version: Option<String>,
    #[serde(default)]
    pub description: String,
    #[serde(default = "on_request")]
    pub runs: Vec<Occasion>,
    #[serde(default)]
    pub routes: Vec<String>,
    /// Patterns for the tables that the plugin may subscribe to.
    #[serde(default)]
    pub tables: Vec<String>,
    /// The most that the plugin can be granted. Its `files` follow from `tables`.
    #[serde(default)]
    pub asks: Grants,
    #[serde(default)]
    pub settings: IndexMap<String, Setting>,
    /// Free for the author to use. An unknown key anywhere else is refused.
    #[serde(default)]
    pub metadata: toml::Table,
}

/// When a plugin runs.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Occasion {
    Request,
    Timer,
    /// Between the ticks of `gaugelet run`, to catch peaks.
    Sample,
    /// Soon after a workload has ended.
    Ending,
}

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("it is over {MAX_FILE_BYTES} bytes")]
    TooLarge,
    #[error(transparent)]
    Toml(#[from] TomlError),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("`version` is over {MAX_VERSION_BYTES} bytes")]
    VersionTooLong,
    #[error("`runs` needs `request`, `timer` or `ending`")]
    NeverRuns,
    #[error("default of setting `{0}`: {1}")]
    InvalidDefault(String, ValueError),
    #[error("`{0}` is not among the manifest's `tables`")]
    UnlistedTable(String),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("a file is asked for in `tables`, as in `tables = [\"file:/proc/loadavg\"]`")]
    FilesInAsks,
}

/// The plugin interface passes errors as text.
impl From<ManifestError> for String {
    fn from(error: ManifestError) -> String {
        error.to_string()
    }
}

fn on_request() -> Vec<Occasion> {
    vec![Occasion::Request]
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Manifest, ManifestError> {
        if text.len() > MAX_FILE_BYTES {
            return Err(ManifestError::TooLarge);
        }
        let mut manifest: Manifest = toml_text::parse(text)?;
        check_plugin_name(&manifest.name)?;
        if manifest.version.len() > MAX_VERSION_BYTES {
            return Err(ManifestError::VersionTooLong);
        }
        if manifest.runs.iter().all(|occasion| *occasion == Occasion::Sample) {
            return Err(ManifestError::NeverRuns);
        }
        for route in &manifest.routes {
            check_route(route)?;
        }
        for (key, setting) in &manifest.settings {
            setting
                .default_value()
                .map_err(|error| ManifestError::InvalidDefault(key.clone(), error))?;
        }
        if !manifest.asks.files.is_empty() {
            return Err(ManifestError::FilesInAsks);
        }
        for entry in manifest.tables.iter().filter_map(|entry| files::grant_for(entry)) {
            files::check_grant(entry)?;
            if !files::is_given(entry, &[]) {
                manifest.asks.files.push(entry.to_owned());
            }
        }
        Ok(manifest)
    }

    /// Refuses a table that the manifest does not list.
    pub fn check_table(&self, table: &str) -> Result<(), ManifestError> {
        let is_listed = match FileTable::parse(table).transpose()? {
            Some(file) => {
                let listed = self.tables.iter().filter_map(|entry| files::grant_for(entry));
                files::is_covered(&file.as_grant(), listed)
            }
            None => self.tables.iter().any(|pattern| matches(pattern, table)),
        };
        if !is_listed {
            return Err(ManifestError::UnlistedTable(table.to_owned()));
        }
        Ok(())
    }
}
