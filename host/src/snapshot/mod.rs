//! What the sources read in one collection: read-only, and shared by every plugin taking part.

mod demand;
mod table;
mod table_name;
mod workload;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

pub use demand::Demand;
pub use table::{Cell, Marks, Table};
pub use table_name::{GpuTable, HierarchyName, MachineTable, TableName, is_bare_name};
pub use workload::{MACHINE, Workload, WorkloadId, is_sensitive};

pub type Tables = HashMap<TableName, Arc<Table>>;

pub struct Snapshot {
    pub unix_nanos: u64,
    pub monotonic_nanos: u64,
    /// Sorted by id.
    pub workloads: Vec<Arc<Workload>>,
    pub tables: Tables,
}

/// The workloads that one collection found gone, with their rows from each table's last read.
pub struct Ended {
    pub unix_nanos: u64,
    /// Sorted by id.
    pub workloads: Vec<Arc<Workload>>,
    pub tables: Tables,
}

pub fn unix_nanos() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_nanos() as u64
}

pub fn monotonic_nanos() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
