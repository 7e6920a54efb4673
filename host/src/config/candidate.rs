//! A plugin that the flags and the config select: its spec, or the reason why it has none.

use anyhow::anyhow;

use super::spec::PluginSpec;

/// The plugin with which an operator publishes container labels.
pub const LABEL_EXPORTER: &str = "containers";

pub struct Candidate {
    pub name: String,
    /// Whether the plugin is in the directory and has no config entry. Such a plugin gives way in a clash.
    pub is_unlisted: bool,
    pub outcome: Result<PluginSpec, ResolveError>,
    /// For a plugin from a registry, the version that last ran. It runs on if the newer one is refused.
    pub fallback: Option<PluginSpec>,
}

pub enum ResolveError {
    /// The plugin's file is gone, or its signature is no longer trusted.
    Missing(anyhow::Error),
    /// The plugin's file, settings or grants are wrong.
    Unfit(anyhow::Error),
    /// The daemon has yet to ask the registry.
    NotPulledYet,
}

impl Candidate {
    /// The labels that a refused exporter would publish must stay secret.
    pub fn is_refused_label_exporter(&self) -> bool {
        self.name == LABEL_EXPORTER && self.outcome.is_err()
    }
}

impl ResolveError {
    pub fn context(self, context: String) -> ResolveError {
        match self {
            ResolveError::Missing(error) => ResolveError::Missing(error.context(context)),
            ResolveError::Unfit(error) => ResolveError::Unfit(error.context(context)),
            ResolveError::NotPulledYet => ResolveError::NotPulledYet,
        }
    }

    pub fn into_error(self) -> anyhow::Error {
        match self {
            ResolveError::Missing(error) | ResolveError::Unfit(error) => error,
            ResolveError::NotPulledYet => anyhow!("it has not been pulled yet"),
        }
    }
}
