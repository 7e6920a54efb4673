//! All that is needed to start a plugin, and to start it again.

use std::sync::Arc;

use gaugelet_manifest::Manifest;

use super::{Compiled, Grants, Limits, LogRate, Shared, StateStore};
use gaugelet_model::snapshot::Filter;

pub struct PreparedPlugin {
    pub name: String,
    /// Its file, or `bundled`.
    pub origin: String,
    pub is_bundled: bool,
    pub sha256: String,
    pub manifest: Manifest,
    pub config: PluginConfig,
    /// The manifest's, with the prefix.
    pub routes: Vec<String>,
    /// The config lines that would grant what it asks for and lacks.
    pub withheld: Vec<String>,
    pub compiled: Compiled,
    pub state_store: Arc<StateStore>,
    pub log_rate: Arc<LogRate>,
    pub shared: Arc<Shared>,
    /// Its clocks and random numbers must then be the same each time.
    pub is_replayed: bool,
}

/// What the operator has decided for it.
#[derive(Clone, PartialEq)]
pub struct PluginConfig {
    /// JSON.
    pub settings: String,
    pub grants: Grants,
    pub limits: Limits,
    pub filter: Filter,
    pub metric_prefix: String,
    pub route_prefix: String,
}

impl PreparedPlugin {
    /// Begins every message from or about the plugin.
    pub fn tag(&self) -> String {
        format!("plugin {} {}", self.name, self.manifest.version)
    }
}
