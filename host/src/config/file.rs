//! The config file, as it is written.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use gaugelet_manifest::units::some_duration;
use gaugelet_model::snapshot::Filter;
use indexmap::IndexMap;
use serde::Deserialize;

use super::drop_ins;
use super::entry::{PluginDefaults, PluginEntry};
use super::history::HistorySection;
use super::lists::one_or_many;
use super::paths::expand_home;
use super::push::PushSection;
use super::remotes::{RegistriesSection, is_remote};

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
    pub registries: RegistriesSection,
    pub plugin_defaults: PluginDefaults,
    pub plugins: IndexMap<String, PluginEntry>,
}

impl ConfigFile {
    pub fn read_or_default(path: Option<&Path>) -> Result<ConfigFile> {
        let Some(path) = path else { return Ok(ConfigFile::default()) };
        let mut config: ConfigFile = drop_ins::read_with(path)?;
        // Relative paths start from the file, so that they mean the same wherever the daemon is started.
        let directory = path.parent().unwrap_or(Path::new(""));
        for path in config.paths() {
            if path != Path::new("none") && !is_remote(path) {
                *path = directory.join(expand_home(path).context("config")?);
            }
        }
        Ok(config)
    }

    fn paths(&mut self) -> Vec<&mut PathBuf> {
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
        paths.into_iter().flatten().chain(&mut self.registries.trusted_keys).collect()
    }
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
