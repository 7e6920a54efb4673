//! What the config file says about a plugin, as it is written.

use std::path::PathBuf;
use std::time::Duration;

use gaugelet_manifest::Grants;
use gaugelet_manifest::units::{some_duration, some_size};
use gaugelet_model::metrics::FamilyFilter;
use gaugelet_model::snapshot::Filter;
use gaugelet_sandbox::Limits;
use serde::{Deserialize, Deserializer};

use super::lists::one_or_many;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PluginEntry {
    /// A path or an `oci://` reference. `None` for a plugin of the bundle or of the directory.
    pub file: Option<PathBuf>,
    pub enabled: Option<bool>,
    pub settings: toml::Table,
    pub grants: GrantsEntry,
    pub limits: LimitsEntry,
    #[serde(deserialize_with = "hashes")]
    pub sha256: Vec<String>,
    #[serde(deserialize_with = "some_duration")]
    pub interval: Option<Duration>,
    pub workloads: Filter,
    pub metrics: FamilyFilter,
    #[serde(deserialize_with = "one_or_many")]
    pub adds_labels_to: Vec<String>,
    pub metric_prefix: String,
    pub route_prefix: String,
}

/// For every plugin that is not bundled, where its entry leaves a key out.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PluginDefaults {
    pub grants: GrantsEntry,
    pub limits: LimitsEntry,
}

/// A kind of grant that is left out keeps its default.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GrantsEntry {
    env: Option<Vec<String>>,
    mounts: Option<Vec<String>>,
    commands: Option<bool>,
    logs: Option<bool>,
    labels: Option<Vec<String>>,
    metrics: Option<Vec<String>>,
    files: Option<Vec<String>>,
}

impl GrantsEntry {
    pub fn over(&self, default: &Grants) -> Grants {
        Grants {
            env: self.env.as_ref().unwrap_or(&default.env).clone(),
            mounts: self.mounts.as_ref().unwrap_or(&default.mounts).clone(),
            commands: self.commands.unwrap_or(default.commands),
            logs: self.logs.unwrap_or(default.logs),
            labels: self.labels.as_ref().unwrap_or(&default.labels).clone(),
            metrics: self.metrics.as_ref().unwrap_or(&default.metrics).clone(),
            files: self.files.as_ref().unwrap_or(&default.files).clone(),
        }
    }
}

/// A limit that is left out keeps its default. [`Limits`] says what each means.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LimitsEntry {
    #[serde(deserialize_with = "some_duration")]
    time: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    route_time: Option<Duration>,
    #[serde(deserialize_with = "some_size")]
    memory: Option<usize>,
    series: Option<usize>,
    #[serde(deserialize_with = "some_size")]
    output: Option<usize>,
    #[serde(deserialize_with = "some_size")]
    log: Option<usize>,
    #[serde(deserialize_with = "some_size")]
    log_rate: Option<usize>,
    label_sets: Option<usize>,
    #[serde(deserialize_with = "some_size")]
    state: Option<usize>,
    #[serde(deserialize_with = "some_size")]
    state_rate: Option<usize>,
    #[serde(deserialize_with = "some_duration")]
    compile_time: Option<Duration>,
    #[serde(deserialize_with = "some_size")]
    compile_memory: Option<usize>,
}

impl LimitsEntry {
    pub fn over(&self, default: &Limits) -> Limits {
        Limits {
            time: self.time.unwrap_or(default.time),
            route_time: self.route_time.unwrap_or(default.route_time),
            memory: self.memory.unwrap_or(default.memory),
            series: self.series.unwrap_or(default.series),
            output: self.output.unwrap_or(default.output),
            log: self.log.unwrap_or(default.log),
            log_rate: self.log_rate.unwrap_or(default.log_rate),
            label_sets: self.label_sets.unwrap_or(default.label_sets),
            state: self.state.unwrap_or(default.state),
            state_rate: self.state_rate.unwrap_or(default.state_rate),
            compile_time: self.compile_time.unwrap_or(default.compile_time),
            compile_memory: self.compile_memory.unwrap_or(default.compile_memory),
        }
    }
}

fn hashes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let hashes: Vec<String> = one_or_many(deserializer)?;
    let is_hash = |text: &String| text.len() == 64 && text.bytes().all(|b| b.is_ascii_hexdigit());
    if hashes.is_empty() || !hashes.iter().all(is_hash) {
        return Err(serde::de::Error::custom(
            "expected 64 hexadecimal digits, as `plugin inspect` shows",
        ));
    }
    Ok(hashes)
}
