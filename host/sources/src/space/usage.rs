//! The table `disk:usage`: each of the host's filesystems, and what each container has written.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{StatVfs, fstatvfs};

use super::filesystems::{self, Directory, Mount};
use super::layer;
use crate::blocking_reads::BlockingReads;
use crate::inventory::Tracked;
use gaugelet_cgroupfs::files::is_absence;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, Table, WorkloadId};

/// A little under a minute, so that each of a minute's scrapes finds it due.
const MEASURE_INTERVAL: Duration = Duration::from_secs(59);
/// Beyond the time since the last collection, which is the soonest that a figure can have been asked for.
const EXPIRES_AFTER: Duration = Duration::from_secs(300);
/// Only the very first collection waits, so that `once` has figures.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// A filesystem that has been asked this long ago, and has not answered, is told of. A layer may take longer.
const OVERDUE: Duration = Duration::from_secs(10);
const LAYER_OVERDUE: Duration = Duration::from_secs(120);

/// The root's have a device. A container's one is known only once it is measured.
type Key = (WorkloadId, String);

struct Measured {
    at: Instant,
    device: String,
    space: StatVfs,
    written: Option<u64>,
}

#[derive(Default)]
struct Known {
    asked_at: Option<Instant>,
    is_awaited: bool,
    latest: Option<Measured>,
}

#[derive(Default)]
pub struct DiskUsage {
    /// For filesystems, and for layers. So no dead mount holds up a container's.
    blocking_reads: [BlockingReads<Key, io::Result<Measured>>; 2],
    read_at: Option<Instant>,
    known: BTreeMap<Key, Known>,
    mounts: Option<(Instant, Arc<[Mount]>)>,
}

type Measure = Box<dyn FnOnce() -> io::Result<Measured> + Send>;

impl DiskUsage {
    pub fn read(
        &mut self,
        workloads: &[Tracked],
        columns: &BTreeSet<String>,
        root: &Path,
        health: &Health,
    ) -> Table {
        let gap = self.read_at.replace(Instant::now()).map(|at| at.elapsed());
        let finished = self.blocking_reads.iter().flat_map(BlockingReads::take_done).collect();
        self.take(finished, workloads, health);
        let (layers, filesystems) = self
            .due(workloads, root, health)
            .into_iter()
            .partition::<Vec<_>, _>(|((_, device), _)| device.is_empty());
        let wait = if gap.is_none() { FIRST_WAIT } else { Duration::ZERO };
        let started = self
            .blocking_reads
            .iter()
            .zip([filesystems, layers])
            .flat_map(|(blocking_reads, due)| blocking_reads.run_unhurried(due, wait, health));
        self.take(started.collect(), workloads, health);
        let oldest = EXPIRES_AFTER + gap.unwrap_or_default();
        let mut table = Table::new(columns);
        for ((workload, _), known) in &self.known {
            let Some(Measured { at, device, space, written }) =
                known.latest.as_ref().filter(|latest| latest.at.elapsed() < oldest)
            else {
                continue;
            };
            let bytes = |blocks: u64| blocks.saturating_mul(space.f_frsize);
            let numbers = [
                (
                    "used_bytes",
                    written.unwrap_or(bytes(space.f_blocks.saturating_sub(space.f_bfree))),
                ),
                ("size_bytes", bytes(space.f_blocks)),
                ("available_bytes", bytes(space.f_bavail)),
                ("age_seconds", at.elapsed().as_secs()),
            ];
            // btrfs has no fixed number of them, and says 0.
            let inodes = [("inodes", space.f_files), ("free_inodes", space.f_ffree)]
                .into_iter()
                .filter(|_| space.f_files > 0);
            table.push_named(
                *workload,
                device,
                numbers
                    .into_iter()
                    .chain(inodes)
                    .map(|(key, number)| (key, Cell::Unsigned(number))),
            );
        }
        table
    }

