//! The traffic of each workload that has any of its own.

use gaugelet_sdk::network::INTERFACES;
use gaugelet_sdk::{Reading, Result, Setup, Workload};

/// Loopback, and the host's ends of links to containers, which would count their traffic again.
const INNER_LINKS: [&str; 9] =
    ["lo", "veth", "docker", "br-", "nerdctl", "podman", "cni", "cali", "lxc"];

/// The bytes that have gone in one direction.
pub struct Traffic {
    of_interfaces: Reading<f64>,
    of_cgroup: Option<Reading<f64>>,
}

impl Traffic {
    /// `key` is `rx_bytes` or `tx_bytes`.
    pub fn new(setup: &mut Setup, key: &str) -> Result<Traffic> {
        let of_cgroup = Some(setup.reading("network:traffic", key)?);
        Ok(Traffic { of_cgroup, ..Traffic::of_namespaces(setup, key)? })
    }

    /// Leaves out the containers on the host's network, whose count needs eBPF.
    pub fn of_namespaces(setup: &mut Setup, key: &str) -> Result<Traffic> {
        Ok(Traffic { of_interfaces: setup.reading(INTERFACES, key)?, of_cgroup: None })
    }

    pub fn bytes(&self, workload: Workload<'_>) -> Option<f64> {
        // Units are on the host's network too, but counting them all would tax every packet.
        if workload.is_on_host_network() && workload.container_id().is_some() {
            let of_cgroup = self.of_cgroup.as_ref()?;
            workload.request(of_cgroup);
            return workload.get(of_cgroup);
        }
        let mut links = workload.rows(&self.of_interfaces).peekable();
        links.peek()?;
        links
            .filter(|link| !INNER_LINKS.iter().any(|inner| link.key().starts_with(inner)))
            .map(|link| link.get(&self.of_interfaces))
            .try_fold(0.0, |sum, bytes| Some(sum + bytes?))
    }
}
