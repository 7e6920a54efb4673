//! InfiniBand ports: <https://www.kernel.org/doc/Documentation/ABI/stable/sysfs-class-infiniband>

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::{Files, number};

/// A file of a port's `counters`, and the middle of its family's name.
const COUNTERS: [(&str, &str); 22] = [
    ("link_downed", "link_downed"),
    ("link_error_recovery", "link_error_recovery"),
    ("multicast_rcv_packets", "multicast_packets_received"),
    ("multicast_xmit_packets", "multicast_packets_transmitted"),
    ("unicast_rcv_packets", "unicast_packets_received"),
    ("unicast_xmit_packets", "unicast_packets_transmitted"),
    ("port_rcv_constraint_errors", "port_constraint_errors_received"),
    ("port_xmit_constraint_errors", "port_constraint_errors_transmitted"),
    ("port_rcv_data", "port_data_received_bytes"),
    ("port_xmit_data", "port_data_transmitted_bytes"),
    ("port_rcv_discards", "port_discards_received"),
    ("port_xmit_discards", "port_discards_transmitted"),
    ("port_rcv_errors", "port_errors_received"),
    ("port_rcv_packets", "port_packets_received"),
    ("port_xmit_packets", "port_packets_transmitted"),
    ("port_xmit_wait", "port_transmit_wait"),
    ("port_rcv_remote_physical_errors", "port_receive_remote_physical_errors"),
    ("port_rcv_switch_relay_errors", "port_receive_switch_relay_errors"),
    ("excessive_buffer_overrun_errors", "excessive_buffer_overrun_errors"),
    ("local_link_integrity_errors", "local_link_integrity_errors"),
    ("symbol_error", "symbol_error"),
    ("VL15_dropped", "vl15_dropped"),
];
/// Data is counted in words of this size.
const WORD_BYTES: f64 = 4.0;

pub fn infiniband(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let devices = Files::new(setup, "/sys/class/infiniband/*/{board_id,fw_ver,hca_type}")?;
    let ports = Files::new(setup, "/sys/class/infiniband/*/ports/*/{phys_state,rate,state}")?;
    let counters = Files::new(setup, "/sys/class/infiniband/*/ports/*/counters/*")?;
    Ok(Box::new(move |snapshot, metrics| {
        for (device, files) in devices.directories(snapshot) {
            let labels = [
                ("device", device),
                ("board_id", files.text("board_id")),
                ("firmware_version", files.text("fw_ver")),
                ("hca_type", files.text("hca_type")),
            ];
            metrics.gauge(
                "infiniband_info",
                "Always 1, with the adapter's identity.",
                &labels,
                1.0,
            );
        }
        let counters = counters.directories(snapshot);
        for (key, files) in ports.directories(snapshot) {
            let (device, port) = key.split_once('/')?;
            let labels = [("device", device), ("port", port)];
            // These read as `4: ACTIVE` and `40 Gb/sec (4X QDR)`.
            let first = |file| number(files.text(file).split([':', ' ']).next()?);
            metrics.gauge(
                "infiniband_state_id",
                "The port's state, where 4 is active.",
                &labels,
                first("state"),
            );
            metrics.gauge(
                "infiniband_physical_state_id",
                "The link's state, where 5 is up.",
                &labels,
                first("phys_state"),
            );
            metrics.gauge(
                "infiniband_rate_bytes_per_second",
                "The link's speed.",
                &labels,
                first("rate").map(|gigabits| gigabits * 125e6),
            );
            for (file, name) in COUNTERS {
                let unit = if name.ends_with("_bytes") { WORD_BYTES } else { 1.0 };
                let count = counters.get(key).and_then(|files| Some(files.number(file)? * unit));
                metrics.counter(
                    &format!("infiniband_{name}_total"),
                    "A counter of the port.",
                    &labels,
                    count,
                );
            }
        }
        ports.each(snapshot).next().map(drop)
    }))
}
