//! Block I/O by device on any cgroup version. It needs the tables `cgroup*`.

use crate::quantity::MAX_AMOUNT;
use crate::{Measure, Quantity, Reading, Result, Row, Setup, Value, Workload};

/// The kinds of I/O that the kernel counts. v2 has no `Sync`, `Async` or `Total`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Operation {
    /// Reads.
    Read,
    /// Writes.
    Write,
    /// Reads and writes that a process waited for.
    Sync,
    /// Reads and writes that no process waited for.
    Async,
    /// Discards.
    Discard,
    /// Reads, writes and discards together.
    Total,
}

impl Operation {
    /// Every kind, in the kernel's order.
    pub const ALL: &[Operation] =
        &[Self::Read, Self::Write, Self::Sync, Self::Async, Self::Discard, Self::Total];

    /// v1's name for it.
    pub fn name(self) -> &'static str {
        ["Read", "Write", "Sync", "Async", "Discard", "Total"][self as usize]
    }
}

/// v1's file families, best first. Those of an I/O scheduler miss the devices that do not use it.
const V1_FAMILIES: [(&str, &str); 4] =
    [("throttle.", "_recursive"), ("throttle.", ""), ("bfq.", "_recursive"), ("", "_recursive")];

/// The counters of each device that a workload has used.
pub struct BlockIo {
    families: Vec<FileFamily>,
}

/// Readings by [`Operation`].
#[derive(Default)]
struct FileFamily {
    bytes: [Option<Reading<u64>>; 6],
    operations: [Option<Reading<u64>>; 6],
}

/// One workload's counters on one device.
#[derive(Clone, Copy)]
pub struct Device<'a> {
    row: Row<'a>,
    family: &'a FileFamily,
}

impl BlockIo {
    /// Subscribes to what it needs.
    pub fn new(setup: &mut Setup) -> Result<BlockIo> {
        let mut v2 = FileFamily::default();
        for (operation, letter) in
            [(Operation::Read, 'r'), (Operation::Write, 'w'), (Operation::Discard, 'd')]
        {
            v2.bytes[operation as usize] =
                Some(setup.reading("cgroup2:io.stat", &format!("{letter}bytes"))?);
            v2.operations[operation as usize] =
                Some(setup.reading("cgroup2:io.stat", &format!("{letter}ios"))?);
        }
        let mut families = vec![v2];
        for (before, after) in V1_FAMILIES {
            let mut family = FileFamily::default();
            for operation in Operation::ALL {
                let mut reading = |file| {
                    setup.reading(
                        &format!("cgroup1.blkio:blkio.{before}{file}{after}"),
                        operation.name(),
                    )
                };
                family.bytes[*operation as usize] = Some(reading("io_service_bytes")?);
                family.operations[*operation as usize] = Some(reading("io_serviced")?);
            }
            families.push(family);
        }
        Ok(BlockIo { families })
    }

    /// A workload's devices, all from one file family, since the families count the same I/O.
    pub fn devices<'a>(&'a self, workload: Workload<'a>) -> impl Iterator<Item = Device<'a>> {
        let first_where = |test: fn(Device<'_>) -> bool| {
            // A family that failed is not passed over, since another's counters would show a false rate.
            let is_it = |family: &&FileFamily| {
                family.has_failed(workload) || family.devices(workload).any(test)
            };
            self.families.iter().find(is_it)
        };
        let has_io = |device: Device<'_>| {
            [Operation::Read, Operation::Write]
                .iter()
                .any(|kind| device.bytes(*kind).max(device.operations(*kind)) > Some(0))
        };
        first_where(has_io)
            .or_else(|| first_where(|_| true))
            .into_iter()
            .flat_map(move |family| family.devices(workload))
    }
}

