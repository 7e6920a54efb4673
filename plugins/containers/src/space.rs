//! Disk space: the root has each filesystem, and a container its writable layer.

use gaugelet_sdk::families::{Declared, Definition, declare, gauge};
use gaugelet_sdk::{Labels, Output, Quantity, Reading, Result, Setup, Workload};

const TABLE: &str = "disk:usage";

const FAMILIES: &[Definition] = &[
    gauge(
        "container_fs_usage_bytes",
        "Space that it takes up on the filesystem.",
        Quantity::raw(TABLE, "used_bytes"),
    ),
    gauge("container_fs_limit_bytes", "The filesystem's size.", Quantity::raw(TABLE, "size_bytes")),
    gauge("container_fs_inodes_total", "The filesystem's inodes.", Quantity::raw(TABLE, "inodes")),
    gauge("container_fs_inodes_free", "Those that are free.", Quantity::raw(TABLE, "free_inodes")),
];

pub struct Space {
    devices: Reading<f64>,
    families: Declared,
}

impl Space {
    pub fn new(setup: &mut Setup) -> Result<Space> {
        Ok(Space {
            devices: setup.reading(TABLE, "used_bytes")?,
            families: declare(setup, FAMILIES)?,
        })
    }

    pub fn report(&self, workload: Workload<'_>, labels: &Labels, output: &mut Output) {
        for device in workload.rows(&self.devices) {
            let labels = labels.with(&[("device", device.key())]);
            self.families
                .iter()
                .for_each(|(family, measure)| output.set(*family, &labels, device.get(measure)));
        }
    }
}
