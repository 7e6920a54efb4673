//! NVIDIA cards, and who was given which. They need the tables `gpu:*`.
//!
//! A card is a row of [the machine](crate::Snapshot::machine), under its UUID.

use crate::{Quantity, Reading, Result, Row, Setup, Workload};

/// Any key of the table `gpu:devices`.
pub const fn card(key: &'static str) -> Quantity {
    Quantity::raw("gpu:devices", key)
}

/// The share of time in which the card was busy, from 0 to 1.
pub const UTILIZATION: Quantity = card("utilization_percent").per(100.0);

/// Its memory in use, in bytes.
pub const MEMORY_USED: Quantity = card("memory_used_bytes");

/// All its memory, in bytes.
pub const MEMORY_TOTAL: Quantity = card("memory_total_bytes");

/// Its power draw, in watts.
pub const POWER: Quantity = card("power_milliwatts").per(1000.0);

/// Which cards each workload was given, whether it uses them or not.
pub struct Allocations {
    card: Reading<str>,
}

impl Allocations {
    /// Subscribes to what it needs.
    pub fn new(setup: &mut Setup) -> Result<Allocations> {
        Ok(Allocations { card: setup.reading("gpu:allocations", "gpu")? })
    }

    /// The cards of which a workload was given all or a part, each once.
    pub fn cards<'a>(&self, workload: Workload<'a>) -> Vec<Row<'a>> {
        let mut uuids: Vec<_> =
            workload.rows(&self.card).filter_map(|row| row.get(&self.card)).collect();
        uuids.sort_unstable();
        uuids.dedup();
        uuids.into_iter().map(|uuid| workload.snapshot.machine().row(uuid)).collect()
    }
}