/// Spares reading v1's older files where the recursive ones exist, for a plugin that prefers those as this module does.
/// Call it after subscribing.
pub fn skip_redundant(setup: &mut Setup) {
    for file in ["io_service_bytes", "io_serviced"] {
        let table = format!("cgroup1.blkio:blkio.throttle.{file}");
        setup.mark_fallback(&table, &[&format!("{table}_recursive")]);
    }
}

/// Bytes moved on all devices together. What passes through a stack of them, as under LVM, LUKS or
/// RAID, counts once. Telling which are stacked needs the table `machine:disks`.
pub struct TotalBytes {
    io: BlockIo,
    covered_by: Option<Reading<str>>,
    /// Present wherever a file could be read, even one that lists no device.
    files: Measure,
}

impl TotalBytes {
    /// Subscribes to what it needs.
    pub fn new(setup: &mut Setup) -> Result<TotalBytes> {
        const FILES: Quantity = Quantity::first_of(&[
            Quantity::raw("cgroup2:io.stat", "#lines"),
            Quantity::raw("cgroup1.blkio:blkio.throttle.io_service_bytes_recursive", "#lines"),
            Quantity::raw("cgroup1.blkio:blkio.throttle.io_service_bytes", "#lines"),
        ]);
        let covered_by = setup.reading("machine:disks", "covered_by").ok();
        Ok(TotalBytes { io: BlockIo::new(setup)?, covered_by, files: setup.measure(&FILES)? })
    }

    /// A workload's total. It is zero if the kernel counts its I/O and lists no device.
    pub fn of(&self, workload: Workload<'_>, operation: Operation) -> Option<f64> {
        let mut devices = self.io.devices(workload).peekable();
        if devices.peek().is_none() {
            return workload.get(&self.files).map(|_| 0.0);
        }
        let outermost = devices.filter(|device| !self.is_covered(*device, operation));
        outermost.map(|device| device.bytes(operation).map(|bytes| bytes as f64)).sum()
    }

    /// Whether the workload has also used a device that counts this one's I/O too.
    fn is_covered(&self, device: Device<'_>, operation: Operation) -> bool {
        let workload = device.row.workload;
        let disk = workload.snapshot.machine().row(device.row.key());
        let covering = self.covered_by.as_ref().and_then(|reading| disk.get(reading));
        covering.unwrap_or_default().split_ascii_whitespace().any(|numbers| {
            let other = Device { row: workload.row(numbers), family: device.family };
            other.bytes(operation) > Some(0)
        })
    }
}

impl FileFamily {
    /// Whether its file of bytes is there and could not be read.
    fn has_failed(&self, workload: Workload<'_>) -> bool {
        self.bytes[0].is_some_and(|reading| workload.value(&reading) == Value::Failed)
    }

    fn devices<'a>(&'a self, workload: Workload<'a>) -> impl Iterator<Item = Device<'a>> {
        // Either of v1's two files may be the only one that could be read.
        let mut reads = [&self.bytes[0], &self.operations[0]].into_iter().flatten();
        let listed = reads.find(|reading| workload.rows(reading).next().is_some());
        listed
            .into_iter()
            .flat_map(move |reading| workload.rows(reading))
            .map(move |row| Device { row, family: self })
    }
}

impl<'a> Device<'a> {
    /// Its row, whose key is `MAJOR:MINOR`. Other per-device readings can be read from it.
    pub fn row(self) -> Row<'a> {
        self.row
    }

    /// Its major and minor numbers.
    pub fn numbers(self) -> (&'a str, &'a str) {
        self.row.key().split_once(':').unwrap_or_default()
    }

    /// Bytes moved.
    pub fn bytes(self, operation: Operation) -> Option<u64> {
        self.amount(self.family.bytes[operation as usize]?)
    }

    /// Requests made.
    pub fn operations(self, operation: Operation) -> Option<u64> {
        self.amount(self.family.operations[operation as usize]?)
    }

    fn amount(self, reading: Reading<u64>) -> Option<u64> {
        self.row.get(&reading).filter(|amount| *amount < MAX_AMOUNT)
    }
}
