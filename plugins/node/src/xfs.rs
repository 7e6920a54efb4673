//! XFS, from lines such as `extent_alloc 1 872 0 0`.

use gaugelet_sdk::{Result, Setup};

use crate::Settings;
use crate::collectors::Collect;
use crate::files::{Files, line, numbers};

/// A line, the start of its families' names, and their ends in the order of its numbers.
const LINES: [(&str, &str, &str); 8] = [
    (
        "extent_alloc",
        "extent_allocation_",
        "extents_allocated blocks_allocated extents_freed blocks_freed",
    ),
    ("abt", "allocation_btree_", "lookups compares records_inserted records_deleted"),
    (
        "blk_map",
        "block_mapping_",
        "reads writes unmaps extent_list_insertions extent_list_deletions extent_list_lookups extent_list_compares",
    ),
    ("bmbt", "block_map_btree_", "lookups compares records_inserted records_deleted"),
    ("dir", "directory_operation_", "lookup create remove getdents"),
    (
        "ig",
        "inode_operation_",
        "attempts found recycled missed duplicates reclaims attribute_changes",
    ),
    ("rw", "", "write_calls read_calls"),
    ("vnodes", "vnode_", "active allocate get hold release reclaim remove"),
];

pub fn xfs(setup: &mut Setup, _: &Settings) -> Result<Collect> {
    let files = Files::new(setup, "/sys/fs/xfs/*/stats/stats")?;
    Ok(Box::new(move |snapshot, metrics| {
        for (device, text) in files.each(snapshot) {
            for (name, start, ends) in LINES {
                for (end, count) in
                    ends.split(' ').zip(numbers(line(text, name).unwrap_or_default()))
                {
                    metrics.counter(
                        &format!("xfs_{start}{end}_total"),
                        "A counter of the XFS filesystem.",
                        &[("device", device)],
                        count,
                    );
                }
            }
        }
        Some(())
    }))
}
