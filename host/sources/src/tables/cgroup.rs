//! The cgroup source: a table for each file of each hierarchy, and `cgroup:subtree`.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use gaugelet_cgroupfs::files::{is_absence, read_text};
use gaugelet_cgroupfs::reader::{CgroupRef, FileStatus, Reader, Request, SingleRequest};
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, HierarchyName, Marks, Table, TableName, WorkloadId};
use parking_lot::Mutex;

use crate::inventory::{Inventory, Subtree, SubtreeBudget};
use crate::known_files::TABLES;
use crate::monitor::Monitor;
use crate::run::{RunTarget, TargetHandle};
use crate::source::{CGROUP_SOURCE, Collection, Setup, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec { name: CGROUP_SOURCE, tables: TABLES, open };

/// With fewer workloads, a second thread costs more than the wait that it saves.
const PARALLEL_READ_THRESHOLD: usize = 200;

/// Counting the CPUs reads several files, which a short `run` need not wait for.
static HAS_SECOND_CPU: LazyLock<bool> =
    LazyLock::new(|| thread::available_parallelism().is_ok_and(|cpus| cpus.get() > 1));

struct CgroupSource {
    reader: Reader,
    monitor: Monitor,
    run_target: Option<TargetHandle>,
    /// Every workload's cgroup, by hierarchy, for this collection.
    cgroups: Mutex<HashMap<usize, Arc<[CgroupRef]>>>,
    /// The tables of this collection that were read in parallel, and not yet handed over.
    ready: HashMap<TableName, Table>,
}

/// One cgroup table to read.
#[derive(Clone, Copy)]
struct FileTable<'a> {
    hierarchy: &'a HierarchyName,
    file: &'a str,
    columns: &'a BTreeSet<String>,
}

fn open(setup: &Setup, health: Health) -> Box<dyn Source> {
    Box::new(CgroupSource {
        reader: Reader::new(health),
        monitor: setup.monitor.clone(),
        run_target: setup.run_target.clone(),
        cgroups: Mutex::default(),
        ready: HashMap::new(),
    })
}

impl Source for CgroupSource {
    fn read(
        &mut self,
        name: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        self.ready.remove(name).unwrap_or_else(|| self.read_table(name, columns, collection))
    }

    /// Each file has its own timeout, and the time for all of them grows with the workloads.
    fn deadline(&self) -> Option<Duration> {
        None
    }

    fn begin(&mut self, collection: &Collection) {
        self.cgroups.get_mut().clear();
        self.ready.clear();
        self.reader.invalidate(collection.inventory.dirty_cgroups());
        if collection.inventory.workloads().len() >= PARALLEL_READ_THRESHOLD && *HAS_SECOND_CPU {
            self.ready = self.read_in_parallel(collection);
        }
    }

    fn close_files(&mut self, workloads: &[WorkloadId]) {
        self.reader.forget(workloads);
    }

    fn unsubscribe(&mut self, table: &TableName, inventory: &Inventory) {
        if let TableName::Cgroup { hierarchy, file } = table
            && let Some((index, _)) = inventory.hierarchy(hierarchy)
        {
            self.reader.close(index, file);
        }
    }
}

impl CgroupSource {
    /// Reads the files that depend on no other table, on two threads.
    fn read_in_parallel(&self, collection: &Collection) -> HashMap<TableName, Table> {
        let demand = &collection.demand;
        let wanted = Mutex::new(demand.tables.iter().filter(|(name, _)| {
            matches!(name, TableName::Cgroup { .. }) && !demand.fallbacks.contains_key(name)
        }));
        let tables = Mutex::new(HashMap::new());
        let next = || wanted.lock().next();
        let work = || {
            while let Some((name, columns)) = next() {
                let _note = self.monitor.note_reading(name);
                let table = self.read_table(name, columns, collection);
                tables.lock().insert(name.clone(), table);
            }
        };
        thread::scope(|scope| {
            // If the second thread cannot start, this thread reads everything.
            _ = thread::Builder::new().name("cgroups".to_owned()).spawn_scoped(scope, work);
            work();
        });
        tables.into_inner()
    }

