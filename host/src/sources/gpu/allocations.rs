//! Which GPUs a container was given, whether or not it uses them.

use serde_json::Value;

use super::protocol::Card;

pub const VISIBLE_DEVICES: &str = "env.NVIDIA_VISIBLE_DEVICES";

/// One way of naming GPUs.
#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    First(usize),
    /// An index, a UUID or the start of one, `CARD:INSTANCE`, or `all`.
    Named(String),
    /// The number in `/dev/nvidiaN`, which need not be the index.
    Minor(u64),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocation {
    /// `kubelet`, `request`, `device` or `environment`.
    pub by: &'static str,
    selectors: Vec<Selector>,
}

impl Allocation {
    /// From a Docker inspect reply. What the engine was told outranks the environment, which an
    /// image can set.
    pub fn of_container(reply: &Value) -> Allocation {
        let list = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
        let requested: Vec<_> = list(&reply["HostConfig"]["DeviceRequests"])
            .iter()
            .flat_map(selectors_of_request)
            .collect();
        let devices = list(&reply["HostConfig"]["Devices"]);
        let minors = devices.iter().filter_map(|device| {
            device["PathOnHost"].as_str()?.strip_prefix("/dev/nvidia")?.parse().ok()
        });
        let minors: Vec<_> = minors.map(Selector::Minor).collect();
        if !requested.is_empty() {
            Allocation { by: "request", selectors: requested }
        } else if !minors.is_empty() {
            Allocation { by: "device", selectors: minors }
        } else {
            let environment = list(&reply["Config"]["Env"]);
            let visible = environment
                .iter()
                .rev()
                .find_map(|entry| entry.as_str()?.strip_prefix("NVIDIA_VISIBLE_DEVICES="));
            let has_nvidia_runtime = reply["HostConfig"]["Runtime"]
                .as_str()
                .is_some_and(|runtime| runtime.contains("nvidia"));
            Allocation::of_environment(visible.unwrap_or_default(), has_nvidia_runtime)
        }
    }

    pub fn of_kubelet<'a>(names: impl Iterator<Item = &'a str>) -> Allocation {
        Allocation {
            by: "kubelet",
            selectors: names.map(|name| Selector::Named(name.to_owned())).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.selectors.is_empty()
    }

    /// Every CUDA image says `all`, which means something only under NVIDIA's runtime.
    pub fn of_environment(visible_devices: &str, has_nvidia_runtime: bool) -> Allocation {
        let names = visible_devices.split(',').map(|name| name.trim_matches([' ', '"']));
        let names = names.filter(|name| {
            !matches!(*name, "" | "none" | "void") && (*name != "all" || has_nvidia_runtime)
        });
        Allocation {
            by: "environment",
            selectors: names.map(|name| Selector::Named(name.to_owned())).collect(),
        }
    }

    /// Each card that it names, with the MIG instance's position if it names only that.
    pub fn resolve<'a>(
        &'a self,
        cards: &'a [Card],
    ) -> impl Iterator<Item = (&'a Card, Option<usize>)> {
        let parts = cards.iter().flat_map(|card| {
            [None]
                .into_iter()
                .chain((0..card.instances.len()).map(Some))
                .map(move |part| (card, part))
        });
        parts.filter(|(card, part)| {
            self.selectors.iter().any(|selector| selector.matches(card, *part))
        })
    }
}

fn selectors_of_request(request: &Value) -> Vec<Selector> {
    let ids = request["DeviceIDs"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let named = |name: &str| Selector::Named(name.to_owned());
    let mut capabilities = request["Capabilities"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_array)
        .flatten();
    match (request["Driver"].as_str().unwrap_or_default(), request["Count"].as_i64().unwrap_or(0)) {
        ("cdi", _) => ids.filter_map(|id| id.strip_prefix("nvidia.com/gpu=")).map(named).collect(),
        (driver, _)
            if driver != "nvidia"
                && !(driver.is_empty() && capabilities.any(|capability| capability == "gpu")) =>
        {
            Vec::new()
        }
        (_, ..0) => vec![named("all")],
        (_, 0) => ids.map(named).collect(),
        (_, count) => vec![Selector::First(count as usize)],
    }
}

impl Selector {
    fn matches(&self, card: &Card, part: Option<usize>) -> bool {
        let uuid = card.uuid.as_deref().unwrap_or_default();
        // A card that the driver no longer lists has given its index to another.
        let index = Some(card.index)
            .filter(|_| card.fault.as_ref().is_none_or(|fault| fault.reason != "missing"));
        match (self, part.map(|part| &card.instances[part])) {
            (Selector::First(count), None) => index.is_some_and(|index| (index as usize) < *count),
            (Selector::Minor(minor), None) => {
                card.identity.get("minor").is_some_and(|own| own == minor)
            }
            (Selector::Named(name), None) => {
                name == "all"
                    || (index.is_some() && name.parse().ok() == index)
                    || (name.len() > "GPU-".len() && uuid.starts_with(name.as_str()))
            }
            (Selector::Named(name), Some(instance)) => {
                let number =
                    |key| instance.fields.get(key).map(Value::to_string).unwrap_or_default();
                *name == instance.uuid
                    || *name == format!("{}:{}", card.index, number("index"))
                    || *name
                        == format!(
                            "MIG-{uuid}/{}/{}",
                            number("gpu_instance"),
                            number("compute_instance")
                        )
            }
            _ => false,
        }
    }
}
