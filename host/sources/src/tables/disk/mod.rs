//! Disk space. A dead mount blocks whoever asks about it, so all the asking is done in the background.

mod filesystems;
mod layer;
mod mounts;
mod temp;
mod usage;

use std::collections::BTreeSet;
use std::time::Duration;

use gaugelet_manifest::Grants;
use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Access, Table, TableName, TableSpec};

use self::temp::TempSpace;
use self::usage::{DiskUsage, Scope};
use crate::source::{Collection, LONG_DEADLINE, Setup, Source, SourceSpec};

pub const SOURCE: SourceSpec = SourceSpec { name: "disk", tables: TABLES, open };

#[rustfmt::skip]
const TABLES: &[TableSpec] = &[
    TableSpec::new("disk:temp", Access::Everyone, &[
        "block_size", "blocks", "free_blocks", "available_blocks", "path",
    ]),
    TableSpec::new("disk:usage", Access::Everyone, &[
        "used_bytes", "size_bytes", "available_bytes", "inodes", "free_inodes", "age_seconds",
    ]),
    TableSpec::new("disk:volumes", Access::Everyone, &[
        "used_bytes", "size_bytes", "available_bytes", "inodes", "free_inodes", "age_seconds",
    ]),
    TableSpec::new("machine:filesystems", Access::Granted(Grants::has_all_mounts), &[
        "device", "type", "read_only", "major", "minor", "size_bytes", "free_bytes",
        "available_bytes", "inodes", "free_inodes", "error",
    ]),
];

struct Disk {
    temp: TempSpace,
    usage: DiskUsage,
    volumes: DiskUsage,
    health: Health,
}

fn open(_: &Setup, health: Health) -> Box<dyn Source> {
    Box::new(Disk {
        temp: TempSpace::new(health.clone()),
        usage: DiskUsage::new(Scope::FilesystemsAndLayers, health.clone()),
        volumes: DiskUsage::new(Scope::NamedVolumes, health.clone()),
        health,
    })
}

impl Source for Disk {
    fn read(
        &mut self,
        name: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        match name {
            TableName::Named("disk:temp") => self.temp.read(columns, collection),
            TableName::Named("disk:usage") => self.usage.read(columns, collection),
            TableName::Named("disk:volumes") => self.volumes.read(columns, collection),
            TableName::Named("machine:filesystems") => {
                mounts::read(columns, &collection.root, &self.health)
            }
            _ => Table::new(columns),
        }
    }

    /// Finding the layers may take a read of every container's mount table.
    fn deadline(&self) -> Option<Duration> {
        Some(LONG_DEADLINE)
    }
}
