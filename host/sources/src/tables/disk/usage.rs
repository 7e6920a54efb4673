//! The tables `disk:usage` and `disk:volumes`: each of the host's filesystems, and what each
//! container has written.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_cgroupfs::files::is_absence;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, Table, WorkloadId};
use rustix::fs::{StatVfs, fstatvfs};

use super::filesystems::{self, Directory, Mount};
use super::layer;
use crate::background_reads::BackgroundReads;
use crate::inventory::{Inventory, Tracked};
use crate::runtimes::NamedVolume;
use crate::source::Collection;

/// A little under a minute, so that each of a minute's scrapes finds a measurement due.
const MEASURE_INTERVAL: Duration = Duration::from_secs(59);
/// A figure is dropped at this age, plus the time since the last collection asked for a new one.
const MAX_AGE: Duration = Duration::from_secs(300);
/// Only the very first collection waits, so that `once` has figures.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// A measurement that takes longer is reported as an error.
const FILESYSTEM_TIMEOUT: Duration = Duration::from_secs(10);
const LAYER_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(PartialEq)]
pub enum Scope {
    FilesystemsAndLayers,
    NamedVolumes,
}

pub struct DiskUsage {
    scope: Scope,
    /// These are two pools, so that a dead mount holds up no container's measurement.
    filesystem_reads: BackgroundReads<Volume, io::Result<Measurement>>,
    layer_reads: BackgroundReads<Volume, io::Result<Measurement>>,
    volumes: BTreeMap<Volume, Progress>,
    mounts: Arc<[Mount]>,
    mounts_read_at: Option<Instant>,
    read_at: Option<Instant>,
    health: Health,
}

/// What one row measures.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Volume {
    workload: WorkloadId,
    place: Place,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    /// One of the host's, by its device.
    Filesystem(String),
    /// A container's writable layer.
    Layer,
    /// A volume that the container's runtime manages.
    Named(NamedVolume),
}

#[derive(Default)]
struct Progress {
    asked_at: Option<Instant>,
    is_awaited: bool,
    latest: Option<Measurement>,
}

struct Measurement {
    at: Instant,
    device: String,
    space: StatVfs,
    /// Of a layer or a named volume.
    written_bytes: Option<u64>,
}

type Measure = Box<dyn FnOnce() -> io::Result<Measurement> + Send>;

impl DiskUsage {
    pub fn new(scope: Scope, health: Health) -> DiskUsage {
        DiskUsage {
            scope,
            filesystem_reads: BackgroundReads::default(),
            layer_reads: BackgroundReads::default(),
            volumes: BTreeMap::new(),
            mounts: Arc::default(),
            mounts_read_at: None,
            read_at: None,
            health,
        }
    }

    pub fn read(&mut self, columns: &BTreeSet<String>, collection: &Collection) -> Table {
        let inventory = &collection.inventory;
        let since_last_read = self.read_at.replace(Instant::now()).map(|at| at.elapsed());
        self.store(self.filesystem_reads.take_done(), inventory);
        self.store(self.layer_reads.take_done(), inventory);

        let due = self.update_volumes(collection).into_iter();
        let (filesystems, layers) =
            due.partition::<Vec<_>, _>(|(volume, _)| matches!(volume.place, Place::Filesystem(_)));
        let wait = if since_last_read.is_none() { FIRST_WAIT } else { Duration::ZERO };
        self.store(self.filesystem_reads.run_slow(filesystems, wait, &self.health), inventory);
        self.store(self.layer_reads.run_slow(layers, wait, &self.health), inventory);

        let max_age = MAX_AGE + since_last_read.unwrap_or_default();
        let mut table = Table::new(columns);
        for (volume, progress) in &self.volumes {
            if let Some(latest) = &progress.latest
                && latest.at.elapsed() < max_age
            {
                let key = if let Place::Named(named) = &volume.place {
                    &named.name
                } else {
                    &latest.device
                };
                table.push_named(volume.workload, key, latest.cells());
            }
        }
        table
    }

    fn store(&mut self, results: Vec<(Volume, io::Result<Measurement>)>, inventory: &Inventory) {
        for (volume, result) in results {
            let Some(progress) = self.volumes.get_mut(&volume) else { continue };
            progress.is_awaited = false;
            match result {
                Ok(measurement) => progress.latest = Some(measurement),
                // Not every mount is visible under the root, and only root can look into a layer.
                Err(error)
                    if is_absence(&error) || error.kind() == io::ErrorKind::PermissionDenied =>
                {
                    progress.latest = None
                }
                Err(error) => {
                    let name = volume.describe(inventory);
                    self.health.error(format_args!("cannot measure {name}: {error}"));
                }
            }
        }
    }

