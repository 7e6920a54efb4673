//! Reading one file of every workload into a table.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};

use super::mounts::Hierarchy;
use super::parse::Parser;
use super::walk::Directory;
use crate::snapshot::{Cell, Marks, Table, WorkloadId};
use crate::sources::files::{Buffer, OUT_OF_DESCRIPTORS, is_absence};
use crate::sources::health::Health;
use crate::text::excerpt;

/// Each kept descriptor holds about 4.6 kB of kernel memory.
const MOST_KEPT: u64 = 16_384;

/// With many dying cgroups beneath it, a `memory.stat` can take seconds.
const SLOW_READ: Duration = Duration::from_millis(500);
/// A slow file is left alone for this many times as long as it took, up to the longest rest.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(120);

/// Where one workload is read in one hierarchy.
pub struct Place<'a> {
    pub workload: WorkloadId,
    pub directory: &'a Directory,
    pub shared: bool,
}

enum Known {
    Open(File),
    Missing,
    /// Its last text, if it had any, which stands until the time given.
    Slow(Option<String>, Instant),
}

/// What is known of one file name in one hierarchy, with the inode of the directory it holds for.
type KnownFiles = HashMap<WorkloadId, (u64, Known)>;

pub struct Reader {
    /// A read through a kept descriptor costs a third of an open, read and close.
    known: HashMap<(usize, String), KnownFiles>,
    spare_descriptors: u64,
    buffer: Buffer,
    health: Health,
}

impl Reader {
    pub fn new(health: Health) -> Reader {
        Reader {
            known: HashMap::new(),
            spare_descriptors: (raise_descriptor_limit() / 2).min(MOST_KEPT),
            buffer: Buffer::default(),
            health,
        }
    }

    pub fn read<'a>(
        &mut self,
        (index, hierarchy): (usize, &Hierarchy),
        file: &str,
        columns: &BTreeSet<String>,
        places: impl Iterator<Item = Place<'a>>,
    ) -> Table {
        let mut table = Table::new(columns);
        let parser = Parser::new(file, columns);
        let is_v1 = !hierarchy.is_v2();
        // v1 serves an open member list from a cache that each read keeps alive.
        let may_keep = hierarchy.live && !(is_v1 && matches!(file, "cgroup.procs" | "tasks"));
        // v2 files come and go as controllers are enabled.
        let stays_missing = hierarchy.live && is_v1;
        let known = self.known.entry((index, file.to_owned())).or_default();

        for Place { workload, directory, shared } in places {
            let (mut marks, started) = (Marks { shared, stale: false }, Instant::now());
            let path = || directory.location.join(file);
            let rested = match known.get(&workload) {
                Some((_, Known::Slow(text, until))) if started < *until => Some(text.clone()),
                _ => None,
            };
            marks.stale = rested.is_some();
            let (text, mut learnt) =
                match known.get(&workload).filter(|(inode, _)| *inode == directory.inode) {
                    _ if marks.stale => (
                        rested
                            .flatten()
                            .map(Cow::Owned)
                            .ok_or_else(|| io::Error::other("it was slow, and failed")),
                        None,
                    ),
                    Some((_, Known::Missing)) => continue,
                    Some((_, Known::Open(kept))) => match self.buffer.read(kept) {
                        Ok(text) => (Ok(text), None),
                        // A v2 controller that was switched off and on has new files.
                        Err(_) => {
                            self.spare_descriptors += release(known.remove(&workload));
                            (File::open(path()).and_then(|opened| self.buffer.read(&opened)), None)
                        }
                    },
                    None | Some((_, Known::Slow(..))) => match File::open(path()) {
                        Ok(opened) => {
                            let text = self.buffer.read(&opened);
                            let keep = may_keep && text.is_ok() && self.spare_descriptors > 0;
                            self.spare_descriptors -= u64::from(keep);
                            (text, keep.then_some(Known::Open(opened)))
                        }
                        Err(error) => {
                            let missing = stays_missing && error.kind() == io::ErrorKind::NotFound;
                            (Err(error), missing.then_some(Known::Missing))
                        }
                    },
                };
            let took = started.elapsed();
            if took > SLOW_READ {
                self.health.error(format_args!(
                    "{} is slow to read, so it is read less often",
                    path().display()
                ));
                let slow = Known::Slow(
                    text.as_deref().ok().map(str::to_owned),
                    Instant::now() + (took * REST_FACTOR).min(LONGEST_REST),
                );
                self.spare_descriptors +=
                    u64::from(matches!(learnt.replace(slow), Some(Known::Open(_))));
            }
            if let Some(learnt) = learnt {
                self.spare_descriptors +=
                    release(known.insert(workload, (directory.inode, learnt)));
            }
            match text {
                Ok(text) => {
                    let found =
                        |row: &str, column, cell| table.set(workload, row, marks, column, cell);
                    if let Some(line) = parser.parse(&text, found) {
                        let (path, line) = (path(), excerpt(line));
                        self.health
                            .error(format_args!("{}: malformed line `{line}`", path.display()));
                    }
                }
                Err(error) if is_absence(&error) => {}
                Err(error) => {
                    let is_out = Errno::from_io_error(&error) == Some(Errno::MFILE);
                    self.health.error(if is_out {
                        OUT_OF_DESCRIPTORS.to_owned()
                    } else {
                        format!("cannot read {}: {error}", path().display())
                    });
                    table.push_row(workload, "", marks).fill(Cell::Failed);
                }
            }
        }
        table
    }

    /// Gives back kept descriptors if the limit on open files has been lowered, or something else has used it up.
    pub fn make_room(&mut self) {
        if File::open("/").is_err_and(|error| Errno::from_io_error(&error) == Some(Errno::MFILE)) {
            self.health.error(OUT_OF_DESCRIPTORS);
            self.known.clear();
            self.spare_descriptors =
                (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4).min(MOST_KEPT);
        }
    }

    /// Closes the files of ended workloads, which would otherwise keep dying cgroups in memory.
    pub fn forget(&mut self, workloads: &[WorkloadId]) {
        for known in self.known.values_mut() {
            for workload in workloads {
                self.spare_descriptors += release(known.remove(workload));
            }
        }
    }
}

/// Drops an entry, and returns how many descriptors that closed.
fn release(entry: Option<(u64, Known)>) -> u64 {
    u64::from(matches!(entry, Some((_, Known::Open(_)))))
}

/// Raises the soft limit on open files to the hard one, and returns the limit in force.
fn raise_descriptor_limit() -> u64 {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
