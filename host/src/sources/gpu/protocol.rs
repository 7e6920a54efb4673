//! What the daemon and its NVML child say to each other: one JSON line each way for each sample.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The column keys that some plugin wants. Each costs a driver call.
pub type Request = BTreeSet<String>;

/// In a request, this asks for each card's processes.
pub const PROCESSES: &str = "processes";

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
    pub index: u32,
    /// `None` if it was lost before it could be asked.
    pub uuid: Option<String>,
    /// Its name, minor number and PCI address, which outlast a fault.
    pub identity: Fields,
    pub fault: Option<Fault>,
    pub fields: Fields,
    pub instances: Vec<Instance>,
    pub processes: Vec<Process>,
    /// The XID codes since the last sample. `None` if the card reports none.
    pub xids: Option<Vec<u64>>,
}

/// A MIG device.
#[derive(Clone, Serialize, Deserialize)]
pub struct Instance {
    pub uuid: String,
    pub fields: Fields,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub gpu_instance: Option<u32>,
    pub fields: Fields,
    /// Its `/proc/PID/cgroup`, which the daemon reads at once, while the process is still there.
    #[serde(skip)]
    pub memberships: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// One of a few words, fit for a label.
    pub reason: String,
    pub message: String,
}

impl Fault {
    pub const NO_DRIVER: &str = "no_driver";

    pub fn new(reason: &str, message: impl ToString) -> Fault {
        Fault { reason: reason.to_owned(), message: message.to_string() }
    }
}
