//! Reading a cgroup file into a table: for every workload through a cache, or for one workload now.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Table, WorkloadId};
use parking_lot::Mutex;

use crate::changes::DirtyCgroups;
use crate::descriptors::FdBudget;
use crate::fetch::{CachePolicy, CachedRead};
use crate::hierarchy::Hierarchy;
use crate::limit_files::{has_limit_files, is_limit_file};
pub use crate::table_read::{CgroupRef, FileStatus};
use crate::table_read::{Slot, TableRead};

/// One file name in one hierarchy, for many workloads.
pub struct Request<'a> {
    pub hierarchy_index: usize,
    pub hierarchy: &'a Hierarchy,
    /// Whether inotify follows the hierarchy, so that [`Reader::invalidate`] is told of its writes.
    pub has_inotify: bool,
    pub file: &'a str,
    pub columns: &'a BTreeSet<String>,
    /// In workload order.
    pub cgroups: &'a [CgroupRef],
    pub directory_of: &'a dyn Fn(WorkloadId) -> Option<&'a Path>,
}

/// One workload's file.
pub struct SingleRequest<'a> {
    pub workload: WorkloadId,
    pub directory: &'a Path,
    /// The cgroup holds other workloads too.
    pub shared: bool,
    pub file: &'a str,
    pub columns: &'a BTreeSet<String>,
}

pub struct Reader {
    /// By hierarchy and file name. An entry is taken out while it is read, so that two can be read at once.
    caches: Mutex<HashMap<(usize, String), FileCache>>,
    health: Health,
}

/// What is kept of one file name in one hierarchy.
#[derive(Default)]
struct FileCache {
    /// Sorted by workload.
    slots: Vec<Slot>,
    /// The last table, while none of its files needs to be read again.
    table: Option<Table>,
    /// On v2, a write can make a missing file appear.
    is_v2: bool,
}

impl Reader {
    pub fn new(health: Health) -> Reader {
        Reader { caches: Mutex::default(), health }
    }

    pub fn read(&self, request: &Request<'_>, budget: &FdBudget) -> Table {
        let Request { file, columns, directory_of, .. } = *request;
        let key = (request.hierarchy_index, file.to_owned());
        let mut cache = self.caches.lock().remove(&key).unwrap_or_default();
        cache.align(request.cgroups);
        cache.is_v2 = request.hierarchy.is_v2();
        let table = match &cache.table {
            Some(table) if table.columns().iter().eq(columns) => table.as_read_now(),
            _ => cache.read(&TableRead {
                file,
                columns,
                path_of: &|id| directory_of(id).map(|own| own.join(file)).unwrap_or_default(),
                policy: cache_policy(request, budget),
                health: &self.health,
            }),
        };
        self.caches.lock().insert(key, cache);
        table
    }

    /// Adds one workload's rows to `table`, straight from the kernel.
    pub fn read_now(&self, request: &SingleRequest<'_>, table: &mut Table) -> FileStatus {
        let SingleRequest { workload, directory, shared, file, columns } = *request;
        let read = TableRead {
            file,
            columns,
            path_of: &|_| directory.join(file),
            policy: CachePolicy::default(),
            health: &self.health,
        };
        // The inode only keys the cache, which this read does not use.
        let mut slots = [Slot::new(CgroupRef { workload, inode: 0, shared })];
        read.run(&mut slots, table);
        slots[0].status
    }

    /// The sorted workloads whose own cgroup had this file at its last read.
    pub fn workloads_with(&self, hierarchy: usize, file: &str) -> Vec<WorkloadId> {
        let caches = self.caches.lock();
        let Some(cache) = caches.get(&(hierarchy, file.to_owned())) else { return Vec::new() };
        let with_file = cache.slots.iter().filter(|slot| slot.has_own_file);
        with_file.map(|slot| slot.cgroup.workload).collect()
    }

    /// Forgets the limits, and the missing files, of cgroups that have been written to.
    pub fn invalidate(&mut self, dirty: &DirtyCgroups) {
        if dirty.is_empty() {
            return;
        }
        for ((hierarchy, _), cache) in self.caches.get_mut() {
            for slot in &mut cache.slots {
                let depends_on_writes = match slot.cached {
                    CachedRead::Missing => cache.is_v2,
                    CachedRead::Limit(_) => true,
                    _ => false,
                };
                if depends_on_writes && dirty.contains(*hierarchy, slot.cgroup.inode) {
                    slot.cached = CachedRead::Nothing;
                    cache.table = None;
                }
            }
        }
    }

