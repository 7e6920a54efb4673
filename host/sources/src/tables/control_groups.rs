//! Cgroup files, and `cgroup:subtree`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Table, TableName, Tables, WorkloadId};

use crate::cgroup_tables::CgroupTables;
use crate::inventory::Inventory;
use crate::known_files::TABLES;
use crate::monitor::Monitor;
use crate::source::{CGROUP_SOURCE, Collection, Setup, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec { name: CGROUP_SOURCE, tables: TABLES, open };

struct Cgroups {
    tables: CgroupTables,
    read_ahead: Tables,
    monitor: Monitor,
}

fn open(setup: &Setup, health: Health) -> Box<dyn Source> {
    let tables = CgroupTables::new(&setup.root, health, setup.watch.clone());
    Box::new(Cgroups { tables, read_ahead: Tables::new(), monitor: setup.monitor.clone() })
}

impl Source for Cgroups {
    fn read(
        &mut self,
        name: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        let Collection { demand, inventory, descriptors, .. } = collection;
        match self.read_ahead.remove(name) {
            Some(table) => Arc::unwrap_or_clone(table),
            None => self.tables.read(name, columns, demand, inventory, descriptors),
        }
    }

    /// Each file has its own timeout, and the time for all of them grows with the workloads.
    fn deadline(&self) -> Option<Duration> {
        None
    }

    fn begin(&mut self, Collection { demand, inventory, descriptors, .. }: &Collection) {
        self.tables.begin(inventory);
        self.read_ahead = self.tables.read_ahead(demand, inventory, descriptors, &self.monitor);
    }

    fn close_files(&mut self, workloads: &[WorkloadId]) {
        self.tables.reader.forget(workloads);
    }

    fn unsubscribe(&mut self, table: &TableName, inventory: &Inventory) {
        self.tables.close(table, inventory);
    }
}
