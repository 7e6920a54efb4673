//! What a plugin says of itself, readable without running it. The host and the SDK's test harness share
//! this crate, so that a test takes settings and grants as the host will. It is no stable interface.

mod grants;
mod labels;
pub mod names;
pub mod patterns;
pub mod settings;
pub mod text;
pub mod toml_text;
pub mod units;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::grants::{Grants, is_sensitive};
pub use self::labels::IDENTITY_LABELS;
use self::names::{check_plugin_name, check_route};
use self::settings::Setting;

/// The version begins each of the plugin's log lines, and the rest is shown on pages.
const MAX_VERSION_BYTES: usize = 64;
const MAX_FILE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: String,
    pub version: String,
    #[serde(default)]
    pub description: String,
    #[serde(default = "on_request")]
    pub runs: Vec<Occasion>,
    #[serde(default)]
    pub routes: Vec<String>,
    /// Patterns for the tables that it may subscribe to.
    #[serde(default)]
    pub tables: Vec<String>,
    /// The most that it can be granted.
    #[serde(default)]
    pub asks: Grants,
    #[serde(default)]
    pub settings: IndexMap<String, Setting>,
    /// The author's own. Other unknown keys are refused, so without it nothing could be added that an older host takes.
    #[serde(default)]
    pub metadata: toml::Table,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Occasion {
    Request,
    Timer,
    /// Between the ticks of `run`, for peaks.
    Sample,
}

fn on_request() -> Vec<Occasion> {
    vec![Occasion::Request]
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Manifest, String> {
        if text.len() > MAX_FILE_BYTES {
            return Err(format!("it is over {MAX_FILE_BYTES} bytes"));
        }
        let manifest: Manifest = toml_text::parse(text)?;
        check_plugin_name(&manifest.name)?;
        if manifest.version.len() > MAX_VERSION_BYTES {
            return Err(format!("`version` is over {MAX_VERSION_BYTES} bytes"));
        }
        if manifest.runs.iter().all(|occasion| *occasion == Occasion::Sample) {
            return Err("`runs` needs `request`, `timer` or both".to_owned());
        }
        manifest.routes.iter().try_for_each(|route| check_route(route))?;
        for (key, setting) in &manifest.settings {
            setting
                .default_value()
                .map_err(|error| format!("default of setting `{key}`: {error}"))?;
        }
        Ok(manifest)
    }

    pub fn check_table(&self, table: &str) -> Result<(), String> {
        let is_listed = self.tables.iter().any(|pattern| text::matches(pattern, table));
        is_listed
            .then_some(())
            .ok_or_else(|| format!("`{table}` is not among the manifest's `tables`"))
    }
}
