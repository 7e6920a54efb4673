//! The settings in force. A flag overrides the config file, which overrides the defaults.
//!
//! A plugin's way from here: the `PluginSelection` says which plugins are wanted, and reads each into a
//! [`Candidate`] with a [`PluginSpec`]. The `loader` compiles that spec and starts it.

mod candidate;
mod drop_ins;
mod entry;
mod file;
mod flags;
mod history;
mod lists;
mod paths;
mod push;
mod reloading;
mod remotes;
mod selection;
mod sources;
mod spec;
pub mod xdg;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use gaugelet_outputs::http::{AccessFiles, AllowedSites};

pub use self::candidate::{Candidate, ResolveError};
use self::file::ConfigFile;
pub use self::flags::{CollectFlags, PluginFlags, RegistryFlags, SourceFlags};
pub use self::history::{HistoryConfig, find_history};
pub use self::paths::{cache_directory, with_expanded_paths};
use self::paths::{state_directory, unless_none};
pub use self::push::PushFlags;
use self::push::PushSection;
pub use self::reloading::Reloading;
pub use self::remotes::{Remotes, is_remote};
pub use self::sources::{SourceConfig, docker_urls};
pub use self::spec::PluginSpec;

/// Half of Prometheus's default scrape timeout.
pub const DEFAULT_REQUEST_DEADLINE: Duration = Duration::from_secs(5);

pub struct Config {
    pub listen: Option<String>,
    pub access: AccessFiles,
    pub allowed_sites: AllowedSites,
    pub push: PushSection,
    pub request_deadline: Duration,
    pub sources: SourceConfig,
    pub cache_dir: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    /// `None` if history is switched off.
    pub history: Option<HistoryConfig>,
    /// The plugins that must load.
    pub plugins: Vec<PluginSpec>,
    /// The plugin directory's plugins, any of which may fail without stopping the others.
    pub found: Vec<Candidate>,
    /// The plugins that label workloads, each with patterns for the plugins whose series get its labels.
    pub labellers: BTreeMap<String, Vec<String>>,
    pub reloading: Reloading,
}

/// Patterns for the label keys that a config file exports, for a command that loads no plugin.
pub fn exported_labels(config: Option<&Path>) -> Result<Vec<String>> {
    let file = ConfigFile::read_or_default(config)?;
    Ok(Reloading::new(PluginFlags::default(), file, None)?.selection.exported_labels())
}

impl RegistryFlags {
    /// For a command that only asks a registry.
    pub fn resolve(&self, config: Option<&Path>) -> Result<Remotes> {
        let mut remotes = Remotes::new(None);
        remotes.configure(ConfigFile::read_or_default(config)?.registries, self)?;
        Ok(remotes)
    }
}

impl PluginFlags {
    /// Resolves the config for trying plugins out, which reads no machine and keeps no state.
    pub fn resolve(self) -> Result<Config> {
        let flags = CollectFlags { plugins: self, ..CollectFlags::default() };
        let file = ConfigFile { root: None, state_dir: None, ..flags.read_file()? };
        flags.resolve_over(file)
    }
}

impl CollectFlags {
    pub fn resolve(self) -> Result<Config> {
        let file = self.read_file()?;
        self.resolve_over(file)
    }

    /// Only the daemon has a state directory by default, since a trial with `once` would add to its totals.
    pub fn resolve_for_daemon(mut self) -> Result<Config> {
        let file = self.read_file()?;
        self.state_dir = self.state_dir.or(file.state_dir.clone()).or_else(state_directory);
        self.plugins.follows_registries = true;
        self.resolve_over(file)
    }

    /// Resolves the config for watching one workload. The plugin `default` loads if the flags name none,
    /// and the plugin `also` loads in any case.
    pub fn resolve_for_one(mut self, default: &str, also: Option<&str>) -> Result<Config> {
        let named = &mut self.plugins.plugins;
        if named.is_empty() {
            named.push(default.to_owned());
        }
        if let Some(also) = also
            && !named.iter().any(|name| name == also)
        {
            named.push(also.to_owned());
        }
        // No runtime is asked by default. Listing every container would take longer than all the rest of a short run.
        let mut file = self.read_file()?;
        for addresses in [&mut file.docker, &mut file.cri] {
            if addresses.is_empty() {
                addresses.push("none".to_owned());
            }
        }
        self.resolve_over(file)
    }

    fn read_file(&self) -> Result<ConfigFile> {
        ConfigFile::read_or_default(self.plugins.config.as_deref())
    }

    /// Resolves the config for `top`, which loads none of the operator's plugins and keeps no state.
    pub fn resolve_without_plugins(self) -> Result<Config> {
        let file = self.read_file()?;
        Ok(Config { state_dir: None, ..self.resolve_settings(file)? })
    }

    fn resolve_over(self, file: ConfigFile) -> Result<Config> {
        let config = self.resolve_settings(file)?;
        let candidates = config.reloading.selection.choose()?;
        for warning in &candidates.warnings {
            tracing::warn!("{warning}");
        }
        let all = candidates.required.iter().chain(&candidates.found);
        let labellers = config.reloading.selection.labellers_among(all);
        let required = candidates.required.into_iter();
        let plugins = required.map(|candidate| candidate.outcome.map_err(ResolveError::into_error));
        let plugins = plugins.collect::<Result<_>>()?;
        Ok(Config { plugins, found: candidates.found, labellers, ..config })
    }

    /// Resolves everything but the plugins.
    fn resolve_settings(self, file: ConfigFile) -> Result<Config> {
        let sources = self.sources.resolve_over(&file)?;
        // Only a daemon on a live machine writes in the state directory unasked.
        let is_daemon = self.plugins.follows_registries && self.plugins.is_for_daemon;
        let own_state_dir = unless_none(self.state_dir.clone()).filter(|_| is_daemon);
        let reloading = Reloading::new(self.plugins, file, own_state_dir)?;
        let file = reloading.fixed.clone();
        let default_cache_dir = || Some(cache_directory()?.join("compiled"));
        Ok(Config {
            listen: file.listen,
            access: AccessFiles {
                web_config: file.web_config,
                bearer_tokens: file.bearer_token_file,
            },
            allowed_sites: AllowedSites {
                hosts: file.allowed_hosts,
                origins: file.allowed_origins,
            },
            push: file.push,
            request_deadline: file.request_deadline.unwrap_or(DEFAULT_REQUEST_DEADLINE),
            sources,
            cache_dir: unless_none(self.cache_dir.or(file.cache_dir).or_else(default_cache_dir)),
            state_dir: unless_none(self.state_dir.or(file.state_dir)),
            history: file.history.0,
            plugins: Vec::new(),
            found: Vec::new(),
            labellers: BTreeMap::new(),
            reloading,
        })
    }
}
