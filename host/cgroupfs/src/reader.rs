//! Reading one file of every workload into a table.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::io::Errno;

use super::fetch::{Fetch, Fetched, Known, Plan, Policy, Text};
use super::mounts::Hierarchy;
use super::parse::Parser;
use super::settings;
use super::trees::DirtyCgroups;
use crate::blocking;
use crate::descriptors::FdBudget;
use crate::files::{OUT_OF_DESCRIPTORS, is_absence};
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, Marks, Table, WorkloadId};
use gaugelet_util::stages::Stage;
use gaugelet_util::text::excerpt;

/// This many files are read and then parsed. More would hold more memory, and fewer need more handovers.
const BATCH_FILES: usize = 512;

/// Which cgroup one workload is read from in one hierarchy. It has no path, since few reads need one.
#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    pub workload: WorkloadId,
    pub inode: u64,
    pub shared: bool,
}

/// One file name in one hierarchy.
pub struct Request<'a> {
    pub index: usize,
    pub hierarchy: &'a Hierarchy,
    /// Whether every write in the hierarchy is heard of.
    pub is_watched: bool,
    pub file: &'a str,
    pub columns: &'a BTreeSet<String>,
    /// In workload order.
    pub places: &'a [Place],
    pub directory_of: &'a dyn Fn(WorkloadId) -> Option<&'a Path>,
}

/// One workload's file.
struct Slot {
    place: Place,
    known: Known,
    /// Whether the last read found the file in its own cgroup.
    was_read: bool,
}

/// One file name in one hierarchy, for every workload.
#[derive(Default)]
struct Slots {
    /// Sorted by workload.
    each: Vec<Slot>,
    /// The last table, while no file of it needs reading again.
    settled: Option<Table>,
    /// Whether a write can make a missing one appear.
    is_v2: bool,
}

pub struct Reader {
    /// A file name's slots are taken out while it is read, so that another can be read meanwhile.
    slots: Mutex<HashMap<(usize, String), Slots>>,
    health: Health,
}

/// The reading of one table.
struct TableRead<'a, 'r> {
    request: &'a Request<'r>,
    policy: Policy,
    budget: &'a FdBudget,
    health: &'a Health,
}

/// A slot that is read from the kernel.
struct Planned {
    index: usize,
    was_open: bool,
}

impl Slots {
    fn align(&mut self, places: &[Place]) {
        if self.each.iter().map(|slot| &slot.place).ne(places) {
            let mut earlier = std::mem::take(self).each.into_iter().peekable();
            let carry_over = |place: &Place| {
                while earlier.next_if(|slot| slot.place.workload < place.workload).is_some() {}
                earlier.next_if(|slot| slot.place == *place).unwrap_or(Slot {
                    place: *place,
                    known: Known::Nothing,
                    was_read: false,
                })
            };
            self.each = places.iter().map(carry_over).collect();
        }
    }
}

impl Request<'_> {
    fn path_of(&self, place: Place) -> PathBuf {
        (self.directory_of)(place.workload)
            .map(|directory| directory.join(self.file))
            .unwrap_or_default()
    }

    fn policy(&self) -> Policy {
        let Request { hierarchy, file, .. } = *self;
        let (is_v1, hears_writes) =
            (!hierarchy.is_v2(), self.is_watched && settings::has_limit_files(hierarchy));
        Policy {
            // v1 serves an open member list from a cache that each read keeps alive.
            descriptor: hierarchy.live && !(is_v1 && matches!(file, "cgroup.procs" | "tasks")),
            // v2 files come and go as controllers are enabled.
            absence: hierarchy.live && (is_v1 || hears_writes),
            text: hears_writes && settings::is_limit_file(file),
        }
    }
}

impl Reader {
    pub fn new(health: Health) -> Reader {
        Reader { slots: Mutex::default(), health }
    }

    pub fn read(&self, request: &Request<'_>, budget: &FdBudget) -> Table {
        let key = (request.index, request.file.to_owned());
        let mut slots = self.slots.lock().remove(&key).unwrap_or_default();
        slots.align(request.places);
        slots.is_v2 = request.hierarchy.is_v2();
        let table = match slots
            .settled
            .as_ref()
            .filter(|table| table.columns().iter().eq(request.columns))
        {
            Some(settled) => settled.as_read_now(),
            None => {
                let pass =
                    TableRead { request, policy: request.policy(), budget, health: &self.health };
                let table = pass.read_each(&mut slots.each);
                slots.settled = slots
                    .each
                    .iter()
                    .all(|slot| slot.known.stands_until_a_write())
                    .then(|| table.clone());
                table
            }
        };
        self.slots.lock().insert(key, slots);
        table
    }

    /// The workloads, in order, whose own file the last read of it gave.
    pub fn having(&self, hierarchy: usize, file: &str) -> Vec<WorkloadId> {
        let all = self.slots.lock();
        let slots =
            all.get(&(hierarchy, file.to_owned())).into_iter().flat_map(|slots| &slots.each);
        slots.filter(|slot| slot.was_read).map(|slot| slot.place.workload).collect()
    }

