//! What the processes of a command that `gaugelet run` started have used.

use std::collections::BTreeSet;

use gaugelet_model::snapshot::{Access, Table, TableName, TableSpec};

use crate::source::{Collection, Source, SourceSpec};

pub const SOURCE: SourceSpec =
    SourceSpec { name: "process", tables: TABLES, open: |_setup, _health| Box::new(ProcessTree) };

#[rustfmt::skip]
const TABLES: &[TableSpec] = &[
    TableSpec::new("process:tree", Access::Everyone, &[
        "user_usec", "system_usec", "major_faults", "read_bytes", "write_bytes", "anon_bytes",
        "largest_rss_bytes",
    ]),
];

struct ProcessTree;

impl Source for ProcessTree {
    fn read(
        &mut self,
        _: &TableName,
        columns: &BTreeSet<String>,
        collection: &Collection,
    ) -> Table {
        let inventory = &collection.inventory;
        let tree = inventory.run_target().and_then(|target| target.tree.as_ref());
        match (tree, inventory.workloads().first()) {
            (Some(tree), Some(job)) => tree.read(job.id(), columns),
            _ => Table::new(columns),
        }
    }

    /// The figures of the source `process` are those of `process:list`.
    fn is_timed(&self) -> bool {
        false
    }
}
