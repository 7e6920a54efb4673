//! InfiniBand ports.
//!
//! ```text
//! /sys/class/infiniband/mlx5_0/ports/1/state                    4: ACTIVE
//! /sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_data   2936
//! ```
//! <https://www.kernel.org/doc/Documentation/ABI/stable/sysfs-class-infiniband>

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use gaugelet_cgroupfs::blocking::is_blocked;
use gaugelet_cgroupfs::files::{is_absence, names_in, read_text};
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Access, Cell, MACHINE, Table, TableName, TableSpec, is_bare_name};

use crate::source::{Collection, LONG_DEADLINE, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec {
    name: "infiniband",
    tables: TABLES,
    open: |_setup, health| Box::new(Infiniband { health }),
};

#[rustfmt::skip]
const TABLES: &[TableSpec] = &[
    TableSpec::new("network:infiniband", Access::Everyone, &[
        "state", "phys_state", "rate", "link_layer", "port_rcv_data", "port_rcv_packets",
        "port_rcv_constraint_errors", "port_xmit_data", "port_xmit_packets",
        "port_xmit_constraint_errors", "port_rcv_errors", "port_rcv_remote_physical_errors",
        "port_rcv_switch_relay_errors", "port_xmit_discards", "port_xmit_wait",
        "unicast_rcv_packets", "unicast_xmit_packets", "multicast_rcv_packets",
        "multicast_xmit_packets", "link_downed", "link_error_recovery", "symbol_error",
        "local_link_integrity_errors", "excessive_buffer_overrun_errors", "VL15_dropped",
    ]),
];

/// These are files of the port's own directory. Every other key names a file in its `counters`.
const TEXT_KEYS: [&str; 4] = ["state", "phys_state", "rate", "link_layer"];

struct Infiniband {
    health: Health,
}

impl Source for Infiniband {
    fn read(
        &mut self,
        _: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        let mut table = Table::new(columns);
        let devices = collection.root.join("sys/class/infiniband");
        for device in names_in(&devices) {
            let ports = devices.join(&device).join("ports");
            for port in names_in(&ports) {
                // A plugin chooses the keys, so one must never lead out of the directory.
                let keys = columns.iter().filter(|key| is_bare_name(key));
                let cells = keys.map(|key| (key.as_str(), self.read_cell(&ports.join(&port), key)));
                table.push_named(MACHINE, &format!("{device}/{port}"), cells);
            }
        }
        table
    }

    /// Each counter is a query to the card's firmware, and virtual functions can add hundreds of ports.
    fn deadline(&self) -> Option<Duration> {
        Some(LONG_DEADLINE)
    }
}

impl Infiniband {
    fn read_cell(&self, port: &Path, key: &str) -> Cell {
        let is_text = TEXT_KEYS.contains(&key);
        let path = if is_text { port.join(key) } else { port.join("counters").join(key) };
        match read_text(&path) {
            Ok(text) if is_text => Cell::text(text.trim()),
            Ok(text) => Cell::number(text.trim()),
            Err(error) if is_absence(&error) => Cell::Absent,
            // `read_text` has reported it already.
            Err(error) if is_blocked(&error) => Cell::Failed,
            Err(error) => {
                self.health.unreadable(&path, &error);
                Cell::Failed
            }
        }
    }
}
