//! The settings in force: flags, over the config file, over the defaults.

mod file;
mod plugins;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;

use self::file::ConfigFile;
pub use self::plugins::Chosen;
use crate::sandbox::Cache;
use crate::sources::{docker, gpu};
use crate::units;

/// Half of Prometheus's default scrape timeout.
const DEFAULT_REQUEST_DEADLINE: Duration = Duration::from_secs(5);

const DEFAULT_NVML_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Args, Clone, Default)]
pub struct PluginFlags {
    /// TOML config file; flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Load this plugin; repeatable [default: the bundle, and the config's plugins; for `run`, crunchstat]
    #[arg(long = "plugin", value_name = "NAME|FILE.wasm")]
    plugins: Vec<String>,
    /// Give a plugin a setting; repeatable
    #[arg(long = "set", value_name = "PLUGIN.KEY=VALUE")]
    assignments: Vec<String>,
}

#[derive(Args, Clone, Default)]
pub struct CollectFlags {
    #[command(flatten)]
    plugins: PluginFlags,
    /// Where proc/ and sys/ are: the host seen from a container, or a captured tree [default: /]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Docker engine to take names from; repeatable [default: DOCKER_HOST, else the usual sockets; for `run`, none]
    #[arg(long, value_name = "URL|none")]
    docker: Vec<String>,
    /// NVIDIA's management library [default: libnvidia-ml.so.1]
    #[arg(long, value_name = "FILE|none")]
    nvml: Option<PathBuf>,
    /// The timer's period [default: 10s; for `once` and `run`, 1s]
    #[arg(long, value_name = "DURATION", value_parser = units::parse_nonzero_duration)]
    interval: Option<Duration>,
    /// Where compiled plugins are kept [default: ~/.cache/gaugelet/compiled]
    #[arg(long, value_name = "DIR|none")]
    cache_dir: Option<PathBuf>,
}

pub struct Config {
    pub listen: Option<String>,
    pub interval: Option<Duration>,
    pub request_deadline: Duration,
    pub root: PathBuf,
    pub docker_urls: Vec<String>,
    pub nvml: Option<PathBuf>,
    pub nvml_deadline: Duration,
    pub cache_dir: Option<PathBuf>,
    pub plugins: Vec<Chosen>,
}

impl PluginFlags {
    pub fn resolve(&self) -> Result<Vec<Chosen>> {
        plugins::choose(&self.plugins, &self.assignments, &self.read_file()?.plugins)
    }

    fn read_file(&self) -> Result<ConfigFile> {
        Ok(self.config.as_deref().map(ConfigFile::read).transpose()?.unwrap_or_default())
    }
}

impl CollectFlags {
    /// `assignments` are as `--set` takes them.
    pub fn with_settings(assignments: Vec<String>) -> CollectFlags {
        CollectFlags {
            plugins: PluginFlags { assignments, ..PluginFlags::default() },
            ..CollectFlags::default()
        }
    }

    /// For watching one workload, with the plugins named or else `default`, and with `also`.
    pub fn resolve_for_one(mut self, default: &str, also: Option<&str>) -> Result<Config> {
        let named = &mut self.plugins.plugins;
        if named.is_empty() {
            named.push(default.to_owned());
        }
        named.extend(also.filter(|also| !named.iter().any(|name| name == also)).map(str::to_owned));
        // Listing every container would take longer than all the rest of a short run.
        let mut file = self.plugins.read_file()?;
        if file.docker.is_empty() {
            file.docker.push("none".to_owned());
        }
        self.resolve_over(file)
    }

    pub fn resolve(self) -> Result<Config> {
        let file = self.plugins.read_file()?;
        self.resolve_over(file)
    }

    fn resolve_over(self, file: ConfigFile) -> Result<Config> {
        let nvml = self.nvml.or(file.nvml).unwrap_or_else(|| gpu::DEFAULT_LIBRARY.into());
        let root = self.root.or(file.root).unwrap_or_else(|| "/".into());
        let root = root.canonicalize().with_context(|| format!("root {}", root.display()))?;
        ensure!(
            root.join("sys").is_dir() || root.join("proc").is_dir(),
            "root {}: it holds neither proc/ nor sys/",
            root.display()
        );
        let cache_dir = self.cache_dir.or(file.cache_dir).or_else(Cache::default_directory);
        Ok(Config {
            listen: file.listen,
            interval: self.interval.or(file.interval),
            request_deadline: file.request_deadline.unwrap_or(DEFAULT_REQUEST_DEADLINE),
            root,
            docker_urls: docker_urls(if self.docker.is_empty() {
                file.docker
            } else {
                self.docker
            })?,
            nvml: Some(nvml).filter(|library| library != Path::new("none")),
            nvml_deadline: file.nvml_deadline.unwrap_or(DEFAULT_NVML_DEADLINE),
            cache_dir: cache_dir.filter(|directory| directory != Path::new("none")),
            plugins: plugins::choose(
                &self.plugins.plugins,
                &self.plugins.assignments,
                &file.plugins,
            )?,
        })
    }
}

pub fn docker_urls(addresses: Vec<String>) -> Result<Vec<String>> {
    match &addresses[..] {
        [] => Ok(docker::default_urls()),
        [only] if only == "none" => Ok(Vec::new()),
        _ if addresses.iter().any(|address| address == "none") => {
            bail!("docker: `none` cannot stand beside an address")
        }
        _ => addresses
            .iter()
            .map(|address| docker::engine_url(address).map_err(|error| anyhow!("docker: {error}")))
            .collect(),
    }
}
