//! One collection, fetched from the host in columns.

use std::cell::Cell;
use std::mem::discriminant;
use std::ops::Range;
use std::time::Duration;

use crate::host::{Collection, readings};
use crate::lookups::Lookups;
use crate::reading::{Cells, Strings};
use crate::workload::Entry;
use crate::{Reading, Workload, log};

/// What the host read in one collection.
pub struct Snapshot {
    collection: Collection,
    /// Sorted by id. The first stands for the machine.
    pub(crate) entries: Vec<Entry>,
    pub(crate) tables: Vec<Table>,
    pub(crate) columns: Vec<Column>,
    /// How many workloads have ended and been dropped.
    pub(crate) forgotten: u64,
    /// How many collections there have been.
    pub(crate) updates: u64,
    /// Whether parents and children must be linked anew.
    reordered: bool,
    /// The columns of each [group](crate::Setup::group) that is being set up, innermost last.
    groups: Vec<Vec<usize>>,
    /// `None` unless `gaugelet plugin check` runs the plugin.
    pub(crate) lookups: Option<Lookups>,
}

#[derive(Default)]
pub(crate) struct Table {
    name: String,
    /// The host's id for it, once it is subscribed to.
    id: Option<u32>,
    is_deferred: Cell<bool>,
    read_at_nanos: u64,
    /// Where each entry's rows begin, and where the last one's end. Empty if there are no rows.
    starts: Vec<u32>,
    pub keys: Strings,
}

pub(crate) struct Column {
    table: usize,
    key: String,
    id: Option<u32>,
    /// False if only families that are not exported need it.
    is_wanted: bool,
    pub cells: Cells,
    pub statuses: Vec<u8>,
    /// Whether any cell is not absent.
    pub has_any: bool,
    has_failed: bool,
}

impl Column {
    fn subscribe(&mut self, table: &mut Table) -> Result<(), String> {
        if self.id.is_none() && self.is_wanted && !table.is_deferred.get() {
            let ids = readings::subscribe(&table.name, &self.key)?;
            (table.id, self.id) = (Some(ids.0), Some(ids.1));
        }
        Ok(())
    }
}

impl Table {
    pub fn request(&self, workload: u64) {
        if let Some(id) = self.id {
            readings::request(id, &[workload]);
        }
    }

    /// The entry's row with this sub-key.
    #[inline]
    pub fn find(&self, entry: usize, key: &str) -> Option<usize> {
        let mut rows = self.rows_of(entry);
        if self.keys.are_all_empty() {
            return rows.next().filter(|_| key.is_empty());
        }
        rows.find(|row| self.keys.get(*row) == key)
    }

    #[inline]
    pub fn rows_of(&self, entry: usize) -> Range<usize> {
        match self.starts.get(entry..entry + 2) {
            Some(&[start, end]) => start as usize..end as usize,
            _ => 0..0,
        }
    }
}

