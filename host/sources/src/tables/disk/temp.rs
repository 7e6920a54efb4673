//! The table `disk:temp`: the space on the filesystem that holds each workload's temporary directory.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use gaugelet_cgroupfs::files::is_absence;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, Table, WorkloadId};
use rustix::fs::{Mode, OFlags, StatVfs};

use crate::background_reads::BackgroundReads;
use crate::source::Collection;

pub struct TempSpace {
    reads: BackgroundReads<WorkloadId, io::Result<StatVfs>>,
    health: Health,
}

impl TempSpace {
    pub fn new(health: Health) -> TempSpace {
        TempSpace { reads: BackgroundReads::default(), health }
    }

    /// Measures the directory that `run` was given, or else each container's own `/tmp`.
    pub fn read(&self, columns: &BTreeSet<String>, collection: &Collection) -> Table {
        let mut table = Table::new(columns);
        let workloads = collection.inventory.workloads();
        let given = collection.inventory.run_target().and_then(|target| target.temp_dir.as_deref());
        // A container could make its `/tmp` a link, which would lead to a directory of the host's.
        let flags = if given.is_some() { OFlags::empty() } else { OFlags::NOFOLLOW };
        let reads = workloads.iter().filter_map(|tracked| {
            let directory = match (given, tracked.container_id(), tracked.first_pid()) {
                (Some(given), _, _) => given.to_owned(),
                (None, Some(_), Some(pid)) => collection.root.join(format!("proc/{pid}/root/tmp")),
                _ => return None,
            };
            Some((tracked.id(), move || measure(&directory, flags)))
        });
        let mut results = BTreeMap::from_iter(self.reads.run(reads, &self.health));

        let shown = given.unwrap_or(Path::new("/tmp")).display();
        for tracked in workloads {
            match results.remove(&tracked.id()) {
                Some(Ok(space)) => {
                    let cells = [
                        ("block_size", Cell::Unsigned(space.f_frsize)),
                        ("blocks", Cell::Unsigned(space.f_blocks)),
                        ("free_blocks", Cell::Unsigned(space.f_bfree)),
                        ("available_blocks", Cell::Unsigned(space.f_bavail)),
                        ("path", Cell::text(shown.to_string())),
                    ];
                    table.push_named(tracked.id(), "", cells);
                }
                Some(Err(error)) if given.is_some() || !is_out_of_reach(&error) => {
                    self.health.error(format_args!("cannot measure {shown}: {error}"))
                }
                _ => {}
            }
        }
        table
    }
}

/// Not every image has the directory, and only root can look into another user's container.
fn is_out_of_reach(error: &io::Error) -> bool {
    is_absence(error) || error.kind() == io::ErrorKind::PermissionDenied
}

fn measure(directory: &Path, flags: OFlags) -> io::Result<StatVfs> {
    let flags = flags | OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::fstatvfs(rustix::fs::open(directory, flags, Mode::empty())?)?)
}
