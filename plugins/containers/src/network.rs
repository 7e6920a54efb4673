//! Interface counters, under the one workload that the host reports each namespace for.

use gaugelet_sdk::{Labels, Output, Quantity, Reading, Result, Setup, Workload};

use gaugelet_sdk::families::{Declared, Definition, counter, declare};

const TABLE: &str = "network:interfaces";
/// Loopback, and the host's ends of links whose traffic the containers report.
const SKIPPED: [&str; 4] = ["lo", "veth", "docker", "nerdctl"];

const fn column(name: &'static str, help: &'static str, key: &'static str) -> Definition {
    counter(name, help, Quantity::raw(TABLE, key))
}

const FAMILIES: &[Definition] = &[
    column("container_network_receive_bytes_total", "Bytes received.", "rx_bytes"),
    column("container_network_receive_packets_total", "Packets received.", "rx_packets"),
    column("container_network_receive_errors_total", "Errors in receiving.", "rx_errors"),
    column(
        "container_network_receive_packets_dropped_total",
        "Packets dropped in receiving.",
        "rx_dropped",
    ),
    column("container_network_transmit_bytes_total", "Bytes sent.", "tx_bytes"),
    column("container_network_transmit_packets_total", "Packets sent.", "tx_packets"),
    column("container_network_transmit_errors_total", "Errors in sending.", "tx_errors"),
    column(
        "container_network_transmit_packets_dropped_total",
        "Packets dropped in sending.",
        "tx_dropped",
    ),
];

pub struct Network {
    interfaces: Reading<f64>,
    families: Declared,
}

impl Network {
    pub fn new(setup: &mut Setup) -> Result<Network> {
        Ok(Network {
            interfaces: setup.reading(TABLE, "rx_bytes")?,
            families: declare(setup, FAMILIES)?,
        })
    }

    pub fn report(&self, workload: Workload<'_>, labels: &Labels, output: &mut Output) {
        for interface in workload.rows(&self.interfaces).filter(|row| !is_skipped(row.key())) {
            let labels = labels.with(&[("interface", interface.key())]);
            for (family, measure) in &self.families {
                output.set(*family, &labels, interface.get(measure));
            }
        }
    }
}

fn is_skipped(interface: &str) -> bool {
    SKIPPED.iter().any(|prefix| {
        interface.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    })
}
