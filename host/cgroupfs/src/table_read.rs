//! Reading one file name from any number of cgroups into a table. Every cgroup table is made here.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, Marks, Table, WorkloadId};
use gaugelet_util::stages::Stage;
use rustix::io::Errno;

use crate::blocking;
use crate::fetch::{CachePolicy, CachedRead, Fetch, Fetched, FileText, Plan};
use crate::files::{OUT_OF_DESCRIPTORS, is_absence};
use crate::parse::Parser;

/// This many files are read and then parsed. More would hold more memory, and fewer need more handovers.
const BATCH_FILES: usize = 512;

/// The cgroup that one workload is read from in one hierarchy. It has no path, since few reads need one.
#[derive(Clone, Copy, PartialEq)]
pub struct CgroupRef {
    pub workload: WorkloadId,
    pub inode: u64,
    /// The cgroup holds other workloads too.
    pub shared: bool,
}

/// What a read found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileStatus {
    Read,
    Missing,
    /// The file exists, but its read failed or blocked.
    Unreadable,
}

/// One workload's file.
pub struct Slot {
    pub cgroup: CgroupRef,
    pub cached: CachedRead,
    pub status: FileStatus,
    /// Whether the last read gave a text, or blocked, in a cgroup that is not shared.
    pub has_own_file: bool,
}

impl Slot {
    pub fn new(cgroup: CgroupRef) -> Slot {
        Slot {
            cgroup,
            cached: CachedRead::Nothing,
            status: FileStatus::Missing,
            has_own_file: false,
        }
    }
}

pub struct TableRead<'a> {
    pub file: &'a str,
    pub columns: &'a BTreeSet<String>,
    pub path_of: &'a dyn Fn(WorkloadId) -> PathBuf,
    pub policy: CachePolicy<'a>,
    pub health: &'a Health,
}

/// A slot that is read from the kernel.
struct PlannedRead {
    index: usize,
    was_open: bool,
}

impl TableRead<'_> {
    /// Adds the rows of each slot to `table`.
    pub fn run(&self, slots: &mut [Slot], table: &mut Table) {
        let parser = Parser::new(self.file, self.columns);
        table.reserve(slots.iter().filter(|slot| slot.has_own_file).count());
        for batch in slots.chunks_mut(BATCH_FILES) {
            let texts = Stage::Reading.time(|| self.fetch(batch));
            Stage::Parsing.time(|| {
                for (slot, text) in batch.iter_mut().zip(texts) {
                    slot.status = match &text {
                        Ok(_) => FileStatus::Read,
                        Err(error) if is_absence(error) => FileStatus::Missing,
                        Err(_) => FileStatus::Unreadable,
                    };
                    // A blocked file exists, so its fallback must not take over.
                    let is_usable = text.as_ref().err().is_none_or(blocking::is_blocked);
                    slot.has_own_file = is_usable && !slot.cgroup.shared;
                    self.add_rows(table, &parser, slot.cgroup, text);
                }
            });
        }
    }

    /// Each slot's text, from the kernel or from the cache.
    fn fetch(&self, slots: &mut [Slot]) -> Vec<io::Result<FileText>> {
        let mut texts: Vec<_> = slots.iter().map(|_| Err(Errno::NOENT.into())).collect();
        let all = 0..slots.len();
        // Switching a v2 controller off and on makes new files, so a failed descriptor is opened again.
        let to_reopen = self.fetch_some(slots, all, &mut texts);
        self.fetch_some(slots, to_reopen, &mut texts);
        texts
    }

    /// Fills in `texts` at `indexes`. Returns the indexes whose open descriptor failed.
    fn fetch_some(
        &self,
        slots: &mut [Slot],
        indexes: impl IntoIterator<Item = usize>,
        texts: &mut [io::Result<FileText>],
    ) -> Vec<usize> {
        let mut fetches = Vec::new();
        let mut planned = Vec::new();
        for index in indexes {
            let Slot { cgroup, cached, .. } = &mut slots[index];
            if cached.take_late_result() {
                self.report_slow(*cgroup);
            }
            match cached.plan(self.policy, || (self.path_of)(cgroup.workload)) {
                Plan::Cached(text) => texts[index] = text,
                Plan::Read(fetch) => {
                    let was_open = matches!(fetch, Fetch::OpenFile(_));
                    planned.push(PlannedRead { index, was_open });
                    fetches.push(fetch);
                }
            }
        }
        let path_of = |nth: usize| (self.path_of)(slots[planned[nth].index].cgroup.workload);
        let results = blocking::read_each(fetches, path_of, Fetch::run, self.health);

        let mut to_reopen = Vec::new();
        for (PlannedRead { index, was_open }, result) in planned.into_iter().zip(results) {
            if self.policy.backs_off_if_slow && result.as_ref().is_ok_and(Fetched::is_slow) {
                self.report_slow(slots[index].cgroup);
            } else if was_open && result.as_ref().is_ok_and(Fetched::has_failed) {
                to_reopen.push(index);
                continue;
            }
            texts[index] = slots[index].cached.store(result, self.policy);
        }
        to_reopen
    }

    fn report_slow(&self, cgroup: CgroupRef) {
        let path = (self.path_of)(cgroup.workload);
        self.health
            .error(format_args!("{} is slow to read, so it is read less often", path.display()));
    }

    /// A missing file gives no row, and an unreadable file gives a row of failed cells.
    fn add_rows(
        &self,
        table: &mut Table,
        parser: &Parser<'_>,
        cgroup: CgroupRef,
        text: io::Result<FileText>,
    ) {
        let CgroupRef { workload, shared, .. } = cgroup;
        let path = || (self.path_of)(workload);
        match text {
            Ok(FileText { text, is_stale }) => {
                let marks = Marks { shared, stale: is_stale, is_final: false };
                let found = |row: &str, column, cell| table.set(workload, row, marks, column, cell);
                if let Some(line) = parser.parse(&text, found) {
                    self.health.malformed(&path(), line);
                }
            }
            Err(error) if is_absence(&error) => {}
            Err(error) => {
                if Errno::from_io_error(&error) == Some(Errno::MFILE) {
                    self.health.error(OUT_OF_DESCRIPTORS);
                } else if !blocking::is_blocked(&error) {
                    self.health.unreadable(&path(), &error);
                }
                for column in 0..self.columns.len() {
                    table.set(
                        workload,
                        "",
                        Marks { shared, ..Marks::default() },
                        column,
                        Cell::Failed,
                    );
                }
            }
        }
    }
}
