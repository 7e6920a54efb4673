//! The host's side of the `readings` interface.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexSet;
use wasmtime::Result;

use super::bindings::gaugelet::plugin::readings::{Changes, Host, Rows, Texts};
use super::view::View;
use super::{Denials, Denied, Failure, FailureKind, Grants};
use crate::config::ReadPolicy;
use gaugelet_model::snapshot::{
    Cell, Demand, Ended, Snapshot, Table, TableName, Workload, WorkloadId, is_sensitive,
};
use gaugelet_util::text::excerpt;

const MAX_TABLES: usize = 256;
const MAX_COLUMNS_PER_TABLE: usize = 128;
const MAX_ATTRIBUTE_PATTERNS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;
/// Cells are charged only once they have been read, so a plugin gets a column for this much of the
/// budget. At 10,000 workloads its cells then take under a third of that.
const BUDGET_PER_COLUMN: usize = 512 << 10;
/// Under any budget.
const MIN_COLUMNS: usize = 512;

const ABSENT: u8 = 0;
const PRESENT: u8 = 1;
const UNLIMITED: u8 = 2;
const FAILED: u8 = 3;
const STALE: u8 = 0x10;
const SHARED: u8 = 0x20;

pub struct Readings {
    prepared: ReadPolicy,
    denials: Denials,
    demand: Arc<Demand>,
    tables: IndexSet<TableName>,
    /// Each column's table and key.
    columns: IndexSet<(usize, String)>,
    known: Vec<Arc<Workload>>,
    /// It has subscribed to more attributes since it was last told any.
    resend_attributes: bool,
    /// As of the last collection.
    exported_labels: Arc<[String]>,
    /// By table, since they were last taken.
    requests: BTreeSet<(usize, WorkloadId)>,
    /// During `collect`: the view, and its version of each of `tables`.
    current: Option<(View, Vec<Arc<Table>>)>,
}

impl Readings {
    pub fn new(prepared: ReadPolicy, denials: Denials) -> Readings {
        Readings {
            exported_labels: prepared.shared.exported_labels(),
            prepared,
            denials,
            demand: Arc::default(),
            tables: IndexSet::new(),
            columns: IndexSet::new(),
            known: Vec::new(),
            resend_attributes: false,
            requests: BTreeSet::new(),
            current: None,
        }
    }

    pub fn demand(&self) -> Arc<Demand> {
        self.demand.clone()
    }

    pub fn begin(&mut self, snapshot: Arc<Snapshot>, ended: Vec<Arc<Ended>>) {
        let exported_labels = self.prepared.shared.exported_labels();
        if exported_labels != self.exported_labels {
            self.exported_labels = exported_labels;
            self.resend_attributes = true;
            self.denials.forget_labels();
        }
        let view = View::new(
            snapshot,
            ended,
            &self.known,
            std::mem::take(&mut self.resend_attributes),
            &self.prepared.config.filter,
        );
        self.known.clone_from(&view.live);
        let tables = self.tables.iter().map(|name| view.table(name)).collect();
        self.current = Some((view, tables));
    }

    pub fn take_requests(&mut self) -> Vec<(TableName, WorkloadId)> {
        std::mem::take(&mut self.requests)
            .into_iter()
            .map(|(table, workload)| (self.tables[table].clone(), workload))
            .collect()
    }

    /// The host's memory that this collection's subscribed cells take.
    pub fn cell_bytes(&self) -> usize {
        let tables = self.current.iter().flat_map(|(_, tables)| tables).zip(&self.tables);
        tables
            .map(|(table, name)| {
                table.row_count()
                    * self.demand.tables.get(name).map_or(0, BTreeSet::len)
                    * size_of::<Cell>()
            })
            .sum()
    }

    pub fn end(&mut self) {
        self.current = None;
        self.denials.log_new_labels();
    }

    fn is_shown(&self, attribute: &str) -> bool {
        let grants = &self.prepared.config.grants;
        let Some(key) = grants.withheld_label(&self.exported_labels, attribute) else {
            return Grants::shows(&self.demand.attributes, attribute);
        };
        // A bundled plugin's manifest names every label that it reads.
        if !self.prepared.is_trusted {
            self.denials.note_label(key);
        }
        false
    }

