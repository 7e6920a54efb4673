//! What the plugins want of the GPUs, which decides the driver calls.

use gaugelet_model::snapshot::{Demand, TableName};

use super::protocol::{ENERGY, Keys, MEMORY_TOTAL, PROCESSES, UTILIZATION};

#[derive(Default)]
pub struct Wanted {
    pub keys: Keys,
    /// Whether a plugin reads `gpu:usage`.
    pub usage: bool,
    /// Whether a wanted table needs to know which workload holds each card.
    pub holders: bool,
    /// Whether a thread keeps a child running.
    pub is_supervised: bool,
}

impl Wanted {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn add(&mut self, demand: &Demand) {
        for (name, columns) in &demand.tables {
            let TableName::Named(table) = *name else { continue };
            let keys: &[&str] = match table {
                "gpu:processes" => &[PROCESSES],
                "gpu:usage" => &[PROCESSES, ENERGY, MEMORY_TOTAL],
                _ if table.starts_with("gpu:") => &["up"],
                _ => continue,
            };
            self.keys.extend(keys.iter().map(|key| key.to_string()));
            if matches!(table, "gpu:devices" | "gpu:instances") {
                self.keys.extend(columns.iter().cloned());
            }
            self.usage |= table == "gpu:usage";
            self.holders |= matches!(table, "gpu:usage" | "gpu:allocations");
        }
        // A process with no sample was idle only if the card's own figure agrees.
        if self.keys.contains(PROCESSES) {
            self.keys.insert(UTILIZATION.to_owned());
        }
    }

    pub fn replace(&mut self, demand: &Demand) {
        *self = Wanted { is_supervised: self.is_supervised, ..Wanted::default() };
        self.add(demand);
    }
}
