//! Turning stored tables into those that plugins have subscribed to.

use std::collections::BTreeSet;

use gaugelet_cgroupfs::file_rows::{Contents, FileRows};
use gaugelet_cgroupfs::parse::Parser;
use gaugelet_model::snapshot::{Cell, FileTable, Table, TableName};

use super::{WHOLE_TEXT, allowance};

/// The `stored` rows with these `columns`. A few stored bytes can become a whole row of cells, so
/// the cells are taken from `bytes_left`. `None` if that is not enough.
pub fn with_columns(
    name: &TableName,
    stored: &Table,
    columns: &BTreeSet<String>,
    bytes_left: &mut usize,
) -> Option<Table> {
    let mut table = Table::new(columns);
    table.read_at_nanos = stored.read_at_nanos;
    let table = match name {
        TableName::Cgroup { file, .. } => parse(file, stored, table, *bytes_left)?,
        TableName::File(file) => parse_files(file, stored, columns, *bytes_left)?,
        _ if stored.row_count() * columns.len() * size_of::<Cell>() > *bytes_left => return None,
        _ => table.merged_with(&[stored]),
    };
    *bytes_left = bytes_left.checked_sub(allowance::of_cells(&table))?;
    Some(table)
}

/// The rows of the `stored` files. `None` if the cells would take more than `max_bytes`.
pub fn parse_files(
    file: &FileTable,
    stored: &Table,
    columns: &BTreeSet<String>,
    max_bytes: usize,
) -> Option<Table> {
    let mut rows = FileRows::new(file, columns);
    for (row, workload) in stored.workloads().iter().enumerate() {
        if let Some(contents) = Contents::of_row(stored, row) {
            rows.push(*workload, stored.key(row), stored.marks(row), &contents);
        }
        if allowance::of_cells(rows.table()) > max_bytes {
            return None;
        }
    }
    let mut table = rows.finish();
    table.read_at_nanos = stored.read_at_nanos;
    Some(table)
}

/// Parses a cgroup file's `texts` into `table`. `None` if the cells would take more than `max_bytes`.
fn parse(file: &str, texts: &Table, mut table: Table, max_bytes: usize) -> Option<Table> {
    let columns = table.columns().to_vec();
    let parser = Parser::new(file, &columns);
    for (row, workload) in texts.workloads().iter().copied().enumerate() {
        let marks = texts.marks(row);
        match texts.column(WHOLE_TEXT).map(|column| texts.cell(row, column)) {
            // The parser holds a whole list at once.
            Some(Cell::Text(text)) if text.len() * size_of::<Cell>() > max_bytes => return None,
            Some(Cell::Text(text)) => {
                _ = parser.parse(text, |key, column, cell| {
                    if allowance::of_cells(&table) <= max_bytes {
                        table.set(workload, key, marks, column, cell);
                    }
                });
            }
            _ => table.push_row(workload, "", marks).fill(Cell::Failed),
        }
        if allowance::of_cells(&table) > max_bytes {
            return None;
        }
    }
    Some(table)
}