    fn collection(&self) -> Result<&(View, Vec<Arc<Table>>), Failure> {
        self.current
            .as_ref()
            .ok_or_else(|| FailureKind::Contract.because("it asked for readings outside `collect`"))
    }

    fn table(&self, id: usize) -> Result<&Table, Failure> {
        let table = self.collection()?.1.get(id).map(Arc::as_ref);
        table.ok_or_else(|| {
            FailureKind::Contract.because(format!("it read table {id} without a subscription"))
        })
    }

    /// Converts each cell that holds something. One that `convert` cannot express has failed.
    fn column<T: Default>(
        &self,
        id: u32,
        convert: impl Fn(&Cell) -> Option<T>,
    ) -> Result<(Vec<T>, Vec<u8>)> {
        let unknown =
            || FailureKind::Contract.because(format!("it read column {id} without a subscription"));
        let (table, key) = self.columns.get_index(id as usize).ok_or_else(unknown)?;
        // Another plugin's grant may have put the column in the table.
        let is_granted =
            self.demand.tables.get(&self.tables[*table]).is_some_and(|keys| keys.contains(key));
        let table = self.table(*table)?;
        let column = table.column(key).filter(|_| is_granted);
        let cells = table.cells_of(column).map(|(cell, marks)| {
            let (value, state) = match cell {
                None | Some(Cell::Absent) => (T::default(), ABSENT),
                Some(Cell::Unlimited) => (T::default(), UNLIMITED),
                Some(cell) => {
                    convert(cell).map_or((T::default(), FAILED), |value| (value, PRESENT))
                }
            };
            (value, state | (STALE * u8::from(marks.stale)) | (SHARED * u8::from(marks.shared)))
        });
        Ok(cells.unzip())
    }

    fn add_column(&mut self, table: &str, key: String) -> Result<(u32, u32), String> {
        if table.len() > MAX_NAME_BYTES || key.len() > MAX_NAME_BYTES {
            return Err(format!(
                "a table name or key is over {MAX_NAME_BYTES} bytes: `{}`",
                excerpt(table)
            ));
        }
        let catalogue = &self.prepared.shared.catalogue;
        let name = catalogue.parse(table).map_err(|error| error.to_string())?;
        self.prepared.manifest.check_table(table)?;
        let known_table = self.tables.get_index_of(&name);
        let known_column =
            known_table.is_some_and(|table| self.columns.contains(&(table, key.clone())));
        let columns = self.columns.iter().filter(|(table, _)| Some(*table) == known_table).count();
        if (known_table.is_none() && self.tables.len() == MAX_TABLES)
            || (!known_column && columns == MAX_COLUMNS_PER_TABLE)
        {
            return Err(format!(
                "over the limit of {MAX_TABLES} tables of {MAX_COLUMNS_PER_TABLE} columns"
            ));
        }
        let max_columns = (self.prepared.shared.budget.size() / BUDGET_PER_COLUMN).max(MIN_COLUMNS);
        if !known_column && self.columns.len() >= max_columns {
            return Err(format!("over the {max_columns} columns that the memory budget allows"));
        }
        if !catalogue.allows(&name, &key, &self.prepared.manifest.asks) {
            self.denials.note(
                Denied::Secret,
                &format!("`{key}` of `{table}`, which its manifest does not ask for"),
            );
        } else if !known_column && catalogue.allows(&name, &key, &self.prepared.config.grants) {
            Arc::make_mut(&mut self.demand)
                .tables
                .entry(name.clone())
                .or_default()
                .insert(key.clone());
        }
        if let (None, Some((view, tables))) = (known_table, &mut self.current) {
            tables.push(view.table(&name));
        }
        let (table, _) = self.tables.insert_full(name);
        Ok((table as u32, self.columns.insert_full((table, key)).0 as u32))
    }
}

impl Host for Readings {
    fn subscribe(&mut self, table: String, key: String) -> Result<Result<(u32, u32), String>> {
        Ok(self.add_column(&table, key))
    }