    /// Closes the files of these sorted workloads, which would otherwise keep dying cgroups in memory.
    pub fn forget(&mut self, workloads: &[WorkloadId]) {
        for cache in self.caches.get_mut().values_mut() {
            cache.slots.retain(|slot| workloads.binary_search(&slot.cgroup.workload).is_err());
            cache.table = None;
        }
    }

    /// Closes every workload's file of this name.
    pub fn close(&mut self, hierarchy: usize, file: &str) {
        self.caches.get_mut().remove(&(hierarchy, file.to_owned()));
    }
}

impl FileCache {
    /// Makes the slots match `cgroups`, and keeps those that already do.
    fn align(&mut self, cgroups: &[CgroupRef]) {
        if self.slots.iter().map(|slot| &slot.cgroup).eq(cgroups) {
            return;
        }
        let mut earlier = std::mem::take(self).slots.into_iter().peekable();
        self.slots.reserve_exact(cgroups.len());
        for cgroup in cgroups {
            while earlier.next_if(|slot| slot.cgroup.workload < cgroup.workload).is_some() {}
            let kept = earlier.next_if(|slot| slot.cgroup == *cgroup);
            self.slots.push(kept.unwrap_or(Slot::new(*cgroup)));
        }
    }

    fn read(&mut self, read: &TableRead<'_>) -> Table {
        let mut table = Table::new(read.columns);
        read.run(&mut self.slots, &mut table);
        let is_reusable = self.slots.iter().all(|slot| slot.cached.is_valid_until_write());
        self.table = if is_reusable { Some(table.clone()) } else { None };
        table
    }
}

fn cache_policy<'a>(request: &Request<'_>, budget: &'a FdBudget) -> CachePolicy<'a> {
    let Request { hierarchy, file, .. } = *request;
    let is_v1 = !hierarchy.is_v2();
    let sees_writes = request.has_inotify && has_limit_files(hierarchy);
    let keeps_text = sees_writes && is_limit_file(file);
    // v1 serves an open member list from a cache that each read keeps alive.
    let goes_stale_if_open = is_v1 && matches!(file, "cgroup.procs" | "tasks");
    let stays_open = hierarchy.live && !keeps_text && !goes_stale_if_open;
    CachePolicy {
        descriptors: stays_open.then_some(budget),
        // v2 files come and go as controllers are enabled.
        keeps_absence: hierarchy.live && (is_v1 || sees_writes),
        keeps_text,
        backs_off_if_slow: true,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use gaugelet_model::snapshot::{Cell, HierarchyName};

    use super::*;

    #[test]
    fn both_ways_of_reading_agree_on_good_missing_malformed_and_unreadable_files() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path();
        fs::write(directory.join("good"), "7\n").unwrap();
        fs::write(directory.join("malformed"), "7 8 9\n").unwrap();
        fs::create_dir(directory.join("unreadable")).unwrap();
        let hierarchy = Hierarchy {
            names: vec![HierarchyName::V2],
            directory: directory.to_owned(),
            top: "/".to_owned(),
            live: false,
            namespace_top: None,
        };
        let columns = &BTreeSet::from([String::new()]);
        for (file, status, expected, errors) in [
            ("good", FileStatus::Read, vec![Cell::Unsigned(7)], 0),
            ("missing", FileStatus::Missing, vec![], 0),
            ("malformed", FileStatus::Read, vec![Cell::Failed], 2),
            ("unreadable", FileStatus::Unreadable, vec![Cell::Failed], 2),
        ] {
            let health = Health::new("test");
            let reader = Reader::new(health.clone());
            let request = Request {
                hierarchy_index: 0,
                hierarchy: &hierarchy,
                has_inotify: false,
                file,
                columns,
                cgroups: &[CgroupRef { workload: 1, inode: 1, shared: false }],
                directory_of: &|_| Some(directory),
            };
            let of_all = reader.read(&request, &FdBudget::claim());
            let mut of_one = Table::new(columns);
            let request = SingleRequest { workload: 1, directory, shared: false, file, columns };
            assert_eq!(reader.read_now(&request, &mut of_one), status);
            for table in [of_all, of_one] {
                let cells = (0..table.row_count()).map(|row| table.cell(row, 0).clone());
                assert_eq!(cells.collect::<Vec<_>>(), expected, "{file}");
            }
            assert_eq!(health.report().errors, errors, "{file}");
        }
    }
}
