//! Stored collections as the plugins see them: one frame at a time, until the player is moved on.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use gaugelet_model::snapshot::{
    Demand, Ended, Feed, Frame, Frames, Snapshot, Table, TableName, Tables, WorkloadId,
};
use parking_lot::Mutex;

use super::allowance::{self, Allowance};
use super::parsing::with_columns;
use super::reader::Reader;
use super::stored_files::stored_table;

/// Clones share one position, so a command can move on the player that the collector reads.
#[derive(Clone)]
pub struct Player {
    /// What is being replayed, in words for the user.
    pub label: String,
    position: Arc<Mutex<Position>>,
}

struct Position {
    frames: Box<dyn Frames>,
    allowance: Allowance,
    current: Arc<Snapshot>,
    /// Read ahead, to know the time until it.
    next: Option<Frame>,
    /// The endings that no read has taken, oldest first. A read may come at any frame, or twice.
    unread: VecDeque<Arc<Ended>>,
    unread_bytes: usize,
}

impl Player {
    /// Starts at the first frame. These frames are trusted to be of a sane size.
    pub fn new(label: String, frames: Box<dyn Frames>) -> Result<Player> {
        Player::start(label, frames, Allowance::for_file_of(usize::MAX))
    }

    /// The label is the recording's own, or else its file's name.
    pub fn of_recording(reader: Reader) -> Result<Player> {
        let label = if reader.label.is_empty() { &reader.name } else { &reader.label }.clone();
        let allowance = reader.allowance().clone();
        Player::start(label, Box::new(reader), allowance)
    }

    fn start(label: String, mut frames: Box<dyn Frames>, allowance: Allowance) -> Result<Player> {
        let first = frames.next_frame()?.with_context(|| format!("{label}: nothing to replay"))?;
        let mut position = Position {
            next: frames.next_frame()?,
            frames,
            allowance,
            current: first.snapshot.clone(),
            unread: VecDeque::new(),
            unread_bytes: 0,
        };
        position.move_to(first);
        Ok(Player { label, position: Arc::new(Mutex::new(position)) })
    }

    /// When this frame was collected.
    pub fn unix_nanos(&self) -> u64 {
        self.position.lock().current.unix_nanos
    }

    /// This frame as it is stored, with each cgroup file as text.
    pub fn stored(&self) -> Arc<Snapshot> {
        self.position.lock().current.clone()
    }

    /// How long after this frame the next was collected. `None` at the last.
    pub fn time_to_next_frame(&self) -> Option<Duration> {
        let Position { current, next, .. } = &*self.position.lock();
        let nanos = next.as_ref()?.snapshot.monotonic_nanos.saturating_sub(current.monotonic_nanos);
        Some(Duration::from_nanos(nanos))
    }

    /// Moves to the next frame. Returns false at the last.
    pub fn advance(&self) -> Result<bool> {
        let position = &mut *self.position.lock();
        let Some(next) = position.next.take() else { return Ok(false) };
        position.move_to(next);
        position.next = position.frames.next_frame()?;
        Ok(true)
    }
}

impl Feed for Player {
    fn read(&mut self, demand: Demand) -> (Snapshot, Option<Ended>) {
        let position = &mut *self.position.lock();
        let ended = position.take_unread();
        let current = &position.current;
        let mut bytes_left = position.allowance.bytes() / 2;
        let mut tables = Tables::new();
        let mut last_rows = Tables::new();
        for (name, columns) in &demand.tables {
            let Some(live) = stored_table(&current.tables, name) else { continue };
            let live = with_columns(name, &live, columns, &mut bytes_left);
            let last = last_rows_of(&ended, name, columns, &mut bytes_left);
            let Some((live, last)) = live.zip(last) else {
                tracing::warn!("{}: table {name} is too large, and is left out", self.label);
                continue;
            };
            tables.insert(name.clone(), Arc::new(live));
            if last.row_count() > 0 {
                last_rows.insert(name.clone(), Arc::new(last));
            }
        }
        let snapshot = Snapshot { workloads: current.workloads.clone(), tables, ..**current };
        (snapshot, merge(&ended, last_rows))
    }

    /// Only the rows that were requested at the time have been stored.
    fn request(&mut self, _: &TableName, _: WorkloadId) {}
}

impl Position {
    fn move_to(&mut self, Frame { snapshot, ended }: Frame) {
        self.current = snapshot;
        for ended in ended {
            self.unread_bytes += allowance::of_ended(&ended);
            self.unread.push_back(ended);
        }
        while self.unread_bytes > self.allowance.bytes()
            && self.unread.len() > 1
            && let Some(oldest) = self.unread.pop_front()
        {
            self.unread_bytes -= allowance::of_ended(&oldest);
        }
    }

    /// Gives each workload's last ending, unless it is live again, as one that a filter hid can be.
    fn take_unread(&mut self) -> Vec<Ended> {
        self.unread_bytes = 0;
        let mut taken: HashSet<_> = self.current.workloads.iter().map(|live| live.id).collect();
        let newest_first = self.unread.drain(..).rev().map(|ended| {
            let mut workloads = ended.workloads.clone();
            workloads.retain(|workload| taken.insert(workload.id));
            let is_kept = |id| workloads.binary_search_by_key(&id, |kept| kept.id).is_ok();
            let tables = ended.tables.iter();
            let tables = tables.map(|(name, table)| (name.clone(), table.rows_of(is_kept).into()));
            Ended { unix_nanos: ended.unix_nanos, tables: tables.collect(), workloads }
        });
        newest_first.filter(|ended| !ended.workloads.is_empty()).collect()
    }
}

/// One table of the rows of all `batches`. `None` if its cells would take more than `bytes_left`.
fn last_rows_of(
    batches: &[Ended],
    name: &TableName,
    columns: &BTreeSet<String>,
    bytes_left: &mut usize,
) -> Option<Table> {
    let stored = batches.iter().filter_map(|ended| ended.tables.get(name));
    let parts = stored.map(|stored| with_columns(name, stored, columns, bytes_left));
    let parts: Vec<Table> = parts.collect::<Option<_>>()?;
    Some(Table::new(columns).merged_with(&Vec::from_iter(&parts)))
}

/// A read gives one batch. Each workload's own time stays in its attribute `ended_at`.
fn merge(batches: &[Ended], tables: Tables) -> Option<Ended> {
    let unix_nanos = batches.iter().map(|ended| ended.unix_nanos).max()?;
    let workloads = batches.iter().flat_map(|ended| &ended.workloads);
    let by_id: BTreeMap<_, _> = workloads.map(|workload| (workload.id, workload.clone())).collect();
    Some(Ended { unix_nanos, workloads: by_id.into_values().collect(), tables })
}
