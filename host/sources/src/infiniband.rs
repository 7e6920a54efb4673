//! InfiniBand ports.
//!
//! ```text
//! /sys/class/infiniband/mlx5_0/ports/1/state                    4: ACTIVE
//! /sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_data   2936
//! ```
//! <https://www.kernel.org/doc/Documentation/ABI/stable/sysfs-class-infiniband>

use std::collections::BTreeSet;
use std::path::Path;

use gaugelet_cgroupfs::blocking::is_blocked;
use gaugelet_cgroupfs::files::{is_absence, names_in, read_text};
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, MACHINE, Table, is_bare_name};

const TEXTS: [&str; 4] = ["state", "phys_state", "rate", "link_layer"];

pub fn read(root: &Path, columns: &BTreeSet<String>, health: &Health) -> Table {
    let mut table = Table::new(columns);
    let base = root.join("sys/class/infiniband");
    for device in names_in(&base) {
        let ports = base.join(&device).join("ports");
        for port in names_in(&ports) {
            let cells = columns.iter().filter(|key| is_bare_name(key)).map(|key| {
                let is_text = TEXTS.contains(&key.as_str());
                let path = ports.join(&port).join(if is_text { "" } else { "counters" }).join(key);
                let cell = match read_text(&path) {
                    Ok(text) if is_text => Cell::text(text.trim()),
                    Ok(text) => Cell::number(text.trim()),
                    Err(error) if is_absence(&error) => Cell::Absent,
                    Err(error) if is_blocked(&error) => Cell::Failed,
                    Err(error) => {
                        health.error(format_args!("cannot read {}: {error}", path.display()));
                        Cell::Failed
                    }
                };
                (key.as_str(), cell)
            });
            table.push_named(MACHINE, &format!("{device}/{port}"), cells);
        }
    }
    table
}
