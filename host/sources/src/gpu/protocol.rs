//! What the daemon and its NVML child say to each other, in one JSON line for each message.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::owners::Origin;

/// The column keys that some plugin wants. Each costs a driver call.
pub type Keys = BTreeSet<String>;

/// Among the keys, this asks for each card's processes. In a card's fields, it is their number.
pub const PROCESSES: &str = "processes";
pub const UTILIZATION: &str = "utilization_percent";
pub const ENERGY: &str = "energy_millijoules";
pub const MEMORY_TOTAL: &str = "memory_total_bytes";

/// Asks for one sample.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub keys: Keys,
    /// How long a card may lag behind the others before it counts as hung.
    pub card_timeout: Duration,
    /// How long all the cards together may take.
    pub timeout: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    Reply(Reply),
    /// Sent at once, since the call that hangs with it may be the child's last.
    Xid {
        uuid: String,
        code: u64,
    },
}

pub type Reply = Result<Sample, Fault>;

/// Cells by column key. An unsupported one is missing, and one that failed is null.
pub type Fields = BTreeMap<String, Value>;

#[derive(Default, Serialize, Deserialize)]
pub struct Sample {
    pub driver_version: Option<String>,
    pub cards: Vec<Card>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Card {
    /// `None` if it is known only from the PCI bus.
    pub index: Option<u32>,
    /// `None` if it was lost before it could be asked.
    pub uuid: Option<String>,
    /// Its name, minor number and PCI address, which outlast a fault.
    pub identity: Fields,
    pub fault: Option<Fault>,
    pub fields: Fields,
    pub instances: Vec<Instance>,
    pub processes: Vec<Process>,
    /// Whether it may have done work that no known process answers for.
    pub has_unknown_use: bool,
    pub reports_xids: bool,
    /// What the driver gave no permission to read.
    pub refused: BTreeSet<String>,
}

/// A MIG device.
#[derive(Clone, Serialize, Deserialize)]
pub struct Instance {
    pub uuid: String,
    pub fields: Fields,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub gpu_instance: Option<u32>,
    /// It used the card since the last sample, and has left it.
    pub has_ended: bool,
    pub fields: Fields,
    /// The daemon finds this out at once, while the process is still there.
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// One of a few words, fit for a label.
    pub reason: String,
    pub message: String,
    /// Whether the library itself could not be loaded.
    pub lacks_library: bool,
}

impl Fault {
    pub const NO_DRIVER: &str = "no_driver";
    pub const HUNG: &str = "hung";
    pub const MISSING: &str = "missing";

    pub fn new(reason: &str, message: impl ToString) -> Fault {
        Fault { reason: reason.to_owned(), message: message.to_string(), lacks_library: false }
    }

    pub fn hung(timeout: Duration) -> Fault {
        Fault::new(Fault::HUNG, format!("a driver call has not returned in {timeout:?}"))
    }
}

impl Card {
    /// Its UUID, or a stand-in for a card that never told it.
    pub fn key(&self) -> String {
        match (&self.uuid, self.index) {
            (Some(uuid), _) => uuid.clone(),
            (None, Some(index)) => format!("index-{index}"),
            (None, None) => format!("pci-{}", self.pci_bus_id().unwrap_or_default()),
        }
    }

    pub fn pci_bus_id(&self) -> Option<&str> {
        self.identity.get("pci_bus_id")?.as_str()
    }

    pub fn minor(&self) -> Option<u64> {
        self.identity.get("minor")?.as_u64()
    }

    pub fn is_down_as(&self, reason: &str) -> bool {
        self.fault.as_ref().is_some_and(|fault| fault.reason == reason)
    }

    /// Its identity and no readings, so that no value freezes.
    pub fn down(self, fault: Fault) -> Card {
        Card {
            index: self.index,
            uuid: self.uuid,
            identity: self.identity,
            fault: Some(fault),
            ..Card::default()
        }
    }
}

impl Instance {
    pub fn number(&self, key: &str) -> Option<u64> {
        self.fields.get(key)?.as_u64()
    }

    pub fn gpu_instance(&self) -> Option<u32> {
        self.number("gpu_instance")?.try_into().ok()
    }
}

impl Process {
    pub fn percent(&self) -> Option<f64> {
        self.fields.get(UTILIZATION)?.as_f64()
    }
}
