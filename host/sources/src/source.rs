//! What a source of tables is. `tables/infiniband.rs` is a short example.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use gaugelet_cgroupfs::descriptors::FdBudget;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{
    Demand, FileTable, Table, TableName, TableSpec, Workload, WorkloadId,
};

use crate::gpu::Gpus;
use crate::inventory::watcher::CounterReader;
use crate::inventory::{Inventory, Tracked};
use crate::monitor::Monitor;
use crate::run::TargetHandle;
use crate::runtimes::Runtimes;

/// The source that reads every cgroup file, listed or not. Discovery counts as its work.
pub const CGROUP_SOURCE: &str = "cgroup";

/// The sources that read the tables `file:`, and the tables `net:` and `pid:`.
pub const FILES_SOURCE: &str = "files";
pub const WORKLOAD_FILES_SOURCE: &str = "workload_files";

/// Long enough to wait out a few blocked files, and shorter than a request's default deadline.
pub const DEFAULT_DEADLINE: Duration = Duration::from_secs(3);
/// For a source whose work grows with the number of workloads, processes or devices.
pub const LONG_DEADLINE: Duration = Duration::from_secs(30);

/// What is known of a source before it is opened. Each file in `tables` has one, named `SOURCE`.
pub struct SourceSpec {
    /// The `source` label of the `gaugelet_source_*` series.
    pub name: &'static str,
    pub tables: &'static [TableSpec],
    /// Called once at start, even if no plugin wants these tables, so it should read nothing.
    pub open: fn(&Setup, Health) -> Box<dyn Source>,
}

impl SourceSpec {
    pub fn has_table(&self, table: &TableName) -> bool {
        match table {
            TableName::Cgroup { .. } => self.name == CGROUP_SOURCE,
            TableName::File(FileTable::Machine(_)) => self.name == FILES_SOURCE,
            TableName::File(_) => self.name == WORKLOAD_FILES_SOURCE,
            TableName::Named(name) => self.tables.iter().any(|spec| spec.name == *name),
        }
    }
}

/// What a source may keep a handle on when it is opened.
pub struct Setup {
    pub root: Arc<Path>,
    /// Under `run`, the only workload.
    pub run_target: Option<TargetHandle>,
    pub runtimes: Runtimes,
    pub gpus: Gpus,
    pub monitor: Monitor,
}

/// What all the sources share during one collection.
#[derive(Clone)]
pub struct Collection {
    /// Where the machine's `/` is. Join every path to it, so that `--root` works.
    pub root: Arc<Path>,
    pub demand: Arc<Demand>,
    /// The live workloads, sorted by id.
    pub inventory: Arc<Inventory>,
    pub descriptors: Arc<FdBudget>,
}

/// Only `read` is required, and only `read` has a deadline: the other methods must not block.
pub trait Source: Send {
    /// Returns one of this source's tables with the wanted columns, and its rows in workload order.
    /// It is called once in a collection for each table that a plugin wants, fallbacks last.
    fn read(
        &mut self,
        name: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table;

    /// How long a collection waits for all this source's tables. With `None` they are read on the
    /// collection's own thread, and the source must guard each file itself.
    fn deadline(&self) -> Option<Duration> {
        Some(DEFAULT_DEADLINE)
    }

    /// Whether the time and rows of `read` are reported. A source that only hands over what a
    /// background task fetched says no, and the task reports its own work.
    fn is_timed(&self) -> bool {
        true
    }

    /// Called before the inventory is updated. A source may add the attributes that it needs.
    fn prepare(&mut self, _demand: &mut Demand) {}

    /// Called in every collection after the inventory is updated, even if no table is wanted.
    fn begin(&mut self, _collection: &Collection) {}

    /// A plugin has asked for a workload's row in a table that is filled on request.
    fn request(&mut self, _workload: &Tracked, _inventory: &Inventory) {}

    /// For a table whose counters go with their cgroup: how to read them at the moment that it empties.
    fn counter_reader(&self, _name: &TableName) -> Option<CounterReader> {
        None
    }

    /// Rows for these sorted workloads, which have ended, in place of those of the table's last read.
    /// This may wait up to 2 s for a last fetch.
    fn last_rows(
        &mut self,
        _name: &TableName,
        _columns: &BTreeSet<String>,
        _workloads: &[Arc<Workload>],
    ) -> Option<Table> {
        None
    }

    /// Closes the files of these sorted workloads, which may have ended. Also called with every
    /// workload when the process is out of descriptors.
    fn close_files(&mut self, _workloads: &[WorkloadId]) {}

    /// Drops all that is kept for these sorted workloads, which have ended.
    fn forget(&mut self, workloads: &[WorkloadId]) {
        self.close_files(workloads);
    }

    /// No plugin subscribes to this table any more.
    fn unsubscribe(&mut self, _table: &TableName, _inventory: &Inventory) {}
}
