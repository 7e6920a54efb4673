//! The operator's decisions about one plugin.

use std::sync::Arc;
use std::time::Duration;

use gaugelet_manifest::{Grants, Manifest};
use gaugelet_model::metrics::FamilyFilter;
use gaugelet_model::snapshot::Filter;

use crate::limits::Limits;
use crate::shared::Shared;

#[derive(Clone, PartialEq)]
pub struct PluginConfig {
    /// The JSON that the plugin's `configure` gets.
    pub settings: String,
    pub grants: Grants,
    pub limits: Limits,
    pub filter: Filter,
    pub families: FamilyFilter,
    /// The time between its collections in a daemon, if that is not left to requests and the timer.
    pub interval: Option<Duration>,
    /// Patterns for the plugins whose series get the labels that this one sets on workloads.
    pub adds_labels_to: Vec<String>,
    pub metric_prefix: String,
    pub route_prefix: String,
}

/// Everything that decides which readings a plugin may see.
pub(crate) struct ReadPolicy {
    pub manifest: Manifest,
    pub config: PluginConfig,
    pub shared: Arc<Shared>,
    pub is_trusted: bool,
}
