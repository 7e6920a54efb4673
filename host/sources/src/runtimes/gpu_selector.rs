//! The ways in which runtimes and schedulers name a GPU. The `gpu` module matches a selector to real cards.

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum GpuSelector {
    All,
    /// This many cards, from index 0.
    First(usize),
    /// An index, a UUID or the start of one, or `CARD:SLOT` for a MIG device.
    Named(String),
    /// The number in `/dev/nvidiaN`, which need not be the index.
    Minor(u64),
    InstanceByMinor {
        minor: u64,
        gpu_instance: u32,
    },
    InstanceByIndex {
        index: u32,
        gpu_instance: u32,
    },
    /// The MIG instance that begins at the slice `start` of a card. The profile is as in `1g10gb`.
    Placement {
        minor: u64,
        start: u64,
        profile: String,
    },
    /// A position among all devices. A MIG card counts once for each of its MIG devices.
    Position {
        number: usize,
        order: CardOrder,
    },
}

/// How a scheduler sorts the cards before it numbers them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CardOrder {
    #[default]
    Index,
    Minor,
}

impl GpuSelector {
    /// Parses a name that NVIDIA's container toolkit takes, plain or in CDI's form: `0`, `gpu0`, `mig0:1`,
    /// `nvidia.com/gpu=GPU-8f6...` or `all`.
    pub fn from_toolkit(name: &str) -> GpuSelector {
        let name = name.split_once("nvidia.com/gpu=").map_or(name, |(_, name)| name);
        let unprefixed = name.strip_prefix("gpu").or(name.strip_prefix("mig"));
        match unprefixed.filter(|rest| rest.starts_with(|first: char| first.is_ascii_digit())) {
            Some(index) => GpuSelector::Named(index.to_owned()),
            None if name == "all" => GpuSelector::All,
            None => GpuSelector::Named(name.to_owned()),
        }
    }

    /// Parses an id that the kubelet has from a device plugin or from dynamic resource allocation (DRA).
    pub fn from_kubelet(id: &str) -> GpuSelector {
        if let Some(selector) = parse_gke_id(id).or_else(|| parse_dra_id(id)) {
            return selector;
        }
        // A shared card is listed once for each share, as `UUID::N`.
        let name = id.split_once("::").map_or(id, |(name, _)| name);
        GpuSelector::Named(name.to_owned())
    }
}

/// Parses `nvidia1` or `nvidia1/gi2`. Either can end in `/vgpu3` for a share.
fn parse_gke_id(id: &str) -> Option<GpuSelector> {
    let mut parts = id.strip_prefix("nvidia")?.split('/');
    let minor = parts.next()?.parse().ok()?;
    Some(match parts.next().and_then(|part| part.strip_prefix("gi")) {
        Some(id) => GpuSelector::InstanceByMinor { minor, gpu_instance: id.parse().ok()? },
        None => GpuSelector::Minor(minor),
    })
}

/// Parses `gpu-1` or `gpu-1-mig-PROFILE-ID-START`. Earlier releases of the driver write `gpu-1-mig-ID-START-SIZE`.
fn parse_dra_id(id: &str) -> Option<GpuSelector> {
    let rest = id.strip_prefix("gpu-")?;
    let Some((minor, instance)) = rest.split_once("-mig-") else {
        return Some(GpuSelector::Minor(rest.parse().ok()?));
    };
    let mut parts = instance.rsplitn(3, '-');
    let last = parts.next()?;
    let middle = parts.next()?;
    let profile = parts.next()?;
    let is_earlier_form = profile.parse::<u32>().is_ok();
    let start = if is_earlier_form { middle } else { last };
    Some(GpuSelector::Placement {
        minor: minor.parse().ok()?,
        start: start.parse().ok()?,
        profile: normalize_profile(profile),
    })
}

/// Removes the punctuation from a MIG profile's name, so that NVML's `1g.10gb` equals DRA's `1g10gb`.
pub fn normalize_profile(profile: &str) -> String {
    profile.chars().filter(char::is_ascii_alphanumeric).collect()
}
