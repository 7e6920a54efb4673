//! The host's side of the `readings` interface.

mod columns;

use std::collections::BTreeSet;
use std::sync::Arc;

use gaugelet_manifest::{Grants, ManifestError, files};
use gaugelet_model::snapshot::{
    Cell, Demand, Fill, Table, TableName, TableNameError, Workload, WorkloadId, is_sensitive,
};
use gaugelet_util::text::excerpt;
use indexmap::IndexSet;
use wasmtime::Result;

use crate::bindings::gaugelet::plugin::readings::{Changes, Host, Rows, Texts};
use crate::collection::{Collection, Cursor};
use crate::config::ReadPolicy;
use crate::denials::{Denials, Denied};
use crate::failure::{Failure, FailureKind};
use crate::log_cursor::{self, LINES, LOGS};
use crate::view::View;

const MAX_TABLES: usize = 256;
const MAX_COLUMNS_PER_TABLE: usize = 128;
const MAX_ATTRIBUTE_PATTERNS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;
/// Cells are charged only once they have been read, so a plugin gets one column for this much of the
/// memory budget. At 10,000 workloads its cells then take under a third of the budget.
const BUDGET_PER_COLUMN: usize = 512 << 10;
/// A plugin may have this many columns however small the budget is.
const MIN_COLUMNS: usize = 512;

