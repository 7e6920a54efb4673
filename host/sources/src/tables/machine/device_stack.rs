//! Which block devices lie on which, as LVM, LUKS and RAID stack them.
//!
//! ```text
//! /sys/block/dm-0/slaves/nvme0n1p3
//! /sys/block/md0/slaves/sda1
//! ```

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::{Duration, Instant};

use gaugelet_cgroupfs::files::names_in;
use gaugelet_model::snapshot::Cell;

/// A volume can move to other disks with no change in the list of devices.
const MAX_AGE: Duration = Duration::from_secs(60);

/// A line of `/proc/diskstats`.
#[derive(Clone, PartialEq)]
pub struct Device {
    /// `MAJOR:MINOR`
    pub numbers: String,
    pub name: String,
    /// A new volume is listed before it is put on its disks, but is not used until then.
    pub is_used: bool,
}

pub struct Position {
    /// False for a partition.
    pub is_whole: bool,
    /// The numbers of the devices that count its I/O too, with spaces between. Absent if there are none.
    pub covered_by: Cell,
}

#[derive(Default)]
pub struct DeviceStack {
    devices: Vec<Device>,
    positions: Vec<Position>,
    read_at: Option<Instant>,
}

impl DeviceStack {
    /// Returns a position for each of `devices`. sysfs is read when they have changed, and once a minute.
    pub fn positions(&mut self, root: &Path, devices: &[Device]) -> &[Position] {
        if self.devices != devices || self.read_at.is_none_or(|at| at.elapsed() > MAX_AGE) {
            self.positions = read(&root.join("sys/block"), devices);
            self.devices = devices.to_vec();
            self.read_at = Some(Instant::now());
        }
        &self.positions
    }
}

fn read(block: &Path, devices: &[Device]) -> Vec<Position> {
    let disks = names_in(block);
    // sysfs writes `cciss/c0d0` as `cciss!c0d0`.
    let names: Vec<_> = devices.iter().map(|device| device.name.replace('/', "!")).collect();
    let numbers: HashMap<&str, &str> =
        names.iter().zip(devices).map(|(name, device)| (&**name, &*device.numbers)).collect();

    // By the name of a disk or a partition, the devices that lie directly on it.
    let mut holders = HashMap::<String, Vec<&str>>::new();
    for holder in &disks {
        for slave in names_in(&block.join(holder).join("slaves")) {
            // The I/O files count a partition's I/O under its disk.
            let disk = disk_of(&slave, &disks).map(str::to_owned);
            for name in disk.into_iter().chain([slave]) {
                holders.entry(name).or_default().push(holder);
            }
        }
    }

    let position = |name: &String| {
        let mut covering = all_above(name, &holders);
        covering.extend(disk_of(name, &disks));
        let covering: Vec<_> =
            covering.iter().filter_map(|name| numbers.get(name).copied()).collect();
        Position {
            is_whole: disks.contains(name),
            covered_by: if covering.is_empty() {
                Cell::Absent
            } else {
                Cell::text(covering.join(" "))
            },
        }
    };
    names.iter().map(position).collect()
}

fn all_above<'a>(name: &str, holders: &HashMap<String, Vec<&'a str>>) -> BTreeSet<&'a str> {
    let mut above = BTreeSet::new();
    let mut unvisited = holders.get(name).cloned().unwrap_or_default();
    while let Some(holder) = unvisited.pop() {
        if holder != name && above.insert(holder) {
            unvisited.extend(holders.get(holder).into_iter().flatten());
        }
    }
    above
}

/// The disk of a partition. The kernel names one by adding a number, after a `p` if the disk's name ends in a digit.
fn disk_of<'a>(name: &str, disks: &'a BTreeSet<String>) -> Option<&'a str> {
    if disks.contains(name) {
        return None;
    }
    let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
    disks.get(stem).or_else(|| disks.get(stem.strip_suffix('p')?)).map(String::as_str)
}
