//! The space on the filesystem that holds each workload's temporary directory.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, StatVfs};

use crate::blocking_reads::BlockingReads;
use crate::inventory::Tracked;
use gaugelet_cgroupfs::files::is_absence;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, Table, WorkloadId};

#[derive(Default)]
pub struct TempSpace(BlockingReads<WorkloadId, io::Result<StatVfs>>);

impl TempSpace {
    /// Of the directory `given`, or else of each container's own `/tmp`.
    pub fn read(
        &self,
        workloads: &[Tracked],
        given: Option<&Path>,
        columns: &BTreeSet<String>,
        proc: &Path,
        health: &Health,
    ) -> Table {
        let mut table = Table::new(columns);
        let reads = workloads.iter().filter_map(|tracked| {
            let inside =
                || {
                    Some(proc.join(format!(
                        "{}/root/tmp",
                        tracked.container_id().and(tracked.first_pid())?
                    )))
                };
            // A container could make its `/tmp` a link, which would lead to a directory of the host's.
            let (directory, flags) = given
                .map(|given| (PathBuf::from(given), OFlags::empty()))
                .or_else(|| Some((inside()?, OFlags::NOFOLLOW)))?;
            Some((tracked.id(), move || space_of(&directory, flags)))
        });
        let mut results: BTreeMap<_, _> = self.0.run(reads, health).into_iter().collect();
        let shown = given.unwrap_or(Path::new("/tmp"));
        for tracked in workloads {
            match results.remove(&tracked.id()) {
                Some(Ok(space)) => {
                    let numbers = [
                        ("block_size", space.f_frsize),
                        ("blocks", space.f_blocks),
                        ("free_blocks", space.f_bfree),
                        ("available_blocks", space.f_bavail),
                    ];
                    let numbers =
                        numbers.into_iter().map(|(key, number)| (key, Cell::Unsigned(number)));
                    table.push_named(
                        tracked.id(),
                        "",
                        numbers.chain([("path", Cell::text(shown.to_string_lossy()))]),
                    );
                }
                // Only root can look into another user's container, and not every image has the directory.
                Some(Err(error))
                    if given.is_none()
                        && (is_absence(&error)
                            || error.kind() == io::ErrorKind::PermissionDenied) => {}
                Some(Err(error)) => {
                    health.error(format_args!("cannot measure {}: {error}", shown.display()))
                }
                None => {}
            }
        }
        table
    }
}

fn space_of(directory: &Path, flags: OFlags) -> io::Result<StatVfs> {
    let opened = rustix::fs::open(
        directory,
        flags | OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    Ok(rustix::fs::fstatvfs(opened)?)
}
