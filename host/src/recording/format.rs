//! A recording is gzipped lines of JSON: a header, a frame for each collection, and an end.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::snapshot::{Cell, Marks, Table, WorkloadId};

pub const NAME: &str = "gaugelet-recording";
pub const VERSION: u64 = 1;
pub const END: &str = r#"{"end":true}"#;

#[derive(Deserialize, Serialize)]
pub struct Header {
    pub format: String,
    pub version: u64,
    /// What it is of, in the words of whoever made it.
    #[serde(default)]
    pub label: String,
    /// The grants that it was made with, as config lines.
    #[serde(default)]
    pub secrets: Vec<String>,
}

/// What differs from the frame before.
#[derive(Deserialize, Serialize)]
pub struct Frame {
    pub unix_nanos: u64,
    pub monotonic_nanos: u64,
    /// The attributes of those that are new or changed.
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
    rows: Vec<(WorkloadId, String, bool, Vec<Value>)>,
}

impl Rows {
    pub fn of(table: &Table) -> Rows {
        let encode = |cell: &Cell| match cell {
            Cell::Absent => Value::Null,
            Cell::Unlimited => json!({"is": "unlimited"}),
            Cell::Failed => json!({"is": "failed"}),
            Cell::Unsigned(number) => json!(number),
            Cell::Signed(number) => json!(number),
            Cell::Float(number) => json!(number),
            Cell::Text(text) => json!(**text),
        };
        let rows = (0..table.row_count()).map(|row| {
            let cells = (0..table.columns().len()).map(|column| encode(table.cell(row, column)));
            (
                table.workloads()[row],
                table.key(row).to_owned(),
                table.marks(row).shared,
                cells.collect(),
            )
        });
        Rows { columns: table.columns().to_vec(), rows: rows.collect() }
    }

    /// The file may be anyone's, so what plugins rely on is checked.
    pub fn into_table(self) -> Result<Table> {
        ensure!(self.columns.is_sorted_by(|one, next| one < next), "its columns are out of order");
        ensure!(self.rows.is_sorted_by_key(|row| row.0), "its rows are out of order");
        let mut table = Table::new(&BTreeSet::from_iter(self.columns));
        for (workload, key, shared, values) in self.rows {
            ensure!(values.len() == table.columns().len(), "a row has the wrong number of cells");
            for (cell, value) in table
                .push_row(workload, &key, Marks { shared, stale: false })
                .iter_mut()
                .zip(values)
            {
                *cell = match value {
                    Value::Null => Cell::Absent,
                    Value::String(text) => Cell::text(text),
                    Value::Number(number) => Cell::number(&number.to_string()),
                    state if state["is"] == "unlimited" => Cell::Unlimited,
                    state if state["is"] == "failed" => Cell::Failed,
                    _ => bail!("a cell is of no known kind"),
                };
            }
        }
        Ok(table)
    }
}
