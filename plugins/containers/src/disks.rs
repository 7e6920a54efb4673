//! Block I/O by device.

use gaugelet_sdk::block_io::{BlockIo, Device, Operation};
use gaugelet_sdk::{
    Family, Labels, Output, Quantity, Reading, Result, Row, Setup, Snapshot, Workload,
};

use gaugelet_sdk::families::{Declared, Definition, counter, declare, gauge};

const fn whole_disk(key: &'static str) -> Quantity {
    Quantity::raw("machine:disks", key).for_root()
}

const fn cost(key: &'static str) -> Quantity {
    Quantity::raw("cgroup2:io.stat", key).per(1e6)
}

/// A figure that only v1's CFQ and BFQ schedulers keep for a cgroup. The root has the disk's own.
macro_rules! scheduler {
    ($file:literal, $key:literal, $divisor:literal, $for_root:expr) => {
        Quantity::first_of(&[
            $for_root,
            Quantity::raw(concat!("cgroup1.blkio:blkio.bfq.", $file, "_recursive"), $key)
                .per($divisor),
            Quantity::raw(concat!("cgroup1.blkio:blkio.", $file, "_recursive"), $key).per($divisor),
        ])
    };
}

const DETAILS: &[Definition] = &[
    counter("container_fs_sector_reads_total", "Sectors read.", whole_disk("sectors_read")),
    counter("container_fs_sector_writes_total", "Sectors written.", whole_disk("sectors_written")),
    counter(
        "container_fs_reads_merged_total",
        "Reads merged into others.",
        scheduler!("io_merged", "Read", 1.0, whole_disk("reads_merged")),
    ),
    counter(
        "container_fs_writes_merged_total",
        "Writes merged into others.",
        scheduler!("io_merged", "Write", 1.0, whole_disk("writes_merged")),
    ),
    counter(
        "container_fs_read_seconds_total",
        "Time spent on reads.",
        scheduler!("io_service_time", "Read", 1e9, whole_disk("read_ms").per(1e3)),
    ),
    counter(
        "container_fs_write_seconds_total",
        "Time spent on writes.",
        scheduler!("io_service_time", "Write", 1e9, whole_disk("write_ms").per(1e3)),
    ),
    counter(
        "container_fs_io_time_seconds_total",
        "Time spent on I/O.",
        scheduler!("io_service_time", "Total", 1e9, whole_disk("io_ms").per(1e3)),
    ),
    gauge(
        "container_fs_io_current",
        "Requests under way.",
        scheduler!("io_queued", "Total", 1.0, whole_disk("in_flight")),
    ),
    counter(
        "container_fs_io_time_weighted_seconds_total",
        "Time spent on I/O, times the requests under way.",
        whole_disk("weighted_io_ms").per(1e3),
    ),
    counter(
        "container_fs_io_cost_usage_seconds_total",
        "Device time that io.cost charged.",
        cost("cost.usage"),
    ),
    counter(
        "container_fs_io_cost_wait_seconds_total",
        "Time spent waiting for io.cost budget.",
        cost("cost.wait"),
    ),
    counter(
        "container_fs_io_cost_indebt_seconds_total",
        "Time spent in debt to io.cost.",
        cost("cost.indebt"),
    ),
    counter(
        "container_fs_io_cost_indelay_seconds_total",
        "Time spent delayed by io.cost.",
        cost("cost.indelay"),
    ),
];

/// The unit of `/proc/diskstats`, whatever the disk's own sector size.
const SECTOR_BYTES: f64 = 512.0;

pub struct Disks {
    io: BlockIo,
    names: Reading<str>,
    is_whole: Reading<u64>,
    directions: [Direction; 2],
    by_operation: Family,
    details: Declared,
}

/// Reads, or writes.
struct Direction {
    operation: Operation,
    bytes: Family,
    requests: Family,
    disk_sectors: Reading<f64>,
    disk_requests: Reading<f64>,
}

