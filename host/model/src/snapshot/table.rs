//! Readings in rows and columns.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::clock::monotonic_nanos;
use super::workload::WorkloadId;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cell {
    #[default]
    Absent,
    Unlimited,
    /// Unreadable or malformed.
    Failed,
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    /// A thin pointer, which keeps every cell at 16 bytes.
    Text(Arc<String>),
}

impl Cell {
    pub fn text(text: impl Into<String>) -> Cell {
        Cell::Text(Arc::new(text.into()))
    }

    /// Parses a number into the first type that holds it. Anything else has failed.
    pub fn number(token: &str) -> Cell {
        if let Ok(value) = token.parse() {
            Cell::Unsigned(value)
        } else if let Ok(value) = token.parse() {
            Cell::Signed(value)
        } else {
            match token.parse::<f64>() {
                Ok(value) if value.is_finite() => Cell::Float(value),
                _ => Cell::Failed,
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Marks {
    /// Read in an earlier collection.
    pub stale: bool,
    /// Read from a cgroup that holds other workloads too.
    pub shared: bool,
    /// Read after the workload's last process had gone, so its counters can rise no further.
    pub is_final: bool,
}

/// Each row has a workload, a sub-key and a cell for each column. Rows must be pushed in workload order.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub read_at_nanos: u64,
    columns: Vec<String>,
    workloads: Vec<WorkloadId>,
    marks: Vec<Marks>,
    /// Every row's sub-key, end to end.
    keys: String,
    key_ends: Vec<u32>,
    /// Row after row.
    cells: Vec<Cell>,
}

impl Table {
    pub fn new(columns: &BTreeSet<String>) -> Table {
        Table {
            read_at_nanos: monotonic_nanos(),
            columns: columns.iter().cloned().collect(),
            ..Table::default()
        }
    }

    /// A copy with the current time, for readings that are known not to have changed.
    pub fn as_read_now(&self) -> Table {
        Table { read_at_nanos: monotonic_nanos(), ..self.clone() }
    }

    pub fn age(&self) -> Duration {
        Duration::from_nanos(monotonic_nanos().saturating_sub(self.read_at_nanos))
    }

    fn with_same_columns(&self) -> Table {
        Table {
            read_at_nanos: self.read_at_nanos,
            columns: self.columns.clone(),
            ..Table::default()
        }
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    pub fn column(&self, key: &str) -> Option<usize> {
        self.columns.iter().position(|column| column == key)
    }

    pub fn row_count(&self) -> usize {
        self.workloads.len()
    }

    pub fn workloads(&self) -> &[WorkloadId] {
        &self.workloads
    }

    /// Every row's sub-key end to end, and where each ends.
    pub fn keys(&self) -> (&str, &[u32]) {
        (&self.keys, &self.key_ends)
    }

    pub fn key(&self, row: usize) -> &str {
        let start = row.checked_sub(1).map_or(0, |previous| self.key_ends[previous]);
        &self.keys[start as usize..self.key_ends[row] as usize]
    }

    pub fn marks(&self, row: usize) -> Marks {
        self.marks[row]
    }

    pub fn cell(&self, row: usize, column: usize) -> &Cell {
        &self.cells[row * self.columns.len() + column]
    }

    /// Each row's marks, with its cell in `column` if one is given.
    pub fn cells_of(&self, column: Option<usize>) -> impl Iterator<Item = (Option<&Cell>, Marks)> {
        let width = self.columns.len();
        self.marks.iter().enumerate().map(move |(row, marks)| {
            (column.map(|column| &self.cells[row * width + column]), *marks)
        })
    }

    /// The size of all the cells that are text.
    pub fn text_bytes(&self) -> usize {
        let bytes_of = |cell: &Cell| if let Cell::Text(text) = cell { text.len() } else { 0 };
        self.cells.iter().map(bytes_of).sum()
    }

    pub fn reserve(&mut self, rows: usize) {
        self.workloads.reserve(rows);
        self.marks.reserve(rows);
        self.key_ends.reserve(rows);
        self.cells.reserve(rows * self.columns.len());
    }

    /// Adds a row of absent cells, and returns them.
    pub fn push_row(&mut self, workload: WorkloadId, key: &str, marks: Marks) -> &mut [Cell] {
        self.workloads.push(workload);
        self.marks.push(marks);
        self.keys.push_str(key);
        self.key_ends.push(self.keys.len() as u32);
        let start = self.cells.len();
        self.cells.resize(start + self.columns.len(), Cell::Absent);
        &mut self.cells[start..]
    }

    /// Adds a row from named cells, keeping those that the table has a column for.
    pub fn push_named<'a>(
        &mut self,
        workload: WorkloadId,
        key: &str,
        cells: impl IntoIterator<Item = (&'a str, Cell)>,
    ) {
        self.push_row(workload, key, Marks::default());
        let start = self.cells.len() - self.columns.len();
        for (name, cell) in cells {
            if let Some(column) = self.column(name) {
                self.cells[start + column] = cell;
            }
        }
    }

    /// Sets a cell of the last row if that has this workload and sub-key, and otherwise of a new row.
    pub fn set(
        &mut self,
        workload: WorkloadId,
        key: &str,
        marks: Marks,
        column: usize,
        cell: Cell,
    ) {
        let last = self.row_count().checked_sub(1);
        // Most sub-keys are empty, and testing the length saves a call to `memcmp` for each cell.
        let has_key =
            |row| if key.is_empty() { self.key(row).is_empty() } else { self.key(row) == key };
        if !last.is_some_and(|row| self.workloads[row] == workload && has_key(row)) {
            self.push_row(workload, key, marks);
        }
        let start = self.cells.len() - self.columns.len();
        self.cells[start + column] = cell;
    }

    /// The rows of the sorted `workloads`, marked stale unless they are final.
    pub fn last_rows_of(&self, workloads: &[WorkloadId]) -> Table {
        let mut kept = self.rows_of(|workload| workloads.binary_search(&workload).is_ok());
        for marks in &mut kept.marks {
            marks.stale = !marks.is_final;
        }
        kept
    }

    /// Marks the rows final, except those that other workloads go on adding to.
    pub fn into_final(mut self) -> Table {
        for marks in &mut self.marks {
            marks.is_final = !marks.shared && !marks.stale;
        }
        self
    }

    /// The positions of one workload's rows.
    pub fn range_of(&self, workload: WorkloadId) -> Range<usize> {
        let start = self.workloads.partition_point(|id| *id < workload);
        start..self.workloads.partition_point(|id| *id <= workload)
    }

    pub fn rows_of(&self, is_kept: impl Fn(WorkloadId) -> bool) -> Table {
        let mut kept = self.with_same_columns();
        for (row, workload) in self.workloads.iter().enumerate() {
            if is_kept(*workload) {
                kept.copy_row(self, row, self.marks[row]);
            }
        }
        kept
    }

    /// This table's rows and those of `others`, in workload order and with this table's columns.
    pub fn merged_with(&self, others: &[&Table]) -> Table {
        let tables = others.iter().copied().chain([self]);
        let mut rows: Vec<_> =
            tables.flat_map(|table| (0..table.row_count()).map(move |row| (table, row))).collect();
        rows.sort_by_key(|(table, row)| table.workloads[*row]);
        let mut merged = self.with_same_columns();
        for (table, row) in rows {
            merged.copy_row(table, row, table.marks[row]);
        }
        merged
    }

    /// Adds a row of another table, with the cells that this table has a column for.
    pub fn copy_row(&mut self, from: &Table, row: usize, marks: Marks) {
        let start = self.cells.len();
        self.push_row(from.workloads[row], from.key(row), marks);
        for (column, name) in self.columns.iter().enumerate() {
            // The two tables almost always have the same columns, which saves the search.
            let is_aligned = from.columns.get(column) == Some(name);
            let source = if is_aligned { Some(column) } else { from.column(name) };
            if let Some(source) = source {
                self.cells[start + column] = from.cell(row, source).clone();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(workload: WorkloadId, cells: &[(&str, u64)]) -> Table {
        let mut table = Table::new(&cells.iter().map(|(key, _)| key.to_string()).collect());
        table.push_named(workload, "", cells.iter().map(|(key, n)| (*key, Cell::Unsigned(*n))));
        table
    }

    #[test]
    fn an_earlier_read_with_other_columns_is_merged_by_key() {
        let live = table(7, &[("anon", 1), ("file", 2), ("shmem", 3)]);
        let ended = table(4, &[("file", 20), ("kernel", 40), ("shmem", 30)]).last_rows_of(&[4]);
        let merged = live.merged_with(&[&ended]);
        assert_eq!(merged.workloads(), [4, 7]);
        assert_eq!([merged.marks(0).stale, merged.marks(1).stale], [true, false]);
        assert_eq!(merged.cells[..3], [Cell::Absent, Cell::Unsigned(20), Cell::Unsigned(30)]);
        assert_eq!(merged.cells[3..], live.cells);
    }
}
