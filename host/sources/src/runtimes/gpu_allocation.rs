//! Which GPUs a runtime was told to give a container, whether or not the container uses them.

use super::gpu_selector::GpuSelector;

/// The OCI runtimes that ignore `NVIDIA_VISIBLE_DEVICES`. Podman calls its runtime `oci`, and may have NVIDIA's hook.
const PLAIN_RUNTIMES: [&str; 3] = ["runc", "crun", "io.containerd.runc.v2"];

/// A container's GPU settings, other than its environment.
#[derive(Default)]
pub struct GpuConfig<'a> {
    /// The GPUs that `--gpus` or a CDI device asks for.
    pub requested: Vec<GpuSelector>,
    /// The driver capabilities that those requests ask for, such as `compute`.
    pub capabilities: Vec<&'a str>,
    /// The host's device files that the container was given.
    pub device_files: Vec<&'a str>,
    pub oci_runtime: &'a str,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuAllocation {
    /// How the GPUs were given: `request`, `device` or `environment`.
    pub by: &'static str,
    pub selectors: Vec<GpuSelector>,
    /// Whether the allocation is only an environment variable that the container's runtime ignores.
    pub is_ignored: bool,
}

impl GpuAllocation {
    /// The runtime's settings outrank the environment, which an image can set.
    pub(super) fn new(config: GpuConfig<'_>, environment: &[&str]) -> GpuAllocation {
        let only_monitors = only_monitors(&config, environment);
        let minors = config.device_files.iter().filter_map(|path| minor_of(path));
        let by_device: Vec<_> = minors.map(GpuSelector::Minor).collect();
        let mut allocation = if !config.requested.is_empty() {
            GpuAllocation { by: "request", selectors: config.requested, is_ignored: false }
        } else if !by_device.is_empty() {
            GpuAllocation { by: "device", selectors: by_device, is_ignored: false }
        } else {
            let visible = variable(environment, "NVIDIA_VISIBLE_DEVICES=").unwrap_or_default();
            GpuAllocation::from_environment(visible, config.oci_runtime)
        };
        if only_monitors {
            allocation.selectors.retain(|selector| *selector != GpuSelector::All);
        }
        allocation
    }

    /// How many cards or MIG devices were asked for, or `all`. `None` if there are none.
    pub(super) fn amount(&self) -> Option<String> {
        let mut count = 0_usize;
        for selector in self.selectors.iter().filter(|_| !self.is_ignored) {
            match selector {
                GpuSelector::All => return Some("all".to_owned()),
                GpuSelector::First(cards) => count = count.saturating_add(*cards),
                _ => count = count.saturating_add(1),
            }
        }
        (count > 0).then(|| count.to_string())
    }

    /// Every CUDA image sets `visible_devices` to `all`, so `all` counts only under NVIDIA's own OCI runtime.
    pub fn from_environment(visible_devices: &str, oci_runtime: &str) -> GpuAllocation {
        let names = visible_devices.split(',').map(|name| name.trim_matches([' ', '"']));
        let selectors = names
            .filter(|name| !matches!(*name, "" | "none" | "void"))
            .map(GpuSelector::from_toolkit)
            .filter(|selector| *selector != GpuSelector::All || oci_runtime.contains("nvidia"));
        GpuAllocation {
            by: "environment",
            selectors: selectors.collect(),
            is_ignored: PLAIN_RUNTIMES.contains(&oci_runtime),
        }
    }
}

fn minor_of(device_file: &str) -> Option<u64> {
    device_file.strip_prefix("/dev/nvidia")?.parse().ok()
}

/// The last entry for a name wins.
fn variable<'a>(environment: &[&'a str], prefix: &str) -> Option<&'a str> {
    environment.iter().rev().find_map(|entry| entry.strip_prefix(prefix))
}

/// Whether the container gets NVML and no library that computes or draws, as Gaugelet's own container does.
fn only_monitors(config: &GpuConfig<'_>, environment: &[&str]) -> bool {
    let mut capabilities = config.capabilities.clone();
    capabilities.retain(|name| !matches!(*name, "gpu" | "nvidia"));
    if capabilities.is_empty() {
        variable(environment, "NVIDIA_DRIVER_CAPABILITIES=") == Some("utility")
    } else {
        capabilities == ["utility"]
    }
}
