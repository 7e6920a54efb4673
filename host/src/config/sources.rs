//! The settings of the sources: what to read, and which runtimes to ask for names.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gaugelet_model::snapshot::Filter;
use gaugelet_sources::gpu;
use gaugelet_sources::runtimes::{Socket, docker};

use super::file::ConfigFile;
use super::flags::SourceFlags;
use super::paths::unless_none;

const DEFAULT_NVML_DEADLINE: Duration = Duration::from_secs(10);
const DEFAULT_MAX_WORKLOADS: usize = 10_500;
const CRI_SOCKETS: [&str; 5] = [
    "run/containerd/containerd.sock",
    "run/k3s/containerd/containerd.sock",
    "run/k0s/containerd.sock",
    "var/snap/microk8s/common/run/containerd.sock",
    "run/crio/crio.sock",
];
const KUBELET_SOCKET: &str = "var/lib/kubelet/pod-resources/kubelet.sock";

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
    /// Set by a command that makes one collection, and so has no use for endings.
    pub is_read_once: bool,
}

impl SourceFlags {
    pub fn resolve(self, config: Option<&Path>) -> Result<SourceConfig> {
        self.resolve_over(&ConfigFile::read_or_default(config)?)
    }

    pub(super) fn resolve_over(self, file: &ConfigFile) -> Result<SourceConfig> {
        let root = self.root.or(file.root.clone()).unwrap_or_else(|| "/".into());
        let root = root.canonicalize().with_context(|| format!("root {}", root.display()))?;
        ensure!(
            root.join("sys").is_dir() || root.join("proc").is_dir(),
            "root {}: it holds neither proc/ nor sys/",
            root.display()
        );
        let cri = if self.cri.is_empty() { &file.cri } else { &self.cri };
        let docker = if self.docker.is_empty() { file.docker.clone() } else { self.docker };
        let kubelet = self.kubelet.or(file.kubelet.clone());
        let nvml = self.nvml.or(file.nvml.clone()).unwrap_or_else(|| gpu::DEFAULT_LIBRARY.into());
        let max_workloads = self.max_workloads.or(file.max_workloads);
        Ok(SourceConfig {
            cri: sockets("cri", cri, &CRI_SOCKETS, &root)?,
            kubelet: sockets("kubelet", kubelet.as_slice(), &[KUBELET_SOCKET], &root)?.pop(),
            docker_urls: docker_urls(docker, &root)?,
            root,
            filter: file.workloads.clone(),
            max_workloads: max_workloads.map_or(DEFAULT_MAX_WORKLOADS, Into::into),
            nvml: unless_none(Some(nvml)),
            nvml_deadline: file.nvml_deadline.unwrap_or(DEFAULT_NVML_DEADLINE),
            hpc_job_mapping_dir: unless_none(
                self.hpc_job_mapping_dir.or(file.hpc_job_mapping_dir.clone()),
            ),
            interval: self.interval.or(file.interval),
            is_read_once: false,
        })
    }
}

/// The sockets at `addresses`, or with no address the `defaults` under `root`. `key` names the setting in an error.
fn sockets(key: &str, addresses: &[String], defaults: &[&str], root: &Path) -> Result<Vec<Socket>> {
    let named = |address: &String| {
        let path = address.strip_prefix("unix://").unwrap_or(address);
        ensure!(
            path.starts_with('/'),
            "{key}: `{address}` is not a socket: expected /PATH, unix:///PATH, or none by itself"
        );
        Ok(Socket { path: path.into(), is_named: true })
    };
    match addresses {
        [] => Ok(defaults
            .iter()
            .map(|path| Socket { path: root.join(path), is_named: false })
            .collect()),
        [only] if only == "none" => Ok(Vec::new()),
        _ => addresses.iter().map(named).collect(),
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
