//! The config file, as it is written.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use gaugelet_manifest::units::some_duration;
use gaugelet_manifest::{Grants, toml_text};
use gaugelet_model::snapshot::Filter;
use gaugelet_sandbox::Limits;
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

use super::history::HistorySection;
use super::paths::expand_home;
use super::push::PushSection;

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
    pub history: HistorySection,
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
    #[serde(deserialize_with = "some_sha256")]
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

impl ConfigFile {
    pub fn read_or_default(path: Option<&Path>) -> Result<ConfigFile> {
        let Some(path) = path else { return Ok(ConfigFile::default()) };
        let read = || -> Result<ConfigFile> {
            let text = String::from_utf8(std::fs::read(path)?).ok().context("not UTF-8 text")?;
            Ok(toml_text::parse(&text)?)
        };
        let mut config = read().with_context(|| format!("config file {}", path.display()))?;
        // Relative paths start from the file, so that they mean the same wherever the daemon is started.
        let directory = path.parent().unwrap_or(Path::new(""));
        for path in config.paths().into_iter().flatten() {
            if path != Path::new("none") {
                *path = directory.join(expand_home(path).context("config")?);
            }
        }
        Ok(config)
    }

    fn paths(&mut self) -> Vec<&mut Option<PathBuf>> {
        let mut paths = vec![
            &mut self.root,
            &mut self.hpc_job_mapping_dir,
            &mut self.cache_dir,
            &mut self.state_dir,
            &mut self.plugin_dir,
            &mut self.web_config,
            &mut self.bearer_token_file,
        ];
        paths.extend(self.plugins.values_mut().map(|entry| &mut entry.file));
        paths.extend(self.push.paths());
        // A library's bare name is left for the dynamic loader to find.
        if self.nvml.as_ref().is_some_and(|library| library.components().count() > 1) {
            paths.push(&mut self.nvml);
        }
        paths
    }
}

fn some_sha256<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text.len() != 64 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(serde::de::Error::custom(
            "expected 64 hexadecimal digits, as `plugin inspect` shows",
        ));
    }
    Ok(Some(text))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_in_utf_16_or_latin_1_is_refused_for_its_encoding() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [&b"\xff\xfe#\0\n\0"[..], b"# caf\xe9\n"] {
            std::fs::write(&file, bytes).unwrap();
            let error = ConfigFile::read_or_default(Some(file.path())).err().unwrap();
            let expected = format!("config file {}: not UTF-8 text", file.path().display());
            assert_eq!(format!("{error:#}"), expected);
        }
    }
}