    fn take(
        &mut self,
        finished: Vec<(Key, io::Result<Measured>)>,
        workloads: &[Tracked],
        health: &Health,
    ) {
        for (key, outcome) in finished {
            let Some(known) = self.known.get_mut(&key) else { continue };
            known.is_awaited = false;
            match outcome {
                Ok(measured) => known.latest = Some(measured),
                // Not every mount is visible under the root, and only root can look into a container's layer.
                Err(error)
                    if is_absence(&error) || error.kind() == io::ErrorKind::PermissionDenied =>
                {
                    known.latest = None
                }
                Err(error) => health
                    .error(format_args!("cannot measure {}: {error}", name_of(&key, workloads))),
            }
        }
    }

    /// Also forgets what has ended or been unmounted.
    fn due(&mut self, workloads: &[Tracked], root: &Path, health: &Health) -> Vec<(Key, Measure)> {
        let proc = root.join("proc");
        self.mounts.take_if(|(at, _)| at.elapsed() >= MEASURE_INTERVAL);
        let read_mounts = || (Instant::now(), filesystems::of_host(&proc).into());
        let mounts = self.mounts.get_or_insert_with(read_mounts).1.clone();
        let (mut earlier, mut due) = (std::mem::take(&mut self.known), Vec::new());
        let mut consider = |key: Key, measure: &dyn Fn() -> Option<Measure>| {
            let mut known = earlier.remove(&key).unwrap_or_default();
            let age = known.asked_at.map(|at| at.elapsed());
            let overdue = if key.1.is_empty() { LAYER_OVERDUE } else { OVERDUE };
            if known.is_awaited
                && age > Some(overdue)
                && self
                    .blocking_reads
                    .iter()
                    .any(|blocking_reads| blocking_reads.is_under_way(&key))
            {
                health.error(format_args!(
                    "{} does not answer, so its space is not known",
                    name_of(&key, workloads)
                ));
            } else if !known.is_awaited && age.is_none_or(|age| age >= MEASURE_INTERVAL) {
                let measure = measure();
                (known.asked_at, known.is_awaited) = (Some(Instant::now()), measure.is_some());
                due.extend(measure.map(|measure| (key.clone(), measure)));
            }
            self.known.insert(key, known);
        };
        for tracked in workloads {
            if tracked.is_root() {
                let storage = mounts.iter().filter(|mount| mount.is_storage);
                for source in storage.map(|mount| &mount.source).collect::<BTreeSet<_>>() {
                    consider((tracked.id(), source.clone()), &|| {
                        Some(of_filesystem(root.to_owned(), source.clone(), mounts.clone()))
                    });
                }
            }
            let described =
                tracked.container().and_then(|container| container.upper_directory.clone());
            let pid = tracked.container_id().and(tracked.first_pid());
            if described.is_some() || pid.is_some() {
                consider((tracked.id(), String::new()), &|| {
                    let upper =
                        described.clone().or_else(|| filesystems::upper_directory(&proc, pid?))?;
                    Some(of_layer(root.to_owned(), upper, mounts.clone()))
                });
            }
        }
        due
    }
}

fn of_filesystem(root: PathBuf, device: String, mounts: Arc<[Mount]>) -> Measure {
    Box::new(move || {
        let space = fstatvfs(Directory::of_source(&root, &device, &mounts)?.descriptor)?;
        Ok(Measured { at: Instant::now(), device, space, written: None })
    })
}

fn of_layer(root: PathBuf, upper: PathBuf, mounts: Arc<[Mount]>) -> Measure {
    Box::new(move || {
        let directory = Directory::open(&root, &upper)?;
        Ok(Measured {
            at: Instant::now(),
            device: directory.holder(&mounts)?.source.clone(),
            space: fstatvfs(&directory.descriptor)?,
            written: Some(layer::size_of(&directory.descriptor)?),
        })
    })
}

fn name_of((workload, device): &Key, workloads: &[Tracked]) -> String {
    let container = || {
        workloads
            .iter()
            .find(|tracked| tracked.id() == *workload)
            .map(|tracked| format!("the layer of {}", tracked.path()))
    };
    if device.is_empty() { container().unwrap_or_default() } else { device.clone() }
}
