//! How the plugins and the sources are doing, as plain data.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gaugelet_manifest::{Grants, Occasion};

use crate::health::SourceReport;
use crate::metrics::MetricSet;
use crate::snapshot::Workload;

pub struct HostStatus {
    /// The loaded plugins, in the order of their loading.
    pub plugins: Vec<PluginStatus>,
    /// Why a plugin, or its replacement, is not loaded; by name.
    pub refusals: BTreeMap<String, String>,
    /// Why the last reload changed nothing.
    pub reload_error: Option<String>,
    pub sources: Vec<SourceReport>,
    /// How many times the machine has been read.
    pub collections: u64,
    /// The live workloads at the last read.
    pub workloads: Arc<[Arc<Workload>]>,
    /// The latest workloads that have ended, and the latest OOM events.
    pub recent_endings: Vec<Ending>,
    /// Patterns for the label keys that the operator publishes.
    pub exported_labels: Arc<[String]>,
    /// The label of the recording that stands in for the machine.
    pub replay: Option<String>,
}

pub struct PluginStatus {
    pub name: String,
    pub version: String,
    pub description: String,
    /// The plugin's file, or `bundled`.
    pub origin: String,
    pub sha256: String,
    pub runs: Vec<Occasion>,
    /// Patterns for the tables that the plugin may subscribe to.
    pub tables: Vec<String>,
    /// The plugin's routes, with the operator's prefix.
    pub routes: Vec<String>,
    pub grants: Grants,
    /// The config lines that would grant what the plugin asks for and lacks.
    pub withheld_grants: Vec<String>,
    /// The keys of the labels that workloads have had, and that the plugin was not given.
    pub withheld_labels: Vec<String>,
    /// `None` for a new plugin, which has neither collected nor failed.
    pub is_up: Option<bool>,
    /// `None` while the plugin's series are withdrawn.
    pub set: Option<Arc<MetricSet>>,
    /// Wall time of the last collection.
    pub duration: Option<Duration>,
    /// `None` while the plugin is stopped.
    pub memory_bytes: Option<usize>,
    pub restarts: u64,
    pub last_error: Option<String>,
}

impl PluginStatus {
    pub fn series_count(&self) -> usize {
        self.set.as_ref().map_or(0, |set| set.series_count())
    }
}

impl HostStatus {
    pub fn route_owner(&self, path: &str) -> Option<&PluginStatus> {
        self.plugins.iter().find(|plugin| plugin.routes.iter().any(|route| route == path))
    }
}

#[derive(Clone)]
pub struct Ending {
    /// An OOM event is a workload of the kind `oom`, which has its victim's attributes.
    pub workload: Arc<Workload>,
    /// The time of the collection that found it gone.
    pub unix_nanos: u64,
}
