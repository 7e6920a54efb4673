//! What the sources read in one collection: read-only, and shared by every plugin taking part.

pub mod catalogue;
mod demand;
mod filter;
mod table;
mod table_name;
mod workload;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

pub use demand::Demand;
pub use filter::Filter;
pub use gaugelet_manifest::is_sensitive;
pub use table::{Cell, Marks, Table};
pub use table_name::{GpuTable, HierarchyName, MachineTable, TableName, is_bare_name};
pub use workload::{MACHINE, Workload, WorkloadId};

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

impl Ended {
    /// `latest` has the last read of each table.
    pub fn new(workloads: Vec<Arc<Workload>>, latest: &Tables, unix_nanos: u64) -> Ended {
        let ids: Vec<_> = workloads.iter().map(|workload| workload.id).collect();
        let tables =
            latest.iter().map(|(name, table)| (name.clone(), Arc::new(table.last_rows_of(&ids))));
        Ended {
            unix_nanos,
            workloads,
            tables: tables.filter(|(_, table)| table.row_count() > 0).collect(),
        }
    }
}

/// Where snapshots come from: the machine, or a recording.
pub trait Feed: Send {
    /// Reads what is demanded, once.
    fn read(&mut self, demand: Demand) -> (Snapshot, Option<Ended>);

    /// Starts on rows that are read only for the workloads that a plugin names.
    fn request(&mut self, table: &TableName, workload: WorkloadId);

    /// Lets go of what none of the `loaded` plugins subscribes to.
    fn keep_only(&mut self, _loaded: &[Arc<Demand>]) {}

    /// Lets go of what has ended, when no collection has come for a while.
    fn tidy(&mut self) {}
}

pub fn unix_nanos() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_nanos() as u64
}

pub fn monotonic_nanos() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