    fn read_table(
        &self,
        name: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        let inventory = &collection.inventory;
        let TableName::Cgroup { hierarchy, file } = name else {
            return read_subtrees(columns, inventory);
        };
        let table = FileTable { hierarchy, file, columns };
        let found = match inventory.run_target() {
            _ if !is_readable(hierarchy, file, inventory) => None,
            Some(target) => {
                let rows = self.read_run_target(table, target, collection);
                rows.map(|rows| if inventory.is_run_over() { rows.into_final() } else { rows })
            }
            None => self.read_workloads(table, &collection.demand.preferred_to(name), collection),
        };
        found.unwrap_or_else(|| Table::new(columns))
    }

    /// A fallback table leaves out the workloads that have all of the `preferred` tables, which were read before it.
    fn read_workloads(
        &self,
        FileTable { hierarchy, file, columns }: FileTable<'_>,
        preferred: &[&TableName],
        Collection { inventory, descriptors, .. }: &Collection,
    ) -> Option<Table> {
        let (index, hierarchy) = inventory.hierarchy(hierarchy)?;
        let mut cgroups = self.cgroups_in(index, inventory);
        if !preferred.is_empty() {
            let having: Vec<_> =
                preferred.iter().map(|table| self.workloads_with(table, inventory)).collect();
            let needs_fallback = |cgroup: &&CgroupRef| {
                having.iter().any(|ids| ids.binary_search(&cgroup.workload).is_err())
            };
            cgroups = cgroups.iter().filter(needs_fallback).copied().collect();
        }
        let request = Request {
            hierarchy_index: index,
            hierarchy,
            has_inotify: inventory.has_inotify(index),
            file,
            columns,
            cgroups: &cgroups,
            directory_of: &|id| Some(&inventory.workload(id)?.read_from(index)?.directory.location),
        };
        Some(self.reader.read(&request, descriptors))
    }

    fn cgroups_in(&self, hierarchy: usize, inventory: &Inventory) -> Arc<[CgroupRef]> {
        let cgroups = inventory.workloads().iter().filter_map(|tracked| {
            let from = tracked.read_from(hierarchy)?;
            Some(CgroupRef {
                workload: tracked.id(),
                inode: from.directory.inode,
                shared: from.shared,
            })
        });
        self.cgroups.lock().entry(hierarchy).or_insert_with(|| cgroups.collect()).clone()
    }

    fn workloads_with(&self, table: &TableName, inventory: &Inventory) -> Vec<WorkloadId> {
        let TableName::Cgroup { hierarchy, file } = table else { return Vec::new() };
        let Some((index, _)) = inventory.hierarchy(hierarchy) else { return Vec::new() };
        self.reader.workloads_with(index, file)
    }

    /// Reads the file from the first of the target's directories that has it. An empty file counts,
    /// since a new cgroup's `io.stat` is empty and its parent's is not its own.
    fn read_run_target(
        &self,
        FileTable { hierarchy, file, columns }: FileTable<'_>,
        target: &RunTarget,
        Collection { root, inventory, .. }: &Collection,
    ) -> Option<Table> {
        let handle = self.run_target.as_ref()?;
        let workload = inventory.workloads().first()?.id();
        for candidate in target.directories_in(hierarchy) {
            let directory = &candidate.location;
            let shared = candidate.shared;
            let marks = Marks { shared, ..Marks::default() };
            let path = directory.join(file);
            let mut table = Table::new(columns);
            if let Some(column) = table.column("#path") {
                let in_root = Path::new("/").join(path.strip_prefix(root).unwrap_or(&path));
                table.set(workload, "", marks, column, Cell::text(in_root.to_string_lossy()));
            }
            let request = SingleRequest { workload, directory, shared, file, columns };
            match self.reader.read_now(&request, &mut table) {
                // The cgroup has just been removed, and its parent's file must not take over.
                FileStatus::Missing if handle.was_used(&path) => break,
                FileStatus::Missing => handle.record_missing(path),
                FileStatus::Unreadable => return Some(table),
                FileStatus::Read => {
                    handle.record_used(path);
                    // v1 counts a kill only in the victim's own cgroup, so the nested ones are added.
                    if file == "memory.oom_control"
                        && !shared
                        && let Some(column) = table.column("oom_kill")
                        && let Some((Some(Cell::Unsigned(_)), _)) =
                            table.cells_of(Some(column)).last()
                    {
                        let kills = Cell::Unsigned(target.nested_kills.count(directory));
                        table.set(workload, "", marks, column, kills);
                    }
                    return Some(table);
                }
            }
        }
        None
    }
}

