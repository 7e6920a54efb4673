//! Deciding which workloads each cgroup file is read for.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};
use std::thread;

use parking_lot::Mutex;

use super::inventory::Inventory;
use super::monitor::NowReading;
use gaugelet_cgroupfs::descriptors::FdBudget;
use gaugelet_cgroupfs::reader::{Place, Reader, Request};
use gaugelet_cgroupfs::trees::DirtyCgroups;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Demand, HierarchyName, Table, TableName, Tables};

/// With fewer workloads, a second thread costs more than the wait that it saves.
const PARALLEL_READ_THRESHOLD: usize = 200;

/// Finding out reads several files, which a short `run` need not wait for.
static HAS_SECOND_CPU: LazyLock<bool> =
    LazyLock::new(|| thread::available_parallelism().is_ok_and(|cpus| cpus.get() > 1));

pub struct CgroupTables {
    pub reader: Reader,
    /// By hierarchy, for this collection.
    places: Mutex<HashMap<usize, Arc<[Place]>>>,
}

impl CgroupTables {
    pub fn new(health: Health) -> CgroupTables {
        CgroupTables { reader: Reader::new(health), places: Mutex::default() }
    }

    pub fn begin(&mut self, written: &DirtyCgroups) {
        self.places.get_mut().clear();
        self.reader.invalidate(written);
    }

    /// Closes the files of a table that no plugin reads any more.
    pub fn close(&mut self, table: &TableName, inventory: &Inventory) {
        if let TableName::Cgroup { hierarchy, file } = table
            && let Some((index, _)) = inventory.hierarchy(hierarchy)
        {
            self.reader.close(index, file);
        }
    }

    /// Reads the tables that wait for no other, on two threads. It reads none unless there is a crowd.
    pub fn read_ahead(
        &self,
        demand: &Demand,
        inventory: &Inventory,
        budget: &FdBudget,
        now_reading: &NowReading,
    ) -> Tables {
        if inventory.workloads.len() < PARALLEL_READ_THRESHOLD || !*HAS_SECOND_CPU {
            return Tables::new();
        }
        let wanted = demand.tables.iter().filter(|(name, _)| !demand.fallbacks.contains_key(name));
        let (wanted, tables) = (Mutex::new(wanted), Mutex::new(Tables::new()));
        let next = || wanted.lock().next();
        let work = |hand: usize| {
            while let Some((name, columns)) = next() {
                if let TableName::Cgroup { hierarchy, file } = name {
                    now_reading.lock()[hand] = Some(name.clone());
                    let table = self.read((hierarchy, file), columns, &[], inventory, budget);
                    tables.lock().insert(name.clone(), Arc::new(table));
                }
            }
            now_reading.lock()[hand] = None;
        };
        thread::scope(|scope| {
            // If it cannot start, this thread does it all.
            _ = thread::Builder::new().name("cgroups".to_owned()).spawn_scoped(scope, || work(1));
            work(0);
        });
        tables.into_inner()
    }

    /// It leaves out the workloads that have all of `preferred`, if there are any such tables. Those must have been read.
    pub fn read(
        &self,
        (name, file): (&HierarchyName, &str),
        columns: &BTreeSet<String>,
        preferred: &[&TableName],
        inventory: &Inventory,
        budget: &FdBudget,
    ) -> Table {
        let is_elsewhere = is_on_v1(name, file, |v1| inventory.hierarchy(v1).is_some());
        // v1 leaves out the members of other pid namespaces, so every list would be falsely short.
        let is_blind = !inventory.knows_pids
            && *name != HierarchyName::V2
            && matches!(file, "cgroup.procs" | "tasks");
        let Some((index, hierarchy)) =
            inventory.hierarchy(name).filter(|_| !is_elsewhere && !is_blind)
        else {
            return Table::new(columns);
        };
        let all = self
            .places
            .lock()
            .entry(index)
            .or_insert_with(|| {
                let each = inventory.workloads.iter().filter_map(|tracked| {
                    let (directory, shared) = tracked.place(index)?;
                    Some(Place { workload: tracked.id, inode: directory.inode, shared })
                });
                each.collect()
            })
            .clone();
        let having = preferred.iter().map(|table| match table {
            TableName::Cgroup { hierarchy, file } => inventory
                .hierarchy(hierarchy)
                .map_or_else(Vec::new, |(index, _)| self.reader.having(index, file)),
            _ => Vec::new(),
        });
        let having: Vec<_> = having.collect();
        let lacks_one =
            |place: &&Place| having.iter().any(|ids| ids.binary_search(&place.workload).is_err());
        let needy: Vec<_> = all.iter().filter(lacks_one).copied().collect();
        let request = Request {
            index,
            hierarchy,
            is_watched: inventory.trees.is_watched(index),
            file,
            columns,
            places: if preferred.is_empty() { &all } else { &needy },
            directory_of: &|workload| Some(&inventory.workload(workload)?.place(index)?.0.location),
        };
        self.reader.read(&request, budget)
    }
}

/// Whether it is a v2 file whose controller v1 holds, so that no v2 cgroup has it.
pub fn is_on_v1(
    hierarchy: &HierarchyName,
    file: &str,
    exists: impl Fn(&HierarchyName) -> bool,
) -> bool {
    let needs_none = file.ends_with(".pressure") || file.starts_with("cpu.stat");
    let controller =
        file.split_once('.').filter(|_| *hierarchy == HierarchyName::V2 && !needs_none);
    controller.is_some_and(|(name, _)| {
        exists(&HierarchyName::V1(if name == "io" { "blkio" } else { name }.to_owned()))
    })
}
