//! The memory of ROCm's processes, from AMD's compute driver.

use std::collections::BTreeMap;

use gaugelet_sdk::{Reading, Result, Setup, Snapshot, Workload};

const NODES: &str = "file:/sys/class/kfd/kfd/topology/nodes/*";

pub struct Kfd {
    memory: Reading<f64>,
    gpu_id: Reading<str>,
    domain: Reading<u64>,
    location: Reading<u64>,
}

/// The index of each node's card, by the driver's id for the node.
pub type Nodes<'a> = BTreeMap<&'a str, usize>;

impl Kfd {
    pub fn new(setup: &mut Setup) -> Result<Kfd> {
        Ok(Kfd {
            memory: setup.reading("pid:kfd", "")?,
            gpu_id: setup.reading(&format!("{NODES}/gpu_id"), "#text")?,
            domain: setup.reading(&format!("{NODES}/properties"), "domain")?,
            location: setup.reading(&format!("{NODES}/properties"), "location_id")?,
        })
    }

    pub fn nodes<'a>(&self, snapshot: &'a Snapshot, addresses: &[&str]) -> Nodes<'a> {
        let nodes = snapshot.machine().rows(&self.gpu_id).filter_map(|node| {
            let (domain, location) = (node.get(&self.domain)?, node.get(&self.location)?);
            let slot =
                format!("{domain:04x}:{:02x}:{:02x}.", location >> 8, (location >> 3) & 0x1f);
            let address = format!("{slot}{}", location & 7);
            // The partitions of one card have their number in place of the function.
            let exact = addresses.iter().position(|one| *one == address);
            let card = exact.or_else(|| addresses.iter().position(|one| one.starts_with(&slot)))?;
            Some((node.get(&self.gpu_id)?, card))
        });
        nodes.collect()
    }

    /// Each of a workload's processes with a card and its bytes there. A process has a file for
    /// every card, so only those with memory count.
    pub fn memory<'a>(
        &self,
        workload: Workload<'a>,
        nodes: &Nodes<'_>,
    ) -> impl Iterator<Item = (&'a str, usize, f64)> {
        workload.rows(&self.memory).filter_map(|row| {
            let (pid, id) = row.key().split_once("/vram_")?;
            Some((pid, *nodes.get(id)?, row.get(&self.memory).filter(|bytes| *bytes > 0.0)?))
        })
    }
}