/// Why a subscription is refused. The plugin gets the text.
#[derive(Debug, thiserror::Error)]
enum SubscribeError {
    #[error("a table name or key is over {MAX_NAME_BYTES} bytes: `{0}`")]
    NameTooLong(String),
    #[error(transparent)]
    NoSuchTable(#[from] TableNameError),
    #[error(transparent)]
    NotInManifest(#[from] ManifestError),
    #[error("over the limit of {MAX_TABLES} tables of {MAX_COLUMNS_PER_TABLE} columns")]
    TooMany,
    #[error("over the {0} columns that the memory budget allows")]
    OverBudget(usize),
}

#[derive(PartialEq, Eq, Hash)]
struct Column {
    table: usize,
    key: String,
}

/// What a plugin sees during one call of `collect`.
struct Current {
    view: View,
    /// The view's version of each subscribed table.
    tables: Vec<Arc<Table>>,
}

pub struct Readings {
    policy: ReadPolicy,
    denials: Denials,
    /// The subscriptions that are granted.
    demand: Arc<Demand>,
    /// Every subscription. A plugin knows a table or column by its index here.
    tables: IndexSet<TableName>,
    columns: IndexSet<Column>,
    /// The workloads that the plugin was last told of.
    known: Vec<Arc<Workload>>,
    /// Whether the plugin may see more attributes than when it was last told any.
    resend_attributes: bool,
    /// As of the last collection.
    exported_labels: Arc<[String]>,
    /// The rows that the plugin has asked for, each as a table's index and a workload.
    requests: BTreeSet<(usize, WorkloadId)>,
    current: Option<Current>,
}

impl Readings {
    pub fn new(policy: ReadPolicy, denials: Denials) -> Readings {
        Readings {
            exported_labels: policy.shared.exported_labels(),
            policy,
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

    pub fn begin(&mut self, collection: Collection, cursor: &Cursor) {
        let exported_labels = self.policy.shared.exported_labels();
        if exported_labels != self.exported_labels {
            self.exported_labels = exported_labels;
            self.resend_attributes = true;
            self.denials.forget_labels();
        }
        let mut view = View::new(
            collection,
            cursor,
            &self.known,
            std::mem::take(&mut self.resend_attributes),
            &self.policy.config.filter,
        );
        self.known.clone_from(&view.live);
        let tables = self.tables.iter().map(|name| granted_rows(&mut view, name, &self.demand));
        let tables = tables.collect();
        self.current = Some(Current { view, tables });
    }

    /// The workloads that the plugin sees in this collection.
    pub fn workloads(&self) -> impl Iterator<Item = &Arc<Workload>> {
        self.current.iter().flat_map(|current| current.view.workloads())
    }

    pub fn take_requests(&mut self) -> Vec<(TableName, WorkloadId)> {
        std::mem::take(&mut self.requests)
            .into_iter()
            .map(|(table, workload)| (self.tables[table].clone(), workload))
            .collect()
    }

    /// The host's memory that this collection's subscribed cells take.
    pub fn cell_bytes(&self) -> usize {
        let Some(Current { tables, .. }) = &self.current else { return 0 };
        let cells = tables.iter().zip(&self.tables).map(|(table, name)| {
            let Some(keys) = self.demand.tables.get(name) else { return 0 };
            // The plugin has chosen the files, and with them the size of the text.
            let text = if let TableName::File(_) = name { table.text_bytes() } else { 0 };
            table.row_count() * keys.len() * size_of::<Cell>() + text
        });
        cells.sum()
    }

    /// Ends the collection, and moves the cursor past what the plugin has taken.
    pub fn end(&mut self, cursor: &mut Cursor, failure: Option<FailureKind>) {
        let Some(Current { view, .. }) = self.current.take() else { return };
        self.denials.log_new_labels();
        match failure {
            None => cursor.live.clone_from(&view.live),
            Some(FailureKind::Error) => cursor.live = view.live_after_error(&cursor.live),
            // The next instance starts from what was saved before this call.
            Some(_) => {}
        }
        if self.demand.tables.get(&LOGS).is_some_and(|keys| keys.contains(LINES)) {
            match failure {
                None => cursor.logs = view.logs,
                Some(_) => cursor.logs.count_failure(),
            }
        }
    }

    fn is_shown(&self, attribute: &str) -> bool {
        let grants = &self.policy.config.grants;
        let Some(key) = grants.withheld_label(&self.exported_labels, attribute) else {
            return Grants::shows(&self.demand.attributes, attribute);
        };
        // A bundled plugin's manifest names every label that it reads.
        if !self.policy.is_trusted {
            self.denials.note_label(key);
        }
        false
    }

    fn collection(&self) -> Result<&Current, Failure> {
        self.current
            .as_ref()
            .ok_or_else(|| FailureKind::Contract.because("it asked for readings outside `collect`"))
    }

    fn table(&self, id: usize) -> Result<&Table, Failure> {
        let table = self.collection()?.tables.get(id).map(Arc::as_ref);
        table.ok_or_else(|| {
            FailureKind::Contract.because(format!("it read table {id} without a subscription"))
        })
    }

    fn is_granted(&self, Column { table, key }: &Column) -> bool {
        let name = &self.tables[*table];
        self.demand.tables.get(name).is_some_and(|keys| keys.contains(key))
            && !self.policy.shared.catalogue.is_withheld(name, key)
    }

    fn read_column<T: Default>(
        &self,
        id: u32,
        convert: impl Fn(&Cell) -> Option<T>,
    ) -> Result<(Vec<T>, Vec<u8>)> {
        let unknown =
            || FailureKind::Contract.because(format!("it read column {id} without a subscription"));
        let column = self.columns.get_index(id as usize).ok_or_else(unknown)?;
        let table = self.table(column.table)?;
        // Another plugin's grant may have put the column in the table.
        let position = if self.is_granted(column) { table.column(&column.key) } else { None };
        Ok(columns::encode(table, position, convert))
    }

    /// Returns the indexes of the table and the column. One that is not granted is always absent.
    fn add_column(&mut self, table: &str, key: String) -> Result<(u32, u32), SubscribeError> {
        if table.len() > MAX_NAME_BYTES || key.len() > MAX_NAME_BYTES {
            return Err(SubscribeError::NameTooLong(excerpt(table).into_owned()));
        }
        let catalogue = &self.policy.shared.catalogue;
        let name = catalogue.parse(table)?;
        self.policy.manifest.check_table(table)?;
        let index = self.tables.get_index_of(&name).unwrap_or(self.tables.len());
        let column = Column { table: index, key };
        if !self.columns.contains(&column) {
            self.check_room_in(index)?;
        }

        let key = &column.key;
        if !catalogue.allows(&name, key, &self.policy.manifest.asks) {
            let what = format!("`{key}` of `{table}`, which its manifest does not ask for");
            self.denials.note(Denied::Secret, &what);
        } else if !catalogue.allows(&name, key, &self.policy.config.grants) {
            self.note_withheld(&name);
        } else if !self.columns.contains(&column) {
            let demand = Arc::make_mut(&mut self.demand);
            let keys = demand.tables.entry(name.clone()).or_default();
            keys.insert(key.clone());
            if name == LOGS && key == LINES {
                keys.extend(log_cursor::KEYS.map(str::to_owned));
            }
        }
        if self.tables.insert(name.clone())
            && let Some(current) = &mut self.current
        {
            current.tables.push(granted_rows(&mut current.view, &name, &self.demand));
        }
        let (column, _) = self.columns.insert_full(column);
        Ok((index as u32, column as u32))
    }

    /// The operator has been told at the start of all that the manifest names.
    fn note_withheld(&self, table: &TableName) {
        let asked = self.policy.manifest.asks.files.iter().map(String::as_str);
        if let TableName::File(file) = table
            && !files::is_covered(&file.as_grant(), asked.filter(|one| *one != files::ANY_FILE))
        {
            self.denials.note_file(file.as_grant(), &self.policy.config.grants);
        }
    }

    /// Checks that the table with this index, which may be the next, can have one more column.
    fn check_room_in(&self, table: usize) -> Result<(), SubscribeError> {
        let columns = self.columns.iter().filter(|column| column.table == table).count();
        if table == MAX_TABLES || columns == MAX_COLUMNS_PER_TABLE {
            return Err(SubscribeError::TooMany);
        }
        let max_columns = (self.policy.shared.budget.size() / BUDGET_PER_COLUMN).max(MIN_COLUMNS);
        if self.columns.len() >= max_columns {
            return Err(SubscribeError::OverBudget(max_columns));
        }
        Ok(())
    }

    /// The table of this name, if the plugin has a granted subscription to it.
    fn subscribed_table(&self, name: &str) -> Option<TableName> {
        let name = self.policy.shared.catalogue.parse(name).ok()?;
        self.demand.tables.contains_key(&name).then_some(name)
    }
}

/// Another plugin's grant may have put the table in the snapshot, and its sub-keys can be secret too.
fn granted_rows(view: &mut View, name: &TableName, granted: &Demand) -> Arc<Table> {
    if granted.tables.contains_key(name) { view.table(name) } else { Arc::default() }
}

impl Host for Readings {
    fn subscribe(&mut self, table: String, key: String) -> Result<Result<(u32, u32), String>> {
        Ok(self.add_column(&table, key).map_err(|error| error.to_string()))
    }

    fn mark_fallback(&mut self, table: String, preferred: String) -> Result<()> {
        if let Some(table @ TableName::Cgroup { .. }) = self.subscribed_table(&table)
            && let Some(preferred) = self.subscribed_table(&preferred)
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
        if is_sensitive(&pattern) && self.policy.manifest.asks.narrow(&pattern).is_empty() {
            self.denials
                .note(Denied::Secret, &format!("`{pattern}`, which its manifest does not ask for"));
        }
        for granted in self.policy.config.grants.narrow(&pattern) {
            self.resend_attributes |= Arc::make_mut(&mut self.demand).attributes.insert(granted);
        }
        Ok(())
    }

    fn request(&mut self, table: u32, mut workloads: Vec<u64>) -> Result<()> {
        let table = table as usize;
        self.table(table)?;
        let name = &self.tables[table];
        let is_on_request = self.policy.shared.catalogue.fill(name) != Fill::Always;
        if is_on_request && self.demand.tables.contains_key(name) {
            let view = &self.collection()?.view;
            workloads.retain(|id| view.workload(*id).is_some());
            self.requests.extend(workloads.into_iter().map(|id| (table, id)));
        }
        Ok(())
    }

    fn workload_changes(&mut self) -> Result<Changes> {
        Ok(self.collection()?.view.changes.clone())
    }

    fn attributes(&mut self, id: u64) -> Result<Vec<(String, String)>> {
        let unknown =
            || FailureKind::Contract.because(format!("workload {id} is not in this collection"));
        let attributes =
            self.collection()?.view.workload(id).ok_or_else(unknown)?.attributes.iter();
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
        self.read_column(column, columns::to_u64)
    }

    fn read_s64(&mut self, column: u32) -> Result<(Vec<i64>, Vec<u8>)> {
        self.read_column(column, columns::to_s64)
    }

    fn read_f64(&mut self, column: u32) -> Result<(Vec<f64>, Vec<u8>)> {
        self.read_column(column, columns::to_f64)
    }

    fn read_text(&mut self, column: u32) -> Result<(Texts, Vec<u8>)> {
        let (values, statuses) = self.read_column(column, columns::to_text)?;
        let mut texts = Texts { bytes: Vec::new(), ends: Vec::new() };
        for value in values {
            texts.bytes.extend_from_slice(value.as_bytes());
            texts.ends.push(texts.bytes.len() as u32);
        }
        Ok((texts, statuses))
    }
}
