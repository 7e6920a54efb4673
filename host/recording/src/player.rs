//! A recording as the plugins see it: one frame at a time, until it is moved on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::{Reader, WHOLE_TEXT, allowance};
use gaugelet_cgroupfs::parse::Parser;
use gaugelet_model::snapshot::{
    Cell, Demand, Ended, Feed, Snapshot, Table, TableName, Tables, Workload, WorkloadId,
};

#[derive(Clone)]
pub struct Player {
    /// The recording's own, or else its file.
    pub label: String,
    position: Arc<Mutex<Position>>,
}

struct Position {
    reader: Reader,
    now: Snapshot,
    /// Read ahead, to know the gap.
    next: Option<Snapshot>,
    /// What was last shown, for those that end.
    shown: (Vec<Arc<Workload>>, Tables),
}

impl Player {
    /// At the first frame.
    pub fn new(mut reader: Reader) -> Result<Player> {
        let label =
            if reader.label.is_empty() { reader.name.clone() } else { reader.label.clone() };
        let (now, next) =
            (reader.next_snapshot()?.context("the recording is empty")?, reader.next_snapshot()?);
        Ok(Player {
            label,
            position: Arc::new(Mutex::new(Position {
                reader,
                now,
                next,
                shown: Default::default(),
            })),
        })
    }

    /// How long after this frame the next was recorded. `None` at the last.
    pub fn gap(&self) -> Option<Duration> {
        let Position { now, next, .. } = &*self.position.lock();
        Some(Duration::from_nanos(
            next.as_ref()?.monotonic_nanos.saturating_sub(now.monotonic_nanos),
        ))
    }

    /// False at the last frame.
    pub fn advance(&self) -> Result<bool> {
        let position = &mut *self.position.lock();
        let Some(next) = position.next.take() else { return Ok(false) };
        (position.now, position.next) = (next, position.reader.next_snapshot()?);
        Ok(true)
    }

    /// Says which of the tables wanted were not recorded, since they would look like a machine that lacks them.
    pub fn warn_of_lacking(&self, demand: &Demand) {
        let tables = &self.position.lock().now.tables;
        // Only cgroup files can be added. Another table is left out on purpose, or is newer than the recording.
        let lacking = demand
            .tables
            .keys()
            .filter(|name| !tables.contains_key(name) && matches!(name, TableName::Cgroup { .. }));
        let lacking: Vec<_> = lacking.map(TableName::to_string).collect();
        if !lacking.is_empty() {
            tracing::warn!(
                "the recording has no {}; `record --table` adds one",
                lacking.join(", ")
            );
        }
    }
}

impl Feed for Player {
    fn read(&mut self, demand: Demand) -> (Snapshot, Option<Ended>) {
        let Position { reader, now, shown: (workloads, latest), .. } = &mut *self.position.lock();
        // A few bytes of a cgroup file's text can be a whole row of cells.
        let mut room = reader.allowance() / 2;
        let mut gone = std::mem::replace(workloads, now.workloads.clone());
        gone.retain(|old| now.workloads.binary_search_by_key(&old.id, |live| live.id).is_err());
        let ended = (!gone.is_empty()).then(|| Ended::new(gone, latest, now.unix_nanos));

        let tables = demand.tables.into_iter().filter_map(|(name, columns)| {
            let recorded = now.tables.get(&name)?;
            let table = match &name {
                TableName::Cgroup { file, .. } => {
                    let Some(table) = parse(file, recorded, &columns, room) else {
                        tracing::warn!(
                            "recording {}: table {name} is too large, and is left out",
                            reader.name
                        );
                        return None;
                    };
                    room -= allowance::of_cells(&table);
                    Arc::new(table)
                }
                _ => recorded.clone(),
            };
            Some((name, table))
        });
        let tables: Tables = tables.collect();
        latest.extend(tables.clone());
        (Snapshot { workloads: now.workloads.clone(), tables, ..*now }, ended)
    }

    fn request(&mut self, _: &TableName, _: WorkloadId) {}
}

/// `None` if its cells would take more than `room` bytes.
fn parse(file: &str, texts: &Table, columns: &BTreeSet<String>, room: usize) -> Option<Table> {
    let (parser, mut table) = (Parser::new(file, columns), Table::new(columns));
    table.read_at_nanos = texts.read_at_nanos;
    for (row, workload) in texts.workloads().iter().copied().enumerate() {
        let marks = texts.marks(row);
        match texts.column(WHOLE_TEXT).map(|column| texts.cell(row, column)) {
            // The parser holds a whole list at once.
            Some(Cell::Text(text)) if text.len() * size_of::<Cell>() > room => return None,
            Some(Cell::Text(text)) => {
                _ = parser.parse(text, |key, column, cell| {
                    if allowance::of_cells(&table) <= room {
                        table.set(workload, key, marks, column, cell);
                    }
                })
            }
            _ => table.push_row(workload, "", marks).fill(Cell::Failed),
        }
        if allowance::of_cells(&table) > room {
            return None;
        }
    }
    Some(table)
}
