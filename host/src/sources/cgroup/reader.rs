//! Reading one file of every workload into a table.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::time::Duration;

use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use super::mounts::Hierarchy;
use super::parse::Parser;
use super::settings;
use super::trees::Written;
use super::walk::Directory;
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

/// Where one workload is read in one hierarchy.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub workload: WorkloadId,
    pub directory: &'a Directory,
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
    workload: WorkloadId,
    /// Of the directory that `known` holds for.
    inode: u64,
    known: Known,
    /// Whether the last read gave the text of its own cgroup.
    was_read: bool,
}

pub struct Reader {
    /// Each is sorted by workload.
    slots: HashMap<(usize, String), Vec<Slot>>,
    buffer: Buffer,
    /// The texts of a batch, end to end.
    texts: String,
    health: Health,
}

/// What may be remembered of a file.
#[derive(Clone, Copy)]
struct Policy {
    descriptor: bool,
    absence: bool,
    text: bool,
}

impl Request<'_> {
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
        Reader { slots: HashMap::new(), buffer: Buffer::default(), texts: String::new(), health }
    }

    /// `places` are in workload order.
    pub fn read<'a>(
        &mut self,
        request: &Request<'_>,
        places: impl Iterator<Item = Place<'a>>,
        budget: &Budget,
    ) -> Table {
        let (key, policy) = ((request.index, request.file.to_owned()), request.policy());
        let earlier = self.slots.remove(&key).unwrap_or_default();
        let mut table = Table::new(request.columns);
        table.reserve(earlier.iter().filter(|slot| slot.was_read).count());
        let (parser, mut slots) =
            (Parser::new(request.file, request.columns), Vec::with_capacity(earlier.len()));
        let (mut earlier, mut places, mut batch) =
            (earlier.into_iter().peekable(), places.peekable(), Vec::new());
        while places.peek().is_some() {
            self.texts.clear();
            Stage::Reading.time(|| {
                while self.texts.len() < BATCH_BYTES
                    && let Some(place) = places.next()
                {
                    while earlier.next_if(|slot| slot.workload < place.workload).is_some() {}
                    let (workload, inode) = (place.workload, place.directory.inode);
                    let slot = earlier
                        .next_if(|slot| slot.workload == workload)
                        .filter(|slot| slot.inode == inode);
                    let mut known = slot.map_or(Known::Nothing, |slot| slot.known);
                    let (start, mut marks) =
                        (self.texts.len(), Marks { shared: place.shared, stale: false });
                    let outcome = self.fetch(
                        &mut known,
                        &mut marks,
                        (place.directory, request.file),
                        policy,
                        budget,
                    );
                    slots.push(Slot {
                        workload,
                        inode,
                        known,
                        was_read: outcome.is_ok() && !place.shared,
                    });
                    if !outcome.as_ref().is_err_and(is_absence) {
                        batch.push((place, marks, outcome.map(|()| start..self.texts.len())));
                    }
                }
            });
            Stage::Parsing.time(|| {
                for (place, marks, outcome) in batch.drain(..) {
                    self.parse_into(&mut table, &parser, (place, request.file), marks, outcome);
                }
            });
        }
        self.slots.insert(key, slots);
        table
    }

    /// Adds the file's text to the batch, from the kernel or from what is known.
    fn fetch(
        &mut self,
        known: &mut Known,
        marks: &mut Marks,
        (directory, file): (&Directory, &str),
        policy: Policy,
        budget: &Budget,
    ) -> io::Result<()> {
        let (started, start) = (rough_time(), self.texts.len());
        match known {
            Known::Missing if policy.absence => return Err(Errno::NOENT.into()),
            Known::Unchanged(text) if policy.text => return Ok(self.texts.push_str(text)),
            Known::Slow(slow) if started < slow.1 => {
                marks.stale = true;
                let text =
                    slow.0.as_ref().ok_or_else(|| io::Error::other("it was slow, and failed"))?;
                return Ok(self.texts.push_str(text));
            }
            _ => {}
        }
        let mut read = |file: &File| self.buffer.read(file).map(|text| self.texts.push_str(&text));
        let outcome = match known {
            // If it fails, a v2 controller may have been switched off and on, which makes new files.
            Known::Open(kept) if !policy.text && read(&kept.file).is_ok() => Ok(()),
            _ => {
                *known = Known::Nothing;
                let opened = File::open(directory.location.join(file))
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
            let path = directory.location.join(file);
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
        (place, file): (Place<'_>, &str),
        marks: Marks,
        outcome: io::Result<Range<usize>>,
    ) {
        let path = || place.directory.location.join(file);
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

    /// The workloads, in order, whose own file the last read of it gave.
    pub fn having(&self, hierarchy: usize, file: &str) -> Vec<WorkloadId> {
        let slots = self.slots.get(&(hierarchy, file.to_owned())).into_iter().flatten();
        slots.filter(|slot| slot.was_read).map(|slot| slot.workload).collect()
    }

    /// Forgets the settings, and the missing files, of cgroups that have been written to.
    pub fn invalidate(&mut self, written: &Written) {
        for ((hierarchy, _), slots) in
            self.slots.iter_mut().filter(|_| written.all || !written.some.is_empty())
        {
            for slot in slots
                .iter_mut()
                .filter(|slot| matches!(slot.known, Known::Missing | Known::Unchanged(_)))
            {
                if written.all || written.some.contains(&(*hierarchy, slot.inode)) {
                    slot.known = Known::Nothing;
                }
            }
        }
    }

    /// Closes the files of these sorted workloads, which would otherwise keep dying cgroups in memory.
    pub fn forget(&mut self, workloads: &[WorkloadId]) {
        for slots in self.slots.values_mut() {
            slots.retain(|slot| workloads.binary_search(&slot.workload).is_err());
        }
    }

    pub fn close_all(&mut self) {
        self.slots.clear();
    }
}

/// Right to a few milliseconds, and far cheaper than the exact clock.
fn rough_time() -> Duration {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}
