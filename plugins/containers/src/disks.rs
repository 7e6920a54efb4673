//! Block I/O by device.

use gaugelet_sdk::block_io::{BlockIo, Device, Operation};
use gaugelet_sdk::{Family, Labels, Output, Quantity, Reading, Result, Setup, Snapshot, Workload};

use crate::families::{Declared, Definition, counter, declare, gauge};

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

pub struct Disks {
    io: BlockIo,
    names: Reading<str>,
    /// For each direction, its bytes and its requests.
    totals: [(Operation, Family, Family); 2],
    by_operation: Family,
    details: Declared,
}

impl Disks {
    pub fn new(setup: &mut Setup) -> Result<Disks> {
        Ok(Disks {
            io: BlockIo::new(setup)?,
            names: setup.reading("machine:disks", "name")?,
            totals: [
                (
                    Operation::Read,
                    setup.counter("container_fs_reads_bytes_total", "Bytes read.")?,
                    setup.counter("container_fs_reads_total", "Reads completed.")?,
                ),
                (
                    Operation::Write,
                    setup.counter("container_fs_writes_bytes_total", "Bytes written.")?,
                    setup.counter("container_fs_writes_total", "Writes completed.")?,
                ),
            ],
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
        for device in self.io.devices(workload) {
            let numbers = device.row().key();
            // Its numbers stand in for an unknown name, so that two unknown devices stay apart.
            let name = snapshot
                .machine()
                .row(numbers)
                .get(&self.names)
                .map_or_else(|| numbers.to_owned(), |name| format!("/dev/{name}"));
            self.report_device(device, &labels.with(&[("device", &name)]), output);
        }
    }

    fn report_device(&self, device: Device<'_>, labels: &Labels, output: &mut Output) {
        for (operation, bytes, requests) in self.totals {
            output.set(bytes, labels, device.bytes(operation).map(|count| count as f64));
            output.set(requests, labels, device.operations(operation).map(|count| count as f64));
        }
        for (family, measure) in &self.details {
            output.set(*family, labels, device.row().get(measure));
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