impl Disks {
    pub fn new(setup: &mut Setup) -> Result<Disks> {
        let mut direction = |operation, noun: &str, participle: &str| -> Result<Direction> {
            Ok(Direction {
                operation,
                bytes: setup.counter(
                    &format!("container_fs_{noun}_bytes_total"),
                    &format!("Bytes {participle}."),
                )?,
                requests: setup.counter(
                    &format!("container_fs_{noun}_total"),
                    &format!("Completed {noun}."),
                )?,
                disk_sectors: setup.reading("machine:disks", &format!("sectors_{participle}"))?,
                disk_requests: setup.reading("machine:disks", noun)?,
            })
        };
        Ok(Disks {
            directions: [
                direction(Operation::Read, "reads", "read")?,
                direction(Operation::Write, "writes", "written")?,
            ],
            io: BlockIo::new(setup)?,
            names: setup.reading("machine:disks", "name")?,
            is_whole: setup.reading("machine:disks", "whole")?,
            by_operation: setup
                .counter("container_blkio_device_usage_total", "Bytes moved, by operation.")?,
            details: declare(setup, DETAILS)?,
        })
    }

    pub fn report(
        &self,
        snapshot: &Snapshot,
        workload: Workload<'_>,
        labels: &Labels,
        output: &mut Output,
    ) {
        let machine = snapshot.machine();
        let labels_of = |numbers: &str| {
            // Its numbers stand in for an unknown name, so that two unknown devices stay apart.
            let name = machine.row(numbers).get(&self.names);
            labels.with(&[(
                "device",
                &name.map_or_else(|| numbers.to_owned(), |name| format!("/dev/{name}")),
            )])
        };
        for device in self.io.devices(workload) {
            let labels = labels_of(device.row().key());
            self.report_device(device, &labels, output);
            self.report_details(device.row(), &labels, output);
        }
        if !workload.is_root() {
            return;
        }
        // Newer kernels count a disk's I/O on v1 only once some cgroup throttles it. For the root,
        // the disk's own counters say the same.
        for disk in machine.rows(&self.names).filter(|disk| disk.get(&self.is_whole) == Some(1)) {
            let is_used = self
                .directions
                .iter()
                .any(|direction| disk.get(&direction.disk_requests) > Some(0.0));
            if is_used && !self.io.devices(workload).any(|device| device.row().key() == disk.key())
            {
                let labels = labels_of(disk.key());
                for Direction { bytes, requests, disk_sectors, disk_requests, .. } in
                    &self.directions
                {
                    output.set(
                        *bytes,
                        &labels,
                        disk.get(disk_sectors).map(|sectors| sectors * SECTOR_BYTES),
                    );
                    output.set(*requests, &labels, disk.get(disk_requests));
                }
                self.report_details(workload.row(disk.key()), &labels, output);
            }
        }
    }

    fn report_details(&self, row: Row<'_>, labels: &Labels, output: &mut Output) {
        for (family, measure) in &self.details {
            output.set(*family, labels, row.get(measure));
        }
    }

    fn report_device(&self, device: Device<'_>, labels: &Labels, output: &mut Output) {
        for Direction { operation, bytes, requests, .. } in &self.directions {
            output.set(*bytes, labels, device.bytes(*operation).map(|count| count as f64));
            output.set(*requests, labels, device.operations(*operation).map(|count| count as f64));
        }
        let (major, minor) = device.numbers();
        // cAdvisor has only these two on v2, where nothing is called `Total`.
        let is_v1 = device.bytes(Operation::Total).is_some();
        for operation in if is_v1 { Operation::ALL } else { &[Operation::Read, Operation::Write] } {
            if let Some(bytes) = device.bytes(*operation) {
                let labels = labels.with(&[
                    ("major", major),
                    ("minor", minor),
                    ("operation", operation.name()),
                ]);
                output.set(self.by_operation, &labels, bytes as f64);
            }
        }
    }
}
