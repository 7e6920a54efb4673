//! One open of a card, from its `fdinfo`.
//!
//! ```text
//! drm-pdev:   0000:0b:00.0
//! drm-engine-render:  25662044495 ns
//! ```
//! <https://docs.kernel.org/gpu/drm-usage-stats.html>

use std::collections::BTreeMap;

pub struct Client<'a> {
    pub pci_address: &'a str,
    pub id: &'a str,
    fields: BTreeMap<&'a str, &'a str>,
}

/// How much one kind of engine has worked for a client.
#[derive(Clone, Copy)]
pub struct Engine {
    /// In nanoseconds or in cycles, divided by the number of such engines.
    pub busy: f64,
    /// All the cycles that have passed, if `busy` is in cycles.
    pub total_cycles: Option<f64>,
}

impl<'a> Client<'a> {
    pub fn parse(text: &'a str) -> Option<Client<'a>> {
        let pairs = text.lines().filter_map(|line| line.strip_prefix("drm-")?.split_once(':'));
        let fields: BTreeMap<_, _> = pairs.map(|(key, value)| (key, value.trim())).collect();
        Some(Client { pci_address: fields.get("pdev")?, id: fields.get("client-id")?, fields })
    }

    /// What it has in the card's own memory or, on a card that has none, in the machine's.
    pub fn memory_bytes(&self) -> Option<f64> {
        let in_regions = |prefix: &str, regions: &[&str]| {
            let own = self.named(prefix).filter(|(region, _)| {
                regions.contains(&region.trim_end_matches(|last: char| last.is_ascii_digit()))
            });
            own.map(|(_, size)| bytes(size)).reduce(|sum, size| Some(sum? + size?))?
        };
        // Older amdgpu has only `drm-memory-`.
        in_regions("resident-", &["vram", "local"])
            .or_else(|| in_regions("memory-", &["vram"]))
            .or_else(|| in_regions("resident-", &["system", "gtt"]))
    }

    pub fn engines(&self) -> impl Iterator<Item = (&'a str, Engine)> {
        let number = |key: String| self.fields.get(key.as_str())?.parse::<f64>().ok();
        let in_nanos = self
            .named("engine-")
            .filter_map(|(name, text)| Some((name, text.strip_suffix(" ns")?, None)));
        let in_cycles = self.named("cycles-").filter_map(move |(name, text)| {
            Some((name, text, Some(number(format!("total-cycles-{name}"))?)))
        });
        in_nanos.chain(in_cycles).filter_map(move |(name, busy, total_cycles)| {
            let capacity = number(format!("engine-capacity-{name}")).unwrap_or(1.0).max(1.0);
            Some((name, Engine { busy: busy.parse::<f64>().ok()? / capacity, total_cycles }))
        })
    }

    /// The fields whose keys begin with `prefix`, without it.
    fn named(&self, prefix: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.fields.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, *value)))
    }
}

impl Engine {
    /// The seconds that it was busy since `before`, which was `elapsed` seconds ago.
    pub fn seconds_since(self, before: Engine, elapsed: f64) -> f64 {
        let busy = (self.busy - before.busy).max(0.0);
        match self.total_cycles.zip(before.total_cycles) {
            Some((now, then)) if now > then => elapsed * busy / (now - then),
            Some(_) => 0.0,
            None => busy / 1e9,
        }
    }
}

/// `4096`, `4 KiB` or `2 MiB`.
fn bytes(size: &str) -> Option<f64> {
    let (number, unit) = size.split_once(' ').unwrap_or((size, ""));
    let power = ["", "KiB", "MiB", "GiB"].iter().position(|one| *one == unit)?;
    Some(number.parse::<f64>().ok()? * 1024_f64.powi(power as i32))
}