impl Snapshot {
    /// The live workloads, oldest first.
    pub fn workloads(&self) -> impl Iterator<Item = Workload<'_>> {
        self.all().filter(|workload| workload.ended_at().is_none())
    }

    /// The live containers, oldest first.
    pub fn containers(&self) -> impl Iterator<Item = Workload<'_>> {
        self.workloads().filter(|workload| workload.container_id().is_some())
    }

    /// The workloads that have ended, with their last readings, which are usually
    /// [final](Workload::is_final). Each comes again until a collection with it has succeeded.
    pub fn ended(&self) -> impl Iterator<Item = Workload<'_>> {
        self.all()
            .filter(|workload| workload.ended_at().is_some() && workload.oom_kills().is_none())
    }

    /// The OOM kills since the last collection that succeeded, even of what no collection saw. Each has
    /// its victim's labels and [`oom_kills`](Workload::oom_kills), and no readings.
    pub fn oom_events(&self) -> impl Iterator<Item = Workload<'_>> {
        self.all()
            .filter(|workload| workload.ended_at().is_some() && workload.oom_kills().is_some())
    }

    /// A live or just ended workload, by its number.
    pub fn workload(&self, id: u64) -> Option<Workload<'_>> {
        self.index_of(id).map(|index| Workload { snapshot: self, index })
    }

    /// Where the `machine:` and `docker:` tables are read from. It has no attributes.
    pub fn machine(&self) -> Workload<'_> {
        Workload { snapshot: self, index: 0 }
    }

    /// When the reads finished, since the Unix epoch. This clock can step.
    pub fn unix_time(&self) -> Duration {
        Duration::from_nanos(self.collection.unix_nanos)
    }

    /// When the reads finished, on a clock that never steps.
    pub fn monotonic_time(&self) -> Duration {
        Duration::from_nanos(self.collection.monotonic_nanos)
    }

    /// When a reading's table was read, on the same clock. Rates are best taken over this.
    pub fn read_time<T: ?Sized>(&self, reading: &Reading<T>) -> Duration {
        Duration::from_nanos(self.tables[reading.table].read_at_nanos)
    }

    /// Starts to read a table that [`Setup::defer`](crate::Setup::defer) put off, from the next collection.
    pub fn start_reading<T: ?Sized>(&self, reading: &Reading<T>) {
        self.tables[reading.table].is_deferred.set(false);
    }

    /// Whether a request waits for this collection.
    pub fn is_for_request(&self) -> bool {
        self.collection.reasons & 1 != 0
    }

    /// Whether the timer ticked for this collection.
    pub fn is_for_timer(&self) -> bool {
        self.collection.reasons & 2 != 0
    }

    /// Whether this collection is one between the ticks of `gaugelet run`, for peaks.
    pub fn is_for_sample(&self) -> bool {
        self.collection.reasons & 4 != 0
    }

    /// Whether this collection is for workloads that have ended, in a plugin that runs on `ending`.
    /// If it is for nothing else, the live workloads may have their readings from an earlier one.
    pub fn is_for_ending(&self) -> bool {
        self.collection.reasons & 8 != 0
    }

    /// Whether the daemon is about to stop, so that this is the time to save what is saved rarely.
    /// Only a plugin that runs on the timer or on endings has such a collection, and it may have several.
    pub fn is_last(&self) -> bool {
        self.collection.reasons & 16 != 0
    }

    /// Whether any subscribed cell was unreadable or malformed.
    pub fn has_failed_readings(&self) -> bool {
        self.columns.iter().any(|column| column.has_failed)
    }

    fn all(&self) -> impl Iterator<Item = Workload<'_>> {
        (1..self.entries.len()).map(|index| Workload { snapshot: self, index })
    }

    fn index_of(&self, id: u64) -> Option<usize> {
        self.entries.binary_search_by_key(&id, |entry| entry.id).ok()
    }

    pub(crate) fn new() -> Snapshot {
        Snapshot {
            collection: Collection { reasons: 0, unix_nanos: 0, monotonic_nanos: 0 },
            entries: vec![Entry::new(0, Vec::new())],
            tables: Vec::new(),
            columns: Vec::new(),
            forgotten: 0,
            updates: 0,
            reordered: false,
            groups: Vec::new(),
            lookups: None,
        }
    }

    pub(crate) fn defer(&mut self, table: &str) {
        let table = self.table_named(table);
        self.tables[table].is_deferred.set(true);
    }

    fn table_named(&mut self, name: &str) -> usize {
        self.tables.iter().position(|table| table.name == name).unwrap_or_else(|| {
            self.tables.push(Table { name: name.to_owned(), ..Table::default() });
            self.tables.len() - 1
        })
    }

    /// The indexes of the table and the column.
    pub(crate) fn add_column(
        &mut self,
        table: &str,
        key: &str,
        cells: Cells,
    ) -> Result<(usize, usize), String> {
        let table = self.table_named(table);
        let is_same = |column: &Column| {
            column.table == table
                && column.key == key
                && discriminant(&column.cells) == discriminant(&cells)
        };
        let index = self.columns.iter().position(is_same).unwrap_or(self.columns.len());
        if index == self.columns.len() {
            self.columns.push(Column {
                table,
                key: key.to_owned(),
                id: None,
                is_wanted: false,
                cells,
                statuses: Vec::new(),
                has_any: false,
                has_failed: false,
            });
        }
        match self.groups.last_mut() {
            Some(group) => group.push(index),
            None => self.want(index)?,
        }
        Ok((table, index))
    }

    fn want(&mut self, column: usize) -> Result<(), String> {
        let column = &mut self.columns[column];
        column.is_wanted = true;
        let outcome = column.subscribe(&mut self.tables[column.table]);
        column.is_wanted = outcome.is_ok();
        outcome
    }

    pub(crate) fn begin_group(&mut self) {
        self.groups.push(Vec::new());
    }

    pub(crate) fn end_group(&mut self, is_wanted: bool) -> Result<(), String> {
        let columns = self.groups.pop().filter(|_| is_wanted).unwrap_or_default();
        columns.into_iter().try_for_each(|column| self.want(column))
    }

    /// Notes that a column was looked for in a row that its table does not have.
    #[inline]
    pub(crate) fn note_missing_row(&self, column: usize, entry: usize, row: &str) {
        if let Some(lookups) = &self.lookups {
            let Column { table, key, .. } = &self.columns[column];
            let place = if entry == 0 { "machine" } else { "workload" };
            lookups.note(&["reading", &self.tables[*table].name, key, row, place], false);
        }
    }

    /// Subscribes to the deferred tables that have been started.
    pub(crate) fn subscribe_started(&mut self) {
        for column in &mut self.columns {
            let table = &mut self.tables[column.table];
            if let Err(error) = column.subscribe(table) {
                log::error(&error);
                table.is_deferred.set(true);
            }
        }
    }

    pub(crate) fn update(&mut self, collection: Collection) {
        if collection.reasons & 32 != 0 {
            self.lookups.get_or_insert_default();
        }
        self.collection = collection;
        self.updates += 1;
        self.update_workloads();
        let ids: Vec<u64> = self.entries.iter().map(|entry| entry.id).collect();
        for table in &mut self.tables {
            let Some(rows) = table.id.map(readings::read_rows) else { continue };
            table.read_at_nanos = rows.read_at_nanos;
            table.keys = Strings::new(rows.keys);
            table.starts.clear();
            if !rows.workloads.is_empty() {
                let mut row = 0;
                table.starts.extend(ids.iter().map(|id| {
                    let start = row;
                    while rows.workloads.get(row) == Some(id) {
                        row += 1;
                    }
                    start as u32
                }));
                table.starts.push(row as u32);
            }
        }
        for column in &mut self.columns {
            let table = &self.tables[column.table];
            column.statuses = match column.id {
                Some(id) if !table.starts.is_empty() => column.cells.fetch(id),
                _ => Vec::new(),
            };
            // A bit for each state that occurs.
            let states =
                column.statuses.iter().fold(0u32, |states, status| states | 1 << (status & 0x0f));
            (column.has_any, column.has_failed) = (states > 1, states & 1 << 3 != 0);
        }
    }

    fn update_workloads(&mut self) {
        let changes = readings::workload_changes();
        self.entries
            .extend(changes.added.iter().map(|id| Entry::new(*id, readings::attributes(*id))));
        if !changes.added.is_empty() || std::mem::take(&mut self.reordered) {
            self.entries.sort_by_key(|entry| entry.id);
            self.link_parents();
        }
        for id in changes.changed {
            if let Some(index) = self.index_of(id) {
                self.entries[index].change(readings::attributes(id));
            }
        }
        for (id, nanos) in changes.ended.into_iter().zip(changes.ended_at_unix_nanos) {
            if let Some(index) = self.index_of(id) {
                self.entries[index].ended_at = Some(Duration::from_nanos(nanos));
            }
        }
    }

    fn link_parents(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.children.clear());
        for child in 0..self.entries.len() {
            if let Some(parent) = self.entries[child].parent.and_then(|id| self.index_of(id)) {
                self.entries[parent].children.push(child);
            }
        }
    }

    pub(crate) fn forget_ended(&mut self) {
        let before = self.entries.len();
        self.entries.retain(|entry| entry.ended_at.is_none());
        self.entries.iter_mut().for_each(|entry| entry.is_new = false);
        self.forgotten += (before - self.entries.len()) as u64;
        self.reordered = before != self.entries.len();
    }
}