    /// Forgets what has ended or been unmounted, and returns the measurements that are due.
    fn update_volumes(&mut self, collection: &Collection) -> Vec<(Volume, Measure)> {
        if self.mounts_read_at.is_none_or(|at| at.elapsed() >= MEASURE_INTERVAL) {
            self.mounts_read_at = Some(Instant::now());
            self.mounts = filesystems::of_host(&collection.root.join("proc")).into();
        }
        let mut earlier = std::mem::take(&mut self.volumes);
        let mut due = Vec::new();
        for tracked in collection.inventory.workloads() {
            for volume in self.volumes_of(tracked) {
                let mut progress = earlier.remove(&volume).unwrap_or_default();
                let age = progress.asked_at.map_or(Duration::MAX, |at| at.elapsed());
                if progress.is_awaited {
                    self.report_if_stuck(&volume, age, &collection.inventory);
                } else if age >= MEASURE_INTERVAL {
                    progress.asked_at = Some(Instant::now());
                    if let Some(measure) = self.plan(&volume, tracked, &collection.root) {
                        progress.is_awaited = true;
                        due.push((volume.clone(), measure));
                    }
                }
                self.volumes.insert(volume, progress);
            }
        }
        due
    }

    fn volumes_of(&self, tracked: &Tracked) -> BTreeSet<Volume> {
        let workload = tracked.id();
        if self.scope == Scope::NamedVolumes {
            let named = tracked.container().into_iter().flat_map(|container| &container.volumes);
            return named
                .map(|one| Volume { workload, place: Place::Named(one.clone()) })
                .collect();
        }
        let mut volumes = BTreeSet::new();
        if tracked.is_root() {
            for mount in self.mounts.iter().filter(|mount| mount.is_storage) {
                volumes.insert(Volume { workload, place: Place::Filesystem(mount.source.clone()) });
            }
        }
        let is_running_container =
            tracked.container_id().is_some() && tracked.first_pid().is_some();
        if is_running_container || described_layer(tracked).is_some() {
            volumes.insert(Volume { workload, place: Place::Layer });
        }
        volumes
    }

    fn report_if_stuck(&self, volume: &Volume, age: Duration, inventory: &Inventory) {
        let is_stuck = match volume.place {
            Place::Filesystem(_) => {
                age > FILESYSTEM_TIMEOUT && self.filesystem_reads.is_running(volume)
            }
            _ => age > LAYER_TIMEOUT && self.layer_reads.is_running(volume),
        };
        if is_stuck {
            let name = volume.describe(inventory);
            self.health.error(format_args!("{name} does not answer, so its space is not known"));
        }
    }

    /// `None` for a container whose layer cannot be found.
    fn plan(&self, volume: &Volume, tracked: &Tracked, root: &Arc<Path>) -> Option<Measure> {
        let root = root.clone();
        let mounts = self.mounts.clone();
        let directory = match (volume.place.clone(), described_layer(tracked)) {
            (Place::Filesystem(device), _) => {
                return Some(Box::new(move || measure_filesystem(&root, device, &mounts)));
            }
            (Place::Named(named), _) => named.directory,
            (Place::Layer, Some(described)) => described.to_owned(),
            (Place::Layer, None) => {
                filesystems::upper_directory(&root.join("proc"), tracked.first_pid()?)?
            }
        };
        Some(Box::new(move || measure_directory(&root, &directory, &mounts)))
    }
}

impl Volume {
    fn describe(&self, inventory: &Inventory) -> String {
        let path = inventory.workload(self.workload).map_or("an ended container", Tracked::path);
        match &self.place {
            Place::Filesystem(device) => device.clone(),
            Place::Layer => format!("the layer of {path}"),
            Place::Named(named) => format!("the volume {}", named.name),
        }
    }
}

impl Measurement {
    fn cells(&self) -> impl Iterator<Item = (&'static str, Cell)> {
        let space = &self.space;
        let bytes = |blocks: u64| blocks.saturating_mul(space.f_frsize);
        let used_blocks = space.f_blocks.saturating_sub(space.f_bfree);
        // btrfs has no fixed number of inodes, and says 0.
        let inodes = |count| if space.f_files > 0 { Cell::Unsigned(count) } else { Cell::Absent };
        let cells = [
            ("used_bytes", Cell::Unsigned(self.written_bytes.unwrap_or(bytes(used_blocks)))),
            ("size_bytes", Cell::Unsigned(bytes(space.f_blocks))),
            ("available_bytes", Cell::Unsigned(bytes(space.f_bavail))),
            ("age_seconds", Cell::Unsigned(self.at.elapsed().as_secs())),
            ("inodes", inodes(space.f_files)),
            ("free_inodes", inodes(space.f_ffree)),
        ];
        cells.into_iter()
    }
}

/// The container's writable layer, if its runtime says where that is.
fn described_layer(tracked: &Tracked) -> Option<&Path> {
    tracked.container()?.upper_directory.as_deref()
}

fn measure_filesystem(root: &Path, device: String, mounts: &[Mount]) -> io::Result<Measurement> {
    let space = fstatvfs(Directory::of_source(root, &device, mounts)?.descriptor)?;
    Ok(Measurement { at: Instant::now(), device, space, written_bytes: None })
}

fn measure_directory(root: &Path, path: &Path, mounts: &[Mount]) -> io::Result<Measurement> {
    let directory = Directory::open(root, path)?;
    Ok(Measurement {
        at: Instant::now(),
        device: directory.mount(mounts)?.source.clone(),
        space: fstatvfs(&directory.descriptor)?,
        written_bytes: Some(layer::size_of(&directory.descriptor)?),
    })
}
