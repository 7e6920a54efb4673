//! A recording is gzipped lines of JSON: a header, a frame for each collection, and an end.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use gaugelet_model::snapshot::{Marks, Table, WorkloadId};
use serde::{Deserialize, Serialize};

use super::cell::RecordedCell;

pub const NAME: &str = "gaugelet-recording";
pub const VERSION: u64 = 1;
pub const END: &str = r#"{"end":true}"#;
/// The widest table of the catalogue has under a hundred.
const MAX_COLUMNS: usize = 256;

#[derive(Deserialize, Serialize)]
pub struct Header {
    pub format: String,
    pub version: u64,
    /// A description by whoever made the recording.
    #[serde(default)]
    pub label: String,
    /// The grants that the recording was made with, as config lines.
    #[serde(default)]
    pub secrets: Vec<String>,
}

/// One collection, as its differences from the previous one.
#[derive(Deserialize, Serialize)]
pub struct Frame {
    pub unix_nanos: u64,
    pub monotonic_nanos: u64,
    /// The attributes of the workloads that are new or changed.
    pub workloads: BTreeMap<WorkloadId, Vec<(String, String)>>,
    pub ended: Vec<WorkloadId>,
    /// When each table that has rows was read, on the monotonic clock.
    pub read_at_nanos: BTreeMap<String, u64>,
    pub tables: BTreeMap<String, Rows>,
}

/// Each row is a workload, a sub-key, whether it is shared, and the cells.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Rows {
    columns: Vec<String>,
    rows: Vec<(WorkloadId, String, bool, Box<[RecordedCell]>)>,
}

impl Rows {
    pub fn of(table: &Table) -> Rows {
        let rows = (0..table.row_count()).map(|row| {
            let columns = 0..table.columns().len();
            let cells = columns.map(|column| RecordedCell(table.cell(row, column).clone()));
            (
                table.workloads()[row],
                table.key(row).to_owned(),
                table.marks(row).shared,
                cells.collect(),
            )
        });
        Rows { columns: table.columns().to_vec(), rows: rows.collect() }
    }

    /// Checks everything that plugins rely on, since the file may come from anyone.
    pub fn into_table(self) -> Result<Table> {
        ensure!(self.columns.len() <= MAX_COLUMNS, "it has over {MAX_COLUMNS} columns");
        ensure!(self.columns.is_sorted_by(|one, next| one < next), "its columns are out of order");
        ensure!(self.rows.is_sorted_by_key(|row| row.0), "its rows are out of order");
        let mut table = Table::new(&BTreeSet::from_iter(self.columns));
        for (workload, key, shared, values) in self.rows {
            ensure!(values.len() == table.columns().len(), "a row has the wrong number of cells");
            let cells = table.push_row(workload, &key, Marks { shared, ..Marks::default() });
            for (cell, value) in cells.iter_mut().zip(values) {
                *cell = value.0;
            }
        }
        Ok(table)
    }
}
