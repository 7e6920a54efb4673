//! The batches in a queue, in order, and which of them the queue file has.

use std::collections::BTreeMap;
use std::time::Instant;

use super::batch::{Amount, Batch};

/// What a batch takes beside its body, in memory or in the file. It bounds a queue of short lines.
const BATCH_OVERHEAD: usize = 160;
/// The most that one transaction stores, so that a nearly full disk is not filled by the attempt.
const MAX_STORED_AT_ONCE: usize = 1 << 20;

/// A batch's place in its backlog. Restored batches have negative ones.
pub type Position = i64;
/// A batch's id in the queue file.
pub type RowId = i64;

#[derive(Default)]
pub struct Backlog {
    entries: BTreeMap<Position, Entry>,
    next_position: Position,
    /// Batches are stored in order, so all from here on are only in memory.
    first_unstored: Position,
    /// The rows whose batches have left the backlog.
    obsolete_rows: Vec<RowId>,
    total: Amount,
    stored: Amount,
}

struct Entry {
    batch: Batch,
    added_at: Instant,
    row: Option<RowId>,
    is_being_sent: bool,
}

/// The next step in bringing the queue file up to date.
#[derive(Default)]
pub struct Changes {
    pub obsolete_rows: Vec<RowId>,
    pub unstored: Vec<(Position, Batch)>,
}

impl Backlog {
    pub fn total(&self) -> Amount {
        self.total
    }

    pub fn stored(&self) -> Amount {
        self.stored
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether the file has every batch, and no other.
    pub fn is_stored(&self) -> bool {
        self.obsolete_rows.is_empty() && self.unstored_since().is_none()
    }

    /// When the oldest batch that is only in memory was added.
    pub fn unstored_since(&self) -> Option<Instant> {
        self.entries.range(self.first_unstored..).next().map(|(_, entry)| entry.added_at)
    }

    /// The size that the queue's bound applies to, once `batch` has been added.
    pub fn size_with(&self, batch: &Batch) -> usize {
        self.total.bytes + batch.body.len() + (self.entries.len() + 1) * BATCH_OVERHEAD
    }

    pub fn push(&mut self, batch: Batch) {
        self.insert(self.next_position, batch, None);
        self.next_position += 1;
    }

    /// Puts an earlier process's batches before all others. This happens once, before any is stored.
    pub fn restore(&mut self, rows: BTreeMap<RowId, Batch>) {
        for (position, (row, batch)) in (-(rows.len() as Position)..).zip(rows) {
            self.stored.add(&batch);
            self.insert(position, batch, Some(row));
        }
    }

    fn insert(&mut self, position: Position, batch: Batch, row: Option<RowId>) {
        self.total.add(&batch);
        let entry = Entry { batch, added_at: Instant::now(), row, is_being_sent: false };
        self.entries.insert(position, entry);
    }

    /// The batches that are not being sent, oldest first.
    pub fn waiting(&self) -> impl Iterator<Item = Position> + Clone {
        self.entries.iter().filter(|(_, entry)| !entry.is_being_sent).map(|(position, _)| *position)
    }

    pub fn take(&mut self, position: Position) -> Option<Batch> {
        let entry = self.entries.get_mut(&position)?;
        entry.is_being_sent = true;
        Some(entry.batch.clone())
    }

    pub fn put_back(&mut self, position: Position) {
        self.entries.entry(position).and_modify(|entry| entry.is_being_sent = false);
    }

    /// Returns how many items the batch held.
    pub fn remove(&mut self, position: Position) -> u64 {
        let Some(Entry { batch, row, .. }) = self.entries.remove(&position) else { return 0 };
        self.total.subtract(&batch);
        if let Some(row) = row {
            self.stored.subtract(&batch);
            self.obsolete_rows.push(row);
        }
        batch.items
    }

    /// Without `stores_more`, the changes only delete.
    pub fn changes(&self, stores_more: bool) -> Changes {
        let mut changes =
            Changes { obsolete_rows: self.obsolete_rows.clone(), ..Changes::default() };
        let mut bytes = 0;
        for (position, Entry { batch, .. }) in self.entries.range(self.first_unstored..) {
            if !stores_more || bytes >= MAX_STORED_AT_ONCE {
                break;
            }
            bytes += batch.body.len() + BATCH_OVERHEAD;
            changes.unstored.push((*position, batch.clone()));
        }
        changes
    }

    /// Notes that `changes` were committed, and that the unstored batches became `rows`.
    pub fn commit(&mut self, changes: &Changes, rows: &[RowId]) {
        self.obsolete_rows.drain(..changes.obsolete_rows.len());
        for ((position, batch), row) in changes.unstored.iter().zip(rows) {
            self.first_unstored = position + 1;
            match self.entries.get_mut(position) {
                Some(entry) => {
                    entry.row = Some(*row);
                    self.stored.add(batch);
                }
                // It was delivered while it was being stored.
                None => self.obsolete_rows.push(*row),
            }
        }
    }

    /// Notes that the file has none of the batches, since it is a new one.
    pub fn forget_rows(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.row = None);
        self.first_unstored = Position::MIN;
        self.obsolete_rows.clear();
        self.stored = Amount::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The file is a map here, which reuses the highest id as SQLite does.
    fn apply(file: &mut BTreeMap<RowId, Batch>, changes: &Changes) -> Vec<RowId> {
        for row in &changes.obsolete_rows {
            assert!(file.remove(row).is_some());
        }
        let insert = |(_, batch): &(Position, Batch)| {
            let row = file.last_key_value().map_or(1, |(last, _)| last + 1);
            file.insert(row, batch.clone());
            row
        };
        changes.unstored.iter().map(insert).collect()
    }

    #[test]
    fn the_file_ends_up_with_the_undelivered_batches_in_order_whatever_happens_between() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut backlog, mut file) = (Backlog::default(), BTreeMap::new());
            let mut expected = Vec::new();
            let mut under_way: Option<Changes> = None;
            for number in 1..100 {
                match (random.u8(..10), under_way.take()) {
                    (0..4, changes) => {
                        backlog.push(Batch::new(vec![0; 10], number));
                        expected.push(number as u64);
                        under_way = changes;
                    }
                    (4..6, changes) => {
                        let delivered = backlog.waiting().nth(random.usize(..3));
                        let items = delivered.map(|position| backlog.remove(position));
                        expected.retain(|other| Some(*other) != items);
                        under_way = changes;
                    }
                    (_, Some(changes)) => backlog.commit(&changes, &apply(&mut file, &changes)),
                    (6, None) if backlog.is_stored() => {
                        backlog = Backlog::default();
                        backlog.restore(file.clone());
                    }
                    (7, None) => {
                        file.clear();
                        backlog.forget_rows();
                    }
                    (_, None) => under_way = Some(backlog.changes(random.bool())),
                }
            }
            let changes = backlog.changes(true);
            backlog.commit(&changes, &apply(&mut file, &changes));
            assert_eq!(file.values().map(|batch| batch.items).collect::<Vec<_>>(), expected);
            assert!(backlog.is_stored(), "seed {seed}");
            assert_eq!(backlog.stored(), backlog.total(), "seed {seed}");
        }
    }
}
