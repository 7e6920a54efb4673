//! A recording is gzipped lines of JSON: a header, a frame for each collection, and an end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use gaugelet_model::snapshot::{MACHINE, Marks, Table, Workload, WorkloadId};
use serde::{Deserialize, Serialize};

use super::cell::RecordedCell;

pub const NAME: &str = "gaugelet-recording";
/// Version 2 added `endings`, `stale` and `final`. All are optional, so one reader serves both.
pub const VERSION: u64 = 2;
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
pub struct RecordedFrame {
    pub unix_nanos: u64,
    pub monotonic_nanos: u64,
    /// The attributes of the workloads that are new or changed.
    pub workloads: BTreeMap<WorkloadId, Vec<(String, String)>>,
    /// The workloads of the previous frame that this one lacks.
    pub ended: Vec<WorkloadId>,
    /// When each table that has rows was read, on the monotonic clock.
    pub read_at_nanos: BTreeMap<String, u64>,
    pub tables: BTreeMap<String, Rows>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endings: Vec<RecordedEnding>,
}

/// Workloads that were found gone at one time, and OOM events, with their last rows.
#[derive(Deserialize, Serialize)]
pub struct RecordedEnding {
    pub unix_nanos: u64,
    pub workloads: BTreeMap<WorkloadId, Vec<(String, String)>>,
    pub tables: BTreeMap<String, Rows>,
}

/// Each row is a workload, a sub-key, whether it is shared, and the cells.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct Rows {
    columns: Vec<String>,
    rows: Vec<(WorkloadId, String, bool, Box<[RecordedCell]>)>,
    /// The positions of the rows that have this mark, in rising order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    stale: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "final")]
    is_final: Vec<usize>,
}

impl Rows {
    /// The rows of the machine and of the sorted `workloads`. A reader refuses any other.
    pub fn of(table: &Table, workloads: &[Arc<Workload>]) -> Rows {
        let is_known = |id| id == MACHINE || workloads.binary_search_by_key(&id, |w| w.id).is_ok();
        let table = table.rows_of(is_known);
        let marked = |has_mark: fn(Marks) -> bool| {
            (0..table.row_count()).filter(|row| has_mark(table.marks(*row))).collect()
        };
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
        Rows {
            columns: table.columns().to_vec(),
            rows: rows.collect(),
            stale: marked(|marks| marks.stale),
            is_final: marked(|marks| marks.is_final),
        }
    }

    pub fn emptied(&self) -> Rows {
        Rows { columns: self.columns.clone(), ..Rows::default() }
    }

    /// Checks everything that plugins rely on, since the file may come from anyone.
    pub fn into_table(self) -> Result<Table> {
        ensure!(self.columns.len() <= MAX_COLUMNS, "it has over {MAX_COLUMNS} columns");
        ensure!(self.columns.is_sorted_by(|one, next| one < next), "its columns are out of order");
        ensure!(self.rows.is_sorted_by_key(|row| row.0), "its rows are out of order");
        ensure!(self.stale.is_sorted() && self.is_final.is_sorted(), "its marks are out of order");
        let mut table = Table::new(&BTreeSet::from_iter(self.columns));
        for (row, (workload, key, shared, values)) in self.rows.into_iter().enumerate() {
            ensure!(values.len() == table.columns().len(), "a row has the wrong number of cells");
            let stale = self.stale.binary_search(&row).is_ok();
            let is_final = self.is_final.binary_search(&row).is_ok();
            let cells = table.push_row(workload, &key, Marks { stale, shared, is_final });
            for (cell, value) in cells.iter_mut().zip(values) {
                *cell = value.0;
            }
        }
        Ok(table)
    }
}
