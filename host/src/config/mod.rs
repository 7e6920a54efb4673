//! The settings in force: flags, over the config file, over the defaults.

mod file;
mod flags;
mod home;
mod plugins;
mod push;
mod spec;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use self::file::ConfigFile;
pub use self::flags::{CollectFlags, PluginFlags, SourceFlags};
pub use self::home::with_expanded_paths;
pub use self::plugins::{Candidate, ResolveError, Selection};
pub use self::push::PushFlags;
use self::push::PushSection;
pub use self::spec::PluginSpec;
use gaugelet_model::snapshot::Filter;
use gaugelet_outputs::http::{AccessFiles, AllowedSites};
use gaugelet_sources::gpu;
use gaugelet_sources::runtimes::{Socket, docker};

/// Half of Prometheus's default scrape timeout.
pub const DEFAULT_REQUEST_DEADLINE: Duration = Duration::from_secs(5);

const DEFAULT_NVML_DEADLINE: Duration = Duration::from_secs(10);

const DEFAULT_MAX_WORKLOADS: usize = 12_000;
const CRI_SOCKETS: [&str; 5] = [
    "run/containerd/containerd.sock",
    "run/k3s/containerd/containerd.sock",
    "run/k0s/containerd.sock",
    "var/snap/microk8s/common/run/containerd.sock",
    "run/crio/crio.sock",
];
const KUBELET_SOCKET: &str = "var/lib/kubelet/pod-resources/kubelet.sock";

pub struct Config {
    pub listen: Option<String>,
    pub access: AccessFiles,
    pub allowed_sites: AllowedSites,
    pub push: PushSection,
    pub request_deadline: Duration,
    pub sources: SourceConfig,
    pub cache_dir: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    /// Those that must load.
    pub plugins: Vec<PluginSpec>,
    /// The plugin directory's, which may fail one by one.
    pub found: Vec<Candidate>,
    pub reloading: Reloading,
}

pub struct SourceConfig {
    pub root: PathBuf,
    pub docker_urls: Vec<String>,
    pub cri: Vec<Socket>,
    pub kubelet: Option<Socket>,
    pub filter: Filter,
    pub max_workloads: usize,
    pub nvml: Option<PathBuf>,
    pub nvml_deadline: Duration,
    pub hpc_job_mapping_dir: Option<PathBuf>,
    pub interval: Option<Duration>,
}

/// What it takes to choose the plugins again.
#[derive(Clone)]
pub struct Reloading {
    pub selection: Selection,
    flags: PluginFlags,
    /// The config file at start, without its plugins.
    rest: ConfigFile,
}

impl PluginFlags {
    /// For a trial of the plugins, which needs no machine to read and keeps no state.
    pub fn resolve(self) -> Result<Config> {
        let file = ConfigFile { root: None, state_dir: None, ..read_file(self.config.as_deref())? };
        CollectFlags { plugins: self, ..CollectFlags::default() }.resolve_over(file, None)
    }
}

/// Patterns for the label keys that a config file exports, for a command that loads no plugin.
pub fn exported_labels(config: Option<&Path>) -> Result<Vec<String>> {
    Ok(Reloading::new(&PluginFlags::default(), read_file(config)?)?.selection.exported_labels())
}

fn read_file(path: Option<&Path>) -> Result<ConfigFile> {
    Ok(path.map(ConfigFile::read).transpose()?.unwrap_or_default())
}

impl Reloading {
    fn new(flags: &PluginFlags, file: ConfigFile) -> Result<Reloading> {
        let mut selection = Selection::new(&flags.plugins, &flags.assignments)?;
        selection.takes_directory |= flags.plugin_dir.is_some();
        let mut reloading =
            Reloading { selection, flags: flags.clone(), rest: ConfigFile::default() };
        reloading.rest = reloading.take_plugins(file);
        Ok(reloading)
    }

    /// Returns the rest of the file.
    fn take_plugins(&mut self, mut file: ConfigFile) -> ConfigFile {
        self.selection.entries = std::mem::take(&mut file.plugins);
        self.selection.directory = self.flags.plugin_dir.clone().or(file.plugin_dir.take());
        file
    }

    fn choose_at_start(&self) -> Result<(Vec<PluginSpec>, Vec<Candidate>)> {
        let choices = self.selection.choose()?;
        choices.unmatched.iter().for_each(|remark| tracing::warn!("{remark}"));
        let named = choices.named.into_iter().map(|candidate| {
            candidate
                .outcome
                .map_err(|(ResolveError::Missing(error) | ResolveError::Unfit(error))| error)
        });
        Ok((named.collect::<Result<_>>()?, choices.found))
    }

    /// Reads the plugins' files again and, with `with_config`, the config file. On an error nothing changes.
    pub fn choose(&mut self, with_config: bool) -> Result<Vec<Candidate>> {
        let mut next = self.clone();
        if with_config && next.take_plugins(read_file(self.flags.config.as_deref())?) != self.rest {
            tracing::warn!(
                "config: only `plugins` and `plugin_dir` are reloaded; the other changes need a restart"
            );
        }
        let choices = next.selection.choose()?;
        choices
            .unmatched
            .iter()
            .filter(|_| with_config)
            .for_each(|remark| tracing::warn!("{remark}"));
        *self = next;
        Ok(choices.named.into_iter().chain(choices.found).collect())
    }
}

