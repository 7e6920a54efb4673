//! The operator's decisions about one plugin.

use std::sync::Arc;

use gaugelet_manifest::{Grants, Manifest};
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
