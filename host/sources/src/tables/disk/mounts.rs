//! The table `machine:filesystems`: `statfs` of each of the host's mounts, at each collection.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Cell, MACHINE, Table};
use rustix::fs::{StatVfs, fstatvfs, statvfs};

use super::filesystems::{self, Directory, Mount};
use crate::file_reads::Budget;

pub fn read(columns: &BTreeSet<String>, root: &Path, health: &Health) -> Table {
    let mut table = Table::new(columns);
    // A later mount covers an earlier one at the same point.
    let all = filesystems::of_host(&root.join("proc")).into_iter();
    let by_point: BTreeMap<_, _> = all.map(|mount| (mount.point.clone(), mount)).collect();
    // Asking about an automounter's directory would make it mount.
    let mounts: Vec<_> = by_point.into_values().filter(|mount| mount.kind != "autofs").collect();
    let owned_root = root.to_owned();
    let results = Budget::new().read_each(
        &mounts,
        |mount| root.join(mount.point.strip_prefix("/").unwrap_or(&mount.point)),
        health,
        move |mount, _| measure(&owned_root, &mount),
    );
    for (mount, result) in mounts.iter().zip(results) {
        let mut cells = vec![
            ("device", Cell::text(&mount.source)),
            ("type", Cell::text(&mount.kind)),
            ("read_only", Cell::Unsigned(mount.is_read_only.into())),
            ("major", Cell::Unsigned(rustix::fs::major(mount.device).into())),
            ("minor", Cell::Unsigned(rustix::fs::minor(mount.device).into())),
        ];
        match result {
            Ok(space) => cells.extend(cells_of(&space)),
            Err(error) => cells.push(("error", Cell::text(error.to_string()))),
        }
        table.push_named(MACHINE, &mount.point.to_string_lossy(), cells);
    }
    table
}

fn measure(root: &Path, mount: &Mount) -> io::Result<StatVfs> {
    if root == Path::new("/") {
        return Ok(statvfs(&mount.point)?);
    }
    // Without the mount, its directory would give the figures of the filesystem beneath.
    let directory = Directory::open(root, &mount.point)?;
    if !directory.is_on(mount)? {
        return Err(io::Error::other("it is not mounted under --root"));
    }
    Ok(fstatvfs(directory.descriptor)?)
}

fn cells_of(space: &StatVfs) -> [(&'static str, Cell); 5] {
    let bytes = |blocks: u64| Cell::Unsigned(blocks.saturating_mul(space.f_frsize));
    [
        ("size_bytes", bytes(space.f_blocks)),
        ("free_bytes", bytes(space.f_bfree)),
        ("available_bytes", bytes(space.f_bavail)),
        ("inodes", Cell::Unsigned(space.f_files)),
        ("free_inodes", Cell::Unsigned(space.f_ffree)),
    ]
}