    /// Forgets the settings, and the missing files, of cgroups that have been written to.
    pub fn invalidate(&mut self, written: &DirtyCgroups) {
        for ((hierarchy, _), slots) in
            self.slots.get_mut().iter_mut().filter(|_| written.all || !written.some.is_empty())
        {
            let is_affected = |slot: &&mut Slot| match slot.known {
                Known::Missing => slots.is_v2,
                Known::Unchanged(_) => true,
                _ => false,
            };
            for slot in slots.each.iter_mut().filter(is_affected) {
                if written.all || written.some.contains(&(*hierarchy, slot.place.inode)) {
                    (slot.known, slots.settled) = (Known::Nothing, None);
                }
            }
        }
    }

    /// Closes the files of these sorted workloads, which would otherwise keep dying cgroups in memory.
    pub fn forget(&mut self, workloads: &[WorkloadId]) {
        for slots in self.slots.get_mut().values_mut() {
            slots.each.retain(|slot| workloads.binary_search(&slot.place.workload).is_err());
            slots.settled = None;
        }
    }

    /// Closes every workload's file of this name.
    pub fn close(&mut self, hierarchy: usize, file: &str) {
        self.slots.get_mut().remove(&(hierarchy, file.to_owned()));
    }

    pub fn close_all(&mut self) {
        self.slots.get_mut().clear();
    }
}

impl TableRead<'_, '_> {
    fn read_each(&self, slots: &mut [Slot]) -> Table {
        let parser = Parser::new(self.request.file, self.request.columns);
        let mut table = Table::new(self.request.columns);
        table.reserve(slots.iter().filter(|slot| slot.was_read).count());
        for batch in slots.chunks_mut(BATCH_FILES) {
            let texts = Stage::Reading.time(|| self.fetch(batch));
            Stage::Parsing.time(|| {
                for (slot, text) in batch.iter_mut().zip(texts) {
                    // A blocked file exists, so its fallback must not take over.
                    let exists = text.as_ref().map_or_else(blocking::is_blocked, |_| true);
                    slot.was_read = exists && !slot.place.shared;
                    self.parse_into(&mut table, &parser, slot.place, text);
                }
            });
        }
        table
    }

    /// Each slot's text, from the kernel or from what is known.
    fn fetch(&self, slots: &mut [Slot]) -> Vec<io::Result<Text>> {
        let mut texts: Vec<_> = slots.iter().map(|_| Err(Errno::NOENT.into())).collect();
        let all = 0..slots.len();
        let to_reopen = self.fetch_some(slots, all, &mut texts);
        self.fetch_some(slots, to_reopen, &mut texts);
        texts
    }

    /// Returns the indexes whose kept descriptor failed. Switching a v2 controller off and on makes new files.
    fn fetch_some(
        &self,
        slots: &mut [Slot],
        indexes: impl IntoIterator<Item = usize>,
        texts: &mut [io::Result<Text>],
    ) -> Vec<usize> {
        let mut fetches = Vec::new();
        let mut planned = Vec::new();
        for index in indexes {
            let Slot { place, known, .. } = &mut slots[index];
            if known.take_late_result() {
                self.report_slow(*place);
            }
            match known.plan(self.policy, || self.request.path_of(*place), self.budget) {
                Plan::Known(text) => texts[index] = text,
                Plan::Read(fetch) => {
                    planned.push(Planned { index, was_open: matches!(fetch, Fetch::OpenFile(_)) });
                    fetches.push(fetch);
                }
            }
        }
        let path_of = |position: usize| self.request.path_of(slots[planned[position].index].place);
        let results = blocking::read_each(fetches, path_of, Fetch::run, self.health);

        let mut to_reopen = Vec::new();
        for (Planned { index, was_open }, result) in planned.into_iter().zip(results) {
            if result.as_ref().is_ok_and(Fetched::is_slow) {
                self.report_slow(slots[index].place);
            } else if was_open && result.as_ref().is_ok_and(Fetched::has_failed) {
                to_reopen.push(index);
                continue;
            }
            texts[index] = slots[index].known.learn(result, self.policy);
        }
        to_reopen
    }

    fn report_slow(&self, place: Place) {
        let path = self.request.path_of(place);
        self.health
            .error(format_args!("{} is slow to read, so it is read less often", path.display()));
    }

    fn parse_into(
        &self,
        table: &mut Table,
        parser: &Parser<'_>,
        place: Place,
        text: io::Result<Text>,
    ) {
        let path = || self.request.path_of(place);
        let marks = Marks { shared: place.shared, stale: matches!(text, Ok(Text::Stale(_))) };
        match text {
            Ok(Text::Fresh(text) | Text::Stale(text)) => {
                let found =
                    |row: &str, column, cell| table.set(place.workload, row, marks, column, cell);
                if let Some(line) = parser.parse(&text, found) {
                    self.health.error(format_args!(
                        "{}: malformed line `{}`",
                        path().display(),
                        excerpt(line)
                    ));
                }
            }
            Err(error) if is_absence(&error) => {}
            Err(error) => {
                if Errno::from_io_error(&error) == Some(Errno::MFILE) {
                    self.health.error(OUT_OF_DESCRIPTORS);
                } else if !blocking::is_blocked(&error) {
                    self.health.error(format_args!("cannot read {}: {error}", path().display()));
                }
                table.push_row(place.workload, "", marks).fill(Cell::Failed);
            }
        }
    }
}