    fn mark_fallback(&mut self, table: String, preferred: String) -> Result<()> {
        let subscribed = |name: String| {
            self.prepared
                .shared
                .catalogue
                .parse(&name)
                .ok()
                .filter(|name| self.demand.tables.contains_key(name))
        };
        if let (Some(table @ TableName::Cgroup { .. }), Some(preferred)) =
            (subscribed(table), subscribed(preferred))
        {
            Arc::make_mut(&mut self.demand).fallbacks.entry(table).or_default().insert(preferred);
        }
        Ok(())
    }

    fn subscribe_attributes(&mut self, pattern: String) -> Result<()> {
        if pattern.len() > MAX_NAME_BYTES || self.demand.attributes.len() >= MAX_ATTRIBUTE_PATTERNS
        {
            let limit =
                format!("{MAX_ATTRIBUTE_PATTERNS} attribute patterns of {MAX_NAME_BYTES} bytes");
            return Err(FailureKind::Contract.because(format!("over the limit of {limit}")).into());
        }
        if is_sensitive(&pattern) && self.prepared.manifest.asks.narrow(&pattern).is_empty() {
            self.denials
                .note(Denied::Secret, &format!("`{pattern}`, which its manifest does not ask for"));
        }
        for granted in self.prepared.config.grants.narrow(&pattern) {
            self.resend_attributes |= Arc::make_mut(&mut self.demand).attributes.insert(granted);
        }
        Ok(())
    }

    fn request(&mut self, table: u32, mut workloads: Vec<u64>) -> Result<()> {
        let table = table as usize;
        self.table(table)?;
        let name = &self.tables[table];
        let is_on_request = self.prepared.shared.catalogue.is_on_request(name);
        if is_on_request && self.demand.tables.contains_key(name) {
            let (view, _) = self.collection()?;
            workloads.retain(|id| view.workload(*id).is_some());
            self.requests.extend(workloads.into_iter().map(|id| (table, id)));
        }
        Ok(())
    }

    fn workload_changes(&mut self) -> Result<Changes> {
        Ok(self.collection()?.0.changes.clone())
    }

    fn attributes(&mut self, id: u64) -> Result<Vec<(String, String)>> {
        let unknown =
            || FailureKind::Contract.because(format!("workload {id} is not in this collection"));
        let attributes = self.collection()?.0.workload(id).ok_or_else(unknown)?.attributes.iter();
        Ok(attributes.filter(|(name, _)| self.is_shown(name)).cloned().collect())
    }

    fn read_rows(&mut self, table: u32) -> Result<Rows> {
        let table = self.table(table as usize)?;
        let (keys, ends) = table.keys();
        Ok(Rows {
            read_at_nanos: table.read_at_nanos,
            workloads: table.workloads().to_vec(),
            keys: Texts { bytes: keys.into(), ends: ends.to_vec() },
        })
    }

    fn read_u64(&mut self, column: u32) -> Result<(Vec<u64>, Vec<u8>)> {
        self.column(column, |cell| match *cell {
            Cell::Unsigned(value) => Some(value),
            _ => None,
        })
    }

    fn read_s64(&mut self, column: u32) -> Result<(Vec<i64>, Vec<u8>)> {
        self.column(column, |cell| match *cell {
            Cell::Unsigned(value) => value.try_into().ok(),
            Cell::Signed(value) => Some(value),
            _ => None,
        })
    }

    fn read_f64(&mut self, column: u32) -> Result<(Vec<f64>, Vec<u8>)> {
        self.column(column, |cell| match *cell {
            Cell::Unsigned(value) => Some(value as f64),
            Cell::Signed(value) => Some(value as f64),
            Cell::Float(value) => Some(value),
            _ => None,
        })
    }

    fn read_text(&mut self, column: u32) -> Result<(Texts, Vec<u8>)> {
        let (values, statuses) = self.column(column, |cell| match cell {
            Cell::Unsigned(value) => Some(value.to_string()),
            Cell::Signed(value) => Some(value.to_string()),
            Cell::Float(value) => Some(value.to_string()),
            Cell::Text(text) => Some(text.to_string()),
            _ => None,
        })?;
        let mut texts = Texts { bytes: Vec::new(), ends: Vec::new() };
        for value in values {
            texts.bytes.extend_from_slice(value.as_bytes());
            texts.ends.push(texts.bytes.len() as u32);
        }
        Ok((texts, statuses))
    }
}
