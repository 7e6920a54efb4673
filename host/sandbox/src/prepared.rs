//! A compiled plugin, with all that is needed to start an instance of it.

use std::sync::Arc;

use gaugelet_manifest::Manifest;

use crate::config::PluginConfig;
use crate::engine::Compiled;
use crate::log_rate::LogRate;
use crate::shared::Shared;
use crate::state_store::{SavedIn, StateDir, StateStore};

/// What a plugin is run for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Use,
    /// One collection of a new version, to see that it works. Nothing that it makes goes anywhere.
    Trial,
    /// `gaugelet plugin check`.
    Check,
}

#[derive(Clone)]
pub struct PreparedPlugin {
    pub name: String,
    /// Where the plugin came from, as messages name it.
    pub origin: String,
    /// See [`Package::is_trusted`](crate::Package::is_trusted).
    pub is_trusted: bool,
    pub sha256: String,
    pub manifest: Manifest,
    pub config: PluginConfig,
    /// The manifest's routes, with the configured prefix.
    pub routes: Vec<String>,
    /// The config lines that would grant what the plugin asks for and lacks.
    pub withheld: Vec<String>,
    pub compiled: Compiled,
    pub state_store: Arc<StateStore>,
    pub log_rate: Arc<LogRate>,
    pub shared: Arc<Shared>,
    /// In a replay, the plugin's clocks and random numbers must be the same each time.
    pub is_replayed: bool,
    pub purpose: Purpose,
}

impl PreparedPlugin {
    /// The plugin with a copy of its saved state, which is kept in memory only.
    pub fn for_trial(&self) -> PreparedPlugin {
        let state_store = StateDir::new(None).open(&self.name, &self.manifest.name);
        if let Some(blob) = self.state_store.get() {
            state_store.put(blob, SavedIn::OtherCall, &self.config.limits);
        }
        PreparedPlugin { state_store, purpose: Purpose::Trial, ..self.clone() }
    }

    /// The text that begins every message from or about the plugin.
    pub fn tag(&self) -> String {
        format!("plugin {} {}", self.name, self.manifest.version)
    }
}