/// False for a file that cannot exist on this machine, or that would give a false reading.
pub fn is_readable(hierarchy: &HierarchyName, file: &str, inventory: &Inventory) -> bool {
    if *hierarchy != HierarchyName::V2 {
        // v1 leaves out the members of other pid namespaces, so every list would be too short.
        // A command that `run` starts is in our own namespace, whatever `proc/` shows.
        let sees_members = inventory.knows_pids() || inventory.run_target().is_some();
        return sees_members || !matches!(file, "cgroup.procs" | "tasks");
    }
    // These exist in every v2 cgroup, with or without their controller.
    if file.ends_with(".pressure") || file.starts_with("cpu.stat") {
        return true;
    }
    let Some((controller, _)) = file.split_once('.') else { return true };
    let on_v1 = HierarchyName::V1(if controller == "io" { "blkio" } else { controller }.to_owned());
    match inventory.run_target() {
        Some(target) => target.directories_in(&on_v1).is_empty(),
        None => inventory.hierarchy(&on_v1).is_none(),
    }
}

/// The table `cgroup:subtree`, which has a row for each container that has cgroups beneath it.
fn read_subtrees(columns: &BTreeSet<String>, inventory: &Inventory) -> Table {
    // Each usable hierarchy, with the file that lists threads in it.
    let mut choices = Vec::new();
    if let Some((index, _)) = inventory.hierarchy(&HierarchyName::V2) {
        choices.push((index, "cgroup.threads"));
    }
    // v1 leaves out the members of other pid namespaces.
    if inventory.knows_pids()
        && let Some((index, _)) = inventory.hierarchy(&HierarchyName::V1("cpu".to_owned()))
    {
        choices.push((index, "tasks"));
    }
    let mut table = Table::new(columns);
    let mut budget = SubtreeBudget::default();
    for tracked in inventory.workloads().iter().filter(|tracked| tracked.container_id().is_some()) {
        let chosen =
            choices.iter().find_map(|&(index, file)| Some((tracked.own_directory(index)?, file)));
        let Some((directory, threads_file)) = chosen else { continue };
        let subtree = tracked.subtree(directory, &mut budget);
        if subtree.cgroups.len() > 1 || !subtree.is_whole {
            let files = [("processes", "cgroup.procs"), ("threads", threads_file)];
            let wanted = files.into_iter().filter(|(key, _)| columns.contains(*key));
            let cells = wanted.map(|(key, file)| (key, count_lines(&subtree, file)));
            table.push_named(tracked.id(), "", cells);
        }
    }
    table
}

fn count_lines(subtree: &Subtree, file: &str) -> Cell {
    if !subtree.is_whole {
        // Not failed, since nothing is broken, and not absent, since the own cgroup's count must not stand in.
        return Cell::Unlimited;
    }
    if !subtree.cgroups[0].location.join(file).exists() {
        return Cell::Absent;
    }
    let mut lines = 0;
    for cgroup in &subtree.cgroups {
        match read_text(cgroup.location.join(file)) {
            Ok(text) => lines += text.lines().count() as u64,
            // The cgroup has gone, or it is threaded and its parent lists its processes.
            Err(error) if is_absence(&error) => {}
            Err(_) => return Cell::Failed,
        }
    }
    Cell::Unsigned(lines)
}