impl SourceFlags {
    pub fn resolve(self, config: Option<&Path>) -> Result<SourceConfig> {
        self.resolve_over(&read_file(config)?)
    }

    fn resolve_over(self, file: &ConfigFile) -> Result<SourceConfig> {
        let nvml = self.nvml.or(file.nvml.clone()).unwrap_or_else(|| gpu::DEFAULT_LIBRARY.into());
        let root = self.root.or(file.root.clone()).unwrap_or_else(|| "/".into());
        let root = root.canonicalize().with_context(|| format!("root {}", root.display()))?;
        ensure!(
            root.join("sys").is_dir() || root.join("proc").is_dir(),
            "root {}: it holds neither proc/ nor sys/",
            root.display()
        );
        Ok(SourceConfig {
            cri: sockets(
                "cri",
                if self.cri.is_empty() { &file.cri } else { &self.cri },
                &CRI_SOCKETS,
                &root,
            )?,
            kubelet: sockets(
                "kubelet",
                self.kubelet.or(file.kubelet.clone()).as_slice(),
                &[KUBELET_SOCKET],
                &root,
            )?
            .pop(),
            filter: file.workloads.clone(),
            max_workloads: self
                .max_workloads
                .or(file.max_workloads)
                .map_or(DEFAULT_MAX_WORKLOADS, Into::into),
            docker_urls: docker_urls(
                if self.docker.is_empty() { file.docker.clone() } else { self.docker },
                &root,
            )?,
            root,
            nvml: unless_none(Some(nvml)),
            nvml_deadline: file.nvml_deadline.unwrap_or(DEFAULT_NVML_DEADLINE),
            hpc_job_mapping_dir: unless_none(
                self.hpc_job_mapping_dir.or(file.hpc_job_mapping_dir.clone()),
            ),
            interval: self.interval.or(file.interval),
        })
    }
}

impl CollectFlags {
    /// For watching one workload, with the plugins named or else `default`, and with `also`.
    pub fn resolve_for_one(mut self, default: &str, also: Option<&str>) -> Result<Config> {
        let named = &mut self.plugins.plugins;
        if named.is_empty() {
            named.push(default.to_owned());
        }
        named.extend(also.filter(|also| !named.iter().any(|name| name == also)).map(str::to_owned));
        // Listing every container would take longer than all the rest of a short run.
        let mut file = read_file(self.plugins.config.as_deref())?;
        for addresses in
            [&mut file.docker, &mut file.cri].into_iter().filter(|addresses| addresses.is_empty())
        {
            addresses.push("none".to_owned());
        }
        self.resolve_over(file, None)
    }

    pub fn resolve(self) -> Result<Config> {
        let file = read_file(self.plugins.config.as_deref())?;
        self.resolve_over(file, None)
    }

    /// Only the daemon has a state directory unasked. A trial with `once` would add to its totals.
    pub fn resolve_for_daemon(self) -> Result<Config> {
        let file = read_file(self.plugins.config.as_deref())?;
        self.resolve_over(file, own_directory("STATE_DIRECTORY", "XDG_STATE_HOME", ".local/state"))
    }

    fn resolve_over(self, file: ConfigFile, default_state_dir: Option<PathBuf>) -> Result<Config> {
        let sources = self.sources.resolve_over(&file)?;
        let reloading = Reloading::new(&self.plugins, file)?;
        let ((plugins, found), file) = (reloading.choose_at_start()?, reloading.rest.clone());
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
            state_dir: unless_none(self.state_dir.or(file.state_dir).or(default_state_dir)),
            plugins,
            found,
            reloading,
        })
    }
}

pub fn cache_directory() -> Option<PathBuf> {
    own_directory("CACHE_DIRECTORY", "XDG_CACHE_HOME", ".cache")
}

/// The one that systemd gives, or else ours in the user's.
fn own_directory(systemds: &str, users: &str, in_home: &str) -> Option<PathBuf> {
    let variable =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let users = || variable(users).or_else(|| Some(variable("HOME")?.join(in_home)));
    variable(systemds).or_else(|| Some(users()?.join("gaugelet")))
}

fn unless_none(path: Option<PathBuf>) -> Option<PathBuf> {
    path.filter(|path| path != Path::new("none"))
}

fn sockets(key: &str, given: &[String], usual: &[&str], root: &Path) -> Result<Vec<Socket>> {
    let named = |address: &String| {
        let path = address.strip_prefix("unix://").unwrap_or(address);
        ensure!(
            path.starts_with('/'),
            "{key}: `{address}` is not a socket: expected /PATH, unix:///PATH, or none by itself"
        );
        Ok(Socket { path: path.into(), is_named: true })
    };
    match given {
        [] => {
            Ok(usual.iter().map(|path| Socket { path: root.join(path), is_named: false }).collect())
        }
        [only] if only == "none" => Ok(Vec::new()),
        _ => given.iter().map(named).collect(),
    }
}

pub fn docker_urls(addresses: Vec<String>, root: &Path) -> Result<Vec<String>> {
    match &addresses[..] {
        [] => Ok(docker::default_urls(root)),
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
