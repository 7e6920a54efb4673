//! The messages between the daemon and its NVML child. Each is one line of JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The hidden subcommand that runs the child.
pub const CHILD_COMMAND: &str = "nvml-child";

/// The column keys that some plugin wants. Each costs a driver call.
pub type Keys = BTreeSet<String>;

/// In a request, this key asks for each card's processes. In a card's fields, it holds their number.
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
    /// An XID is sent at once, because the fault may also hang the child before its next reply.
    Xid {
        uuid: String,
        code: u64,
    },
}

pub type Reply = Result<Sample, Fault>;

/// Cells by column key. An unsupported reading is missing, and a failed reading is null.
pub type Fields = BTreeMap<String, Value>;

#[derive(Default, Serialize, Deserialize)]
pub struct Sample {
    pub driver_version: Option<String>,
    pub cards: Vec<Card>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Card {
    /// `None` if the card is known only from the PCI bus.
    pub index: Option<u32>,
    /// `None` if the card was lost before its UUID could be read.
    pub uuid: Option<String>,
    /// The card's name, minor number and PCI address. These are kept through a fault.
    pub identity: Fields,
    pub fault: Option<Fault>,
    pub fields: Fields,
    pub instances: Vec<Instance>,
    pub processes: Vec<Process>,
    /// Whether the card may have done work that no known process accounts for.
    pub has_unknown_use: bool,
    pub reports_xids: bool,
    /// The readings for which the driver denied permission.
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
    /// Whether the process has left the card, after using it since the last sample.
    pub has_ended: bool,
    pub fields: Fields,
    /// The daemon fills this in as soon as the sample arrives, before the process can end.
    #[serde(skip)]
    pub origin: Origin,
}

/// The evidence of which workload a process belongs to.
#[derive(Clone, Default)]
pub struct Origin {
    /// The text of `/proc/PID/cgroup`.
    pub cgroups: Option<Arc<str>>,
    /// Whether the process belongs to the target of `gaugelet run`.
    pub is_in_run_target: bool,
}

impl Origin {
    pub fn is_known(&self) -> bool {
        self.cgroups.is_some() || self.is_in_run_target
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// One of a few fixed words, suitable as a label's value.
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
    /// The card's UUID, or a substitute if the UUID was never read.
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

    /// Marks the card as down. It keeps its identity and loses its readings, so that no stale value is reported.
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
