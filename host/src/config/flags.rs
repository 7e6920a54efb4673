//! The flags that several commands share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use gaugelet_manifest::units;

#[derive(Args, Clone, Default)]
pub struct RegistryFlags {
    /// Take only plugins that this public key has signed from registries; repeatable
    #[arg(long = "trusted-key", value_name = "FILE")]
    pub trusted_keys: Vec<PathBuf>,
    /// Ask this registry without TLS, as one on loopback is; repeatable
    #[arg(long, value_name = "HOST:PORT")]
    pub plain_http: Vec<String>,
}

#[derive(Args, Clone, Default)]
pub struct PluginFlags {
    /// TOML config file; flags win over it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Load this plugin; repeatable [default: the bundle, and the config's plugins; for `run`, crunchstat]
    #[arg(long = "plugin", value_name = "NAME|FILE.wasm|oci://REF")]
    pub plugins: Vec<String>,
    /// Load every NAME.wasm in this directory too
    #[arg(long, value_name = "DIR")]
    pub plugin_dir: Option<PathBuf>,
    /// Give a plugin a setting; repeatable
    #[arg(long = "set", value_name = "PLUGIN.KEY=VALUE")]
    pub assignments: Vec<String>,
    #[command(flatten)]
    pub registries: RegistryFlags,
    /// Whether the command pulls plugins in the background, as `serve` does.
    #[arg(skip)]
    pub follows_registries: bool,
    /// Whether the plugins are for a daemon on a live machine. The command sets this.
    #[arg(skip)]
    pub is_for_daemon: bool,
}

#[derive(Args, Clone, Default)]
pub struct SourceFlags {
    /// Where proc/ and sys/ are: the host seen from a container, or a captured tree [default: /]
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Docker or Podman engine to take names from; repeatable [default: DOCKER_HOST, else the usual sockets; for `run`, none]
    #[arg(long, value_name = "URL|none")]
    pub docker: Vec<String>,
    /// CRI socket to take pods' names from; repeatable [default: those of containerd, k3s, k0s, MicroK8s and CRI-O under --root; for `run`, none]
    #[arg(long, value_name = "SOCKET|none")]
    pub cri: Vec<String>,
    /// The kubelet's pod-resources socket, for GPUs [default: the usual one under --root]
    #[arg(long, value_name = "SOCKET|none")]
    pub kubelet: Option<String>,
    /// The most cgroups to read; containers and jobs are kept first [default: 10500]
    #[arg(long, value_name = "N")]
    pub max_workloads: Option<NonZeroUsize>,
    /// NVIDIA's management library [default: libnvidia-ml.so.1]
    #[arg(long, value_name = "FILE|none")]
    pub nvml: Option<PathBuf>,
    /// dcgm-exporter's directory of files that say which job has which GPU
    #[arg(long, value_name = "DIR")]
    pub hpc_job_mapping_dir: Option<PathBuf>,
    /// The timer's period [default: 1s; for `serve`, 10s]
    #[arg(long, value_name = "DURATION", value_parser = units::parse_nonzero_duration)]
    pub interval: Option<Duration>,
}

#[derive(Args, Clone, Default)]
pub struct CollectFlags {
    #[command(flatten)]
    pub plugins: PluginFlags,
    #[command(flatten)]
    pub sources: SourceFlags,
    /// Where compiled plugins are kept [default: ~/.cache/gaugelet/compiled]
    #[arg(long, value_name = "DIR|none")]
    pub cache_dir: Option<PathBuf>,
    /// Where the history and plugins' saved state are kept [default: ~/.local/state/gaugelet; `once` saves no state without it]
    #[arg(long, value_name = "DIR|none")]
    pub state_dir: Option<PathBuf>,
}
