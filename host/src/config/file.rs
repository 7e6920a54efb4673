//! The config file.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

use super::home::expand_home;
use super::push::PushSection;
use gaugelet_manifest::toml_text;
use gaugelet_manifest::units::some_duration;
use gaugelet_model::snapshot::Filter;
use gaugelet_sandbox::{Grants, Limits};

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    pub listen: Option<String>,
    pub web_config: Option<PathBuf>,
    pub bearer_token_file: Option<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    pub allowed_hosts: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub allowed_origins: Vec<String>,
    pub push: PushSection,
    #[serde(deserialize_with = "some_duration")]
    pub interval: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    pub request_deadline: Option<Duration>,
    pub root: Option<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    pub docker: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub cri: Vec<String>,
    pub kubelet: Option<String>,
    pub workloads: Filter,
    pub max_workloads: Option<NonZeroUsize>,
    pub nvml: Option<PathBuf>,
    #[serde(deserialize_with = "some_duration")]
    pub nvml_deadline: Option<Duration>,
    pub hpc_job_mapping_dir: Option<PathBuf>,
    pub cache_dir: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub plugin_dir: Option<PathBuf>,
    pub plugins: IndexMap<String, PluginEntry>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PluginEntry {
    /// `None` for a plugin of the bundle or of the directory.
    pub file: Option<PathBuf>,
    pub enabled: Option<bool>,
    pub settings: toml::Table,
    pub grants: GrantsEntry,
    pub limits: Limits,
    #[serde(deserialize_with = "some_hash")]
    pub sha256: Option<String>,
    pub workloads: Filter,
    pub metric_prefix: String,
    pub route_prefix: String,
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
        }
    }
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<ConfigFile> {
        let read = || {
            let text =
                String::from_utf8(std::fs::read(path)?).map_err(|_| anyhow!("not UTF-8 text"))?;
            toml_text::parse(&text).map_err(|error| anyhow!(error))
        };
        let mut config: ConfigFile =
            read().with_context(|| format!("config file {}", path.display()))?;
        // A path in the file means the same wherever the daemon is started.
        let beside = path.parent().unwrap_or(Path::new(""));
        let files = config.plugins.values_mut().map(|entry| &mut entry.file);
        // A library's bare name is for the dynamic loader to find.
        let library = config.nvml.as_mut().filter(|library| library.components().count() > 1);
        for path in files
            .chain([
                &mut config.root,
                &mut config.hpc_job_mapping_dir,
                &mut config.cache_dir,
                &mut config.state_dir,
                &mut config.plugin_dir,
                &mut config.web_config,
                &mut config.bearer_token_file,
            ])
            .chain(config.push.paths())
            .flatten()
            .chain(library)
        {
            if path != Path::new("none") {
                let expanded = expand_home(path).map_err(|error| anyhow!("config: {error}"))?;
                *path = beside.join(expanded);
            }
        }
        Ok(config)
    }
}

fn some_hash<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let is_hash = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash.then_some(Some(text)).ok_or_else(|| {
        serde::de::Error::custom("expected 64 hexadecimal digits, as `plugin inspect` shows")
    })
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Either {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Either::deserialize(deserializer)? {
        Either::One(one) => vec![one],
        Either::Many(many) => many,
    })
}
