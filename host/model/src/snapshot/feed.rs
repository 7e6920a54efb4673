//! Snapshots, and the traits of what gives them: the machine or a recording.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::{Demand, Table, TableName, Workload, WorkloadId};
use crate::health::SourceReport;

pub type Tables = HashMap<TableName, Arc<Table>>;

pub struct Snapshot {
    pub unix_nanos: u64,
    pub monotonic_nanos: u64,
    /// Sorted by id.
    pub workloads: Vec<Arc<Workload>>,
    pub tables: Tables,
}

/// The workloads that one collection found gone, with their final rows, or else the last that were read.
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
        let tables = latest
            .iter()
            .map(|(name, table)| (name.clone(), Arc::new(table.last_rows_of(&ids))))
            .filter(|(_, table)| table.row_count() > 0)
            .collect();
        Ended { unix_nanos, workloads, tables }
    }
}

/// One stored collection: its snapshot, and the workloads that have ended since the one before.
pub struct Frame {
    pub snapshot: Arc<Snapshot>,
    /// Oldest first.
    pub ended: Vec<Arc<Ended>>,
}

/// Stored collections, oldest first: a recording, or a stretch of the history.
pub trait Frames: Send {
    fn next_frame(&mut self) -> Result<Option<Frame>>;
}

/// Says that an ended workload waits for the next read. Any thread may call it, and it never blocks.
pub type EndingSignal = Arc<dyn Fn() + Send + Sync>;

/// Where snapshots come from. The collector calls a feed from one thread.
pub trait Feed: Any + Send {
    /// Reads what is demanded, once.
    fn read(&mut self, demand: Demand) -> (Snapshot, Option<Ended>);

    /// Like `read`, for a collection that only an ending asked for. The live workloads may keep
    /// their rows from the last read, so that an ending costs little on a large machine.
    fn read_endings(&mut self, demand: Demand) -> (Snapshot, Option<Ended>) {
        self.read(demand)
    }

    /// Called once, before the first read.
    fn signal_endings(&mut self, _signal: EndingSignal) {}

    /// The host is stopping, so the next read must give the endings that still wait for a runtime's word.
    fn stop_holding_endings(&mut self) {}

    /// Starts on rows that are read only for the workloads that a plugin names.
    fn request(&mut self, table: &TableName, workload: WorkloadId);

    /// Releases what none of the `loaded` plugins subscribes to.
    fn keep_only(&mut self, _loaded: &[Arc<Demand>]) {}

    /// Releases what ended workloads hold. It is called when no collection has come for a while.
    fn tidy(&mut self) {}
}

/// How the sources of a live feed are doing. Any thread may ask, even while a read is stuck.
pub trait FeedStatus: Send + Sync {
    fn sources(&self) -> Vec<SourceReport>;

    /// The table that is being read now, to name in the message about a late collection.
    fn now_reading(&self) -> Option<TableName>;

    /// How many cgroups were kept out of the last collection, by reason.
    fn left_out(&self) -> Vec<(&'static str, usize)>;

    /// How many workloads have ended, by outcome. Empty if their cgroups are not watched.
    fn endings(&self) -> Vec<(&'static str, u64)>;
}
