//! A recording as the plugins see it: one frame at a time, until it is moved on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use gaugelet_cgroupfs::parse::Parser;
use gaugelet_model::snapshot::{
    Cell, Demand, Ended, Feed, Snapshot, Table, TableName, Tables, Workload, WorkloadId,
};
use parking_lot::Mutex;

use super::{Reader, WHOLE_TEXT, allowance};

/// Clones share one position, so a command can move on the player that the collector reads.
#[derive(Clone)]
pub struct Player {
    /// The recording's label, or else its file's name.
    pub label: String,
    position: Arc<Mutex<Position>>,
}

struct Position {
    reader: Reader,
    current: Snapshot,
    /// Read ahead, to know the time until it.
    next: Option<Snapshot>,
    /// The workloads of the last read, to find those that have ended since.
    shown_workloads: Vec<Arc<Workload>>,
    /// The last read of each table, which has an ended workload's last readings.
    shown_tables: Tables,
}

impl Player {
    /// Starts at the first frame.
    pub fn new(mut reader: Reader) -> Result<Player> {
        let label = if reader.label.is_empty() { &reader.name } else { &reader.label }.clone();
        let position = Position {
            current: reader.next_snapshot()?.context("the recording is empty")?,
            next: reader.next_snapshot()?,
            reader,
            shown_workloads: Vec::new(),
            shown_tables: Tables::new(),
        };
        Ok(Player { label, position: Arc::new(Mutex::new(position)) })
    }

    /// How long after this frame the next was recorded. `None` at the last.
    pub fn time_to_next_frame(&self) -> Option<Duration> {
        let Position { current, next, .. } = &*self.position.lock();
        let nanos = next.as_ref()?.monotonic_nanos.saturating_sub(current.monotonic_nanos);
        Some(Duration::from_nanos(nanos))
    }

    /// Moves to the next frame. Returns false at the last.
    pub fn advance(&self) -> Result<bool> {
        let position = &mut *self.position.lock();
        let Some(next) = position.next.take() else { return Ok(false) };
        position.next = position.reader.next_snapshot()?;
        position.current = next;
        Ok(true)
    }

    /// Names the wanted tables that were not recorded, which would look like a machine that lacks them.
    pub fn warn_of_missing_tables(&self, demand: &Demand) {
        let recorded = &self.position.lock().current.tables;
        // Only cgroup files can be added. Another table is left out on purpose, or is newer than the recording.
        let missing: Vec<_> = demand
            .tables
            .keys()
            .filter(|name| matches!(name, TableName::Cgroup { .. }) && !recorded.contains_key(name))
            .map(TableName::to_string)
            .collect();
        if !missing.is_empty() {
            let missing = missing.join(", ");
            tracing::warn!("the recording has no {missing}; `record --table` adds one");
        }
    }
}

impl Feed for Player {
    fn read(&mut self, demand: Demand) -> (Snapshot, Option<Ended>) {
        let position = &mut *self.position.lock();
        let ended = position.take_ended();
        let tables = position.tables_for(demand);
        position.shown_tables.extend(tables.clone());
        let current = &position.current;
        (Snapshot { workloads: current.workloads.clone(), tables, ..*current }, ended)
    }

    /// A recording has only the rows that were requested when it was made.
    fn request(&mut self, _: &TableName, _: WorkloadId) {}
}

impl Position {
    fn take_ended(&mut self) -> Option<Ended> {
        let live = &self.current.workloads;
        let mut gone = std::mem::replace(&mut self.shown_workloads, live.clone());
        gone.retain(|old| live.binary_search_by_key(&old.id, |workload| workload.id).is_err());
        if gone.is_empty() {
            return None;
        }
        Some(Ended::new(gone, &self.shown_tables, self.current.unix_nanos))
    }

    fn tables_for(&self, demand: Demand) -> Tables {
        // A few bytes of a cgroup file's text can become a whole row of cells, so parsing is bounded.
        let mut bytes_left = self.reader.allowance() / 2;
        let mut tables = Tables::new();
        for (name, columns) in demand.tables {
            let Some(recorded) = self.current.tables.get(&name) else { continue };
            let TableName::Cgroup { file, .. } = &name else {
                tables.insert(name, recorded.clone());
                continue;
            };
            let Some(table) = parse(file, recorded, &columns, bytes_left) else {
                let recording = &self.reader.name;
                tracing::warn!("recording {recording}: table {name} is too large, and is left out");
                continue;
            };
            bytes_left -= allowance::of_cells(&table);
            tables.insert(name, Arc::new(table));
        }
        tables
    }
}

/// Parses a cgroup file's recorded `texts`. `None` if the cells would take more than `max_bytes`.
fn parse(file: &str, texts: &Table, columns: &BTreeSet<String>, max_bytes: usize) -> Option<Table> {
    let parser = Parser::new(file, columns);
    let mut table = Table::new(columns);
    table.read_at_nanos = texts.read_at_nanos;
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
