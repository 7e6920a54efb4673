//! Traffic of a network namespace. It needs the table `network:interfaces`.

use std::time::Duration;

use crate::{Reading, Result, Setup, Snapshot, Workload};

/// The table with a row for each interface, under the workload that owns the namespace.
pub const INTERFACES: &str = "network:interfaces";

/// Bytes through a namespace's interfaces, bar loopback.
pub struct Bytes {
    received: Reading<f64>,
    sent: Reading<f64>,
}

impl Bytes {
    /// Subscribes to what it needs.
    pub fn new(setup: &mut Setup) -> Result<Bytes> {
        Ok(Bytes {
            received: setup.reading(INTERFACES, "rx_bytes")?,
            sent: setup.reading(INTERFACES, "tx_bytes")?,
        })
    }

    /// Bytes received by the namespace that a workload is in, which [others may share](Workload::network_owner).
    pub fn received(&self, workload: Workload<'_>) -> Option<f64> {
        sum(&self.received, workload)
    }

    /// Bytes sent by it.
    pub fn sent(&self, workload: Workload<'_>) -> Option<f64> {
        sum(&self.sent, workload)
    }

    /// When they were read, for a [`Rate`](crate::Rate).
    pub fn read_time(&self, snapshot: &Snapshot) -> Duration {
        snapshot.read_time(&self.sent)
    }
}

fn sum(reading: &Reading<f64>, workload: Workload<'_>) -> Option<f64> {
    let mut interfaces = workload.network_owner()?.rows(reading).peekable();
    interfaces.peek()?;
    interfaces
        .filter(|interface| interface.key() != "lo")
        .try_fold(0.0, |sum, interface| Some(sum + interface.get(reading)?))
}
