//! The table `disk:usage`: each of the host's filesystems, and what each container has written.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::StatVfs;

use super::filesystems::{self, Filesystem};
use crate::snapshot::{Cell, Table, WorkloadId};
use crate::sources::apart::Apart;
use crate::sources::files::is_absence;
use crate::sources::health::Health;
use crate::sources::inventory::Tracked;

/// A little under a minute, so that each of a minute's scrapes finds it due.
const MEASURE_EVERY: Duration = Duration::from_secs(59);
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
    apart: [Apart<Key, io::Result<Measured>>; 2],
    read_at: Option<Instant>,
    known: BTreeMap<Key, Known>,
    filesystems: Option<(Instant, Vec<Filesystem>)>,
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
        let finished = self.apart.iter().flat_map(Apart::take_done).collect();
        self.take(finished, workloads, health);
        let (layers, filesystems) = self
            .due(workloads, root, health)
            .into_iter()
            .partition::<Vec<_>, _>(|((_, device), _)| device.is_empty());
        let wait = if gap.is_none() { FIRST_WAIT } else { Duration::ZERO };
        let started = self
            .apart
            .iter()
            .zip([filesystems, layers])
            .flat_map(|(apart, due)| apart.run_unhurried(due, wait, health));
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
                // Only root can look into a container's layer.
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
        if self.filesystems.as_ref().is_none_or(|(at, _)| at.elapsed() >= MEASURE_EVERY) {
            self.filesystems = Some((Instant::now(), filesystems::of_host(&proc)));
        }
        let all = self.filesystems.as_ref().map_or(&[][..], |(_, all)| all);
        let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
        let (mut earlier, mut due) = (std::mem::take(&mut self.known), Vec::new());
        let mut consider = |key: Key, measure: &dyn Fn() -> Option<Measure>| {
            let mut known = earlier.remove(&key).unwrap_or_default();
            let age = known.asked_at.map(|at| at.elapsed());
            let overdue = if key.1.is_empty() { LAYER_OVERDUE } else { OVERDUE };
            if known.is_awaited
                && age > Some(overdue)
                && self.apart.iter().any(|apart| apart.is_under_way(&key))
            {
                health.error(format_args!(
                    "{} does not answer, so its space is not known",
                    name_of(&key, workloads)
                ));
            } else if !known.is_awaited && age.is_none_or(|age| age >= MEASURE_EVERY) {
                let measure = measure();
                (known.asked_at, known.is_awaited) = (Some(Instant::now()), measure.is_some());
                due.extend(measure.map(|measure| (key.clone(), measure)));
            }
            self.known.insert(key, known);
        };
        for tracked in workloads {
            let mut seen = HashSet::new();
            for Filesystem { device, mount_point } in
                all.iter().filter(|one| tracked.is_root() && seen.insert(&one.device))
            {
                consider((tracked.id, device.clone()), &|| {
                    Some(measuring(device.clone(), inside(mount_point), false))
                });
            }
            let described =
                tracked.container.as_ref().and_then(|container| container.upper_directory.clone());
            let pid = tracked.container_id.as_ref().and(tracked.members.pids.first());
            if described.is_some() || pid.is_some() {
                consider((tracked.id, String::new()), &|| {
                    let upper =
                        described.clone().or_else(|| filesystems::upper_directory(&proc, *pid?))?;
                    let holder = all
                        .iter()
                        .rev()
                        .find(|filesystem| upper.starts_with(&filesystem.mount_point))?;
                    Some(measuring(holder.device.clone(), inside(&upper), true))
                });
            }
        }
        due
    }
}

fn measuring(device: String, directory: PathBuf, is_layer: bool) -> Measure {
    Box::new(move || {
        let space = rustix::fs::statvfs(&directory)?;
        Ok(Measured {
            at: Instant::now(),
            device,
            space,
            written: is_layer.then(|| filesystems::size_of(&directory)).transpose()?,
        })
    })
}

fn name_of((workload, device): &Key, workloads: &[Tracked]) -> String {
    let container = || {
        workloads
            .iter()
            .find(|tracked| tracked.id == *workload)
            .map(|tracked| format!("the layer of {}", tracked.path))
    };
    if device.is_empty() { container().unwrap_or_default() } else { device.clone() }
}
