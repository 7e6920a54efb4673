//! Finding the machine's files among stored tables. A stored file serves any pattern that matches
//! it, so a plugin need not spell its pattern as the one did that had the file stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gaugelet_cgroupfs::file_rows::STORED_KEYS;
use gaugelet_manifest::{files, glob};
use gaugelet_model::snapshot::{Cell, FileTable, MACHINE, Table, TableName, Tables};

/// The table of this name or, for the machine's files, one made of the stored files that match.
pub fn stored_table(tables: &Tables, name: &TableName) -> Option<Arc<Table>> {
    match (tables.get(name), name) {
        (None, TableName::File(FileTable::Machine(pattern))) => matching(tables, pattern),
        (table, _) => table.cloned(),
    }
}

/// `None` unless all that the pattern can match was looked for.
fn matching(tables: &Tables, pattern: &str) -> Option<Arc<Table>> {
    let mut stored: Vec<_> = tables
        .iter()
        .filter_map(|(name, table)| match name {
            TableName::File(FileTable::Machine(own)) => Some((own.as_str(), table)),
            _ => None,
        })
        .collect();
    stored.sort_by_key(|(own, _)| *own);
    if !files::is_covered(pattern, stored.iter().map(|(own, _)| *own)) {
        return None;
    }
    let mut by_key = BTreeMap::<String, Vec<(&Table, usize)>>::new();
    for (own, table) in &stored {
        for row in 0..table.row_count() {
            let path = glob::path_of(own, table.key(row));
            if glob::matches(pattern, &path) {
                by_key.entry(glob::key_of(pattern, &path)).or_default().push((table, row));
            }
        }
    }
    let columns = BTreeSet::from(STORED_KEYS.map(str::to_owned));
    let mut found = Table::new(&columns);
    found.read_at_nanos = stored.iter().map(|(_, table)| table.read_at_nanos).max()?;
    for (key, rows) in by_key {
        let cells = found.push_row(MACHINE, &key, rows[0].0.marks(rows[0].1));
        for (cell, column) in cells.iter_mut().zip(&columns) {
            let mut all = rows
                .iter()
                .filter_map(|(table, row)| Some(table.cell(*row, table.column(column)?)));
            *cell = all.find(|one| **one != Cell::Absent).cloned().unwrap_or_default();
        }
    }
    Some(Arc::new(found))
}
