//! A workload's identity.

pub type WorkloadId = u64;

/// Stands in for a workload in rows that describe the whole machine.
pub const MACHINE: WorkloadId = 0;

#[derive(Debug, PartialEq)]
pub struct Workload {
    pub id: WorkloadId,
    /// These include secrets. Filter them with `is_sensitive` before they leave the host.
    pub attributes: Vec<(String, String)>,
}

impl Workload {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}
