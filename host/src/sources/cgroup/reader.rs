//! Reading one file of every workload into a table.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use super::mounts::Hierarchy;
use super::parse::Parser;
use super::settings;
use super::trees::Written;
use crate::snapshot::{Cell, Marks, Table, WorkloadId};
use crate::sources::descriptors::{Budget, Kept};
use crate::sources::files::{Buffer, OUT_OF_DESCRIPTORS, is_absence};
use crate::sources::health::Health;
use crate::stages::Stage;
use crate::text::excerpt;

/// With many dying cgroups beneath it, a `memory.stat` can take seconds.
const SLOW_READ: Duration = Duration::from_millis(500);
/// A slow file is left alone for this many times as long as it took, up to the longest rest.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(120);
/// This much is read and then parsed, so that the kernel's code and ours each stay in the CPU's cache.
const BATCH_BYTES: usize = 32 << 10;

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

enum Known {
    Nothing,
    Open(Kept),
    Missing,
    /// A setting's text, which stands until its cgroup is written to.
    Unchanged(Box<str>),
    /// Its last text, if it had any, which stands until the time given.
    Slow(Box<(Option<String>, Duration)>),
}

/// One workload's file.
struct Slot {
    place: Place,
    known: Known,
    /// Whether the last read gave the text of its own cgroup.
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
struct Pass<'a> {
    buffer: Buffer,
    /// The texts of a batch, end to end.
    texts: String,
    health: &'a Health,
}

/// What may be remembered of a file.
#[derive(Clone, Copy)]
struct Policy {
    descriptor: bool,
    absence: bool,
    text: bool,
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

impl Known {
    fn stands_until_a_write(&self) -> bool {
        matches!(self, Known::Missing | Known::Unchanged(_))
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
            (!hierarchy.is_v2(), self.is_watched && settings::are_in(hierarchy));
        Policy {
            // v1 serves an open member list from a cache that each read keeps alive.
            descriptor: hierarchy.live && !(is_v1 && matches!(file, "cgroup.procs" | "tasks")),
            // v2 files come and go as controllers are enabled.
            absence: hierarchy.live && (is_v1 || hears_writes),
            text: hears_writes && settings::is_one(file),
        }
    }
}

impl Reader {
    pub fn new(health: Health) -> Reader {
        Reader { slots: Mutex::default(), health }
    }

    pub fn read(&self, request: &Request<'_>, budget: &Budget) -> Table {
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
                let mut pass =
                    Pass { buffer: Buffer::default(), texts: String::new(), health: &self.health };
                let table = pass.read_each(request, &mut slots.each, budget);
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
    pub fn invalidate(&mut self, written: &Written) {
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

    pub fn close_all(&mut self) {
        self.slots.get_mut().clear();
    }
}

impl Pass<'_> {
    fn read_each(&mut self, request: &Request<'_>, slots: &mut [Slot], budget: &Budget) -> Table {
        let (parser, policy) = (Parser::new(request.file, request.columns), request.policy());
        let mut table = Table::new(request.columns);
        table.reserve(slots.iter().filter(|slot| slot.was_read).count());
        let (mut slots, mut batch) = (slots.iter_mut().peekable(), Vec::new());
        while slots.peek().is_some() {
            self.texts.clear();
            Stage::Reading.time(|| {
                while self.texts.len() < BATCH_BYTES
                    && let Some(slot) = slots.next()
                {
                    let (start, mut marks) =
                        (self.texts.len(), Marks { shared: slot.place.shared, stale: false });
                    let outcome = self.fetch(slot, &mut marks, request, policy, budget);
                    slot.was_read = outcome.is_ok() && !marks.shared;
                    if !outcome.as_ref().is_err_and(is_absence) {
                        batch.push((slot.place, marks, outcome.map(|()| start..self.texts.len())));
                    }
                }
            });
            Stage::Parsing.time(|| {
                for (place, marks, outcome) in batch.drain(..) {
                    self.parse_into(&mut table, &parser, (place, request), marks, outcome);
                }
            });
        }
        table
    }

    /// Adds the file's text to the batch, from the kernel or from what is known.
    fn fetch(
        &mut self,
        Slot { place, known, .. }: &mut Slot,
        marks: &mut Marks,
        request: &Request<'_>,
        policy: Policy,
        budget: &Budget,
    ) -> io::Result<()> {
        let (started, start) = (rough_time(), self.texts.len());
        match known {
            Known::Missing if policy.absence => return Err(Errno::NOENT.into()),
            Known::Unchanged(text) if policy.text => {
                self.texts.push_str(text);
                return Ok(());
            }
            Known::Slow(slow) if started < slow.1 => {
                marks.stale = true;
                let text =
                    slow.0.as_ref().ok_or_else(|| io::Error::other("it was slow, and failed"))?;
                self.texts.push_str(text);
                return Ok(());
            }
            _ => {}
        }
        let mut read = |file: &File| self.buffer.read(file).map(|text| self.texts.push_str(&text));
        let outcome = match known {
            // If it fails, a v2 controller may have been switched off and on, which makes new files.
            Known::Open(kept) if !policy.text && read(&kept.file).is_ok() => Ok(()),
            _ => {
                *known = Known::Nothing;
                let opened = File::open(request.path_of(*place))
                    .and_then(|opened| read(&opened).map(|()| opened));
                if policy.absence
                    && opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
                {
                    *known = Known::Missing;
                }
                opened.map(|opened| match policy {
                    Policy { text: true, .. } => {
                        *known = Known::Unchanged(self.texts[start..].into())
                    }
                    Policy { descriptor: true, .. } => {
                        *known = budget.keep(opened).map_or(Known::Nothing, Known::Open)
                    }
                    _ => {}
                })
            }
        };
        let (ended, text) = (rough_time(), &self.texts[start..]);
        if ended - started > SLOW_READ {
            let path = request.path_of(*place);
            self.health.error(format_args!(
                "{} is slow to read, so it is read less often",
                path.display()
            ));
            let until = ended + ((ended - started) * REST_FACTOR).min(LONGEST_REST);
            *known = Known::Slow(Box::new((outcome.is_ok().then(|| text.to_owned()), until)));
        }
        outcome
    }

    fn parse_into(
        &self,
        table: &mut Table,
        parser: &Parser<'_>,
        (place, request): (Place, &Request<'_>),
        marks: Marks,
        outcome: io::Result<Range<usize>>,
    ) {
        let path = || request.path_of(place);
        match outcome {
            Ok(range) => {
                let found =
                    |row: &str, column, cell| table.set(place.workload, row, marks, column, cell);
                if let Some(line) = parser.parse(&self.texts[range], found) {
                    self.health.error(format_args!(
                        "{}: malformed line `{}`",
                        path().display(),
                        excerpt(line)
                    ));
                }
            }
            Err(error) => {
                match Errno::from_io_error(&error) {
                    Some(Errno::MFILE) => self.health.error(OUT_OF_DESCRIPTORS),
                    _ => {
                        self.health.error(format_args!("cannot read {}: {error}", path().display()))
                    }
                }
                table.push_row(place.workload, "", marks).fill(Cell::Failed);
            }
        }
    }
}

/// Right to a few milliseconds, and far cheaper than the exact clock.
fn rough_time() -> Duration {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}
