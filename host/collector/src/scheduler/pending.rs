//! A bounded queue of the ended workloads that wait for a plugin or a subscriber.

use std::collections::VecDeque;
use std::sync::Arc;

use gaugelet_model::snapshot::{Cell, Ended, Table, Workload, WorkloadId};
use gaugelet_sandbox::without_log_lines;

/// Beyond either bound the oldest batches are dropped. The newest batch is always kept.
const MAX_WORKLOADS: usize = 10_000;
const MAX_BYTES: usize = 64 << 20;

/// The workloads that one read found ended. Every queue shares it.
#[derive(Clone)]
pub struct Batch {
    ended: Arc<Ended>,
    bytes: usize,
}

#[derive(Default)]
pub struct Pending {
    /// Oldest first.
    batches: VecDeque<Batch>,
    workloads: usize,
    bytes: usize,
    /// How many workloads have ever been added.
    added: u64,
}

impl Pending {
    pub fn len(&self) -> usize {
        self.workloads
    }

    pub fn is_empty(&self) -> bool {
        self.workloads == 0
    }

    /// A mark of the queue's present end, for [`Pending::count_before`].
    pub fn end(&self) -> u64 {
        self.added
    }

    /// How many of the workloads were there already when the mark `end` was taken.
    pub fn count_before(&self, end: u64) -> usize {
        self.workloads.saturating_sub((self.added - end) as usize)
    }

    pub fn push(&mut self, batch: Batch) {
        self.added += batch.len() as u64;
        self.workloads += batch.len();
        self.bytes += batch.bytes;
        self.batches.push_back(batch);
    }

    /// Brings the queue within its bounds, and returns how many workloads that has cost.
    pub fn trim(&mut self) -> usize {
        // Log lines go first. They are large, and a plugin is told how many it has missed.
        for batch in &mut self.batches {
            if self.bytes <= MAX_BYTES {
                break;
            }
            if let Some(smaller) = without_log_lines(&batch.ended) {
                self.bytes -= batch.bytes;
                *batch = Batch::new(Arc::new(smaller));
                self.bytes += batch.bytes;
            }
        }
        let before = self.workloads;
        while self.batches.len() > 1 && (self.workloads > MAX_WORKLOADS || self.bytes > MAX_BYTES) {
            self.remove(self.batches[0].len());
        }
        before - self.workloads
    }

    /// The oldest `count` workloads, which stay in the queue.
    pub fn oldest(&mut self, count: usize) -> Vec<Arc<Ended>> {
        let batches = self.split_after(count);
        self.batches.range(..batches).map(|batch| batch.ended.clone()).collect()
    }

    /// The sorted ids of all but the oldest `count` workloads.
    pub fn ids_after(&self, count: usize) -> Vec<WorkloadId> {
        let all = self.batches.iter().flat_map(|batch| &batch.ended.workloads);
        let mut ids: Vec<_> = all.skip(count).map(|workload| workload.id).collect();
        ids.sort_unstable();
        ids
    }

    /// Removes the oldest `count` workloads.
    pub fn remove(&mut self, count: usize) {
        let batches = self.split_after(count);
        for batch in self.batches.drain(..batches) {
            self.workloads -= batch.len();
            self.bytes -= batch.bytes;
        }
    }

    /// Makes a batch end after the oldest `count` workloads, and returns how many batches hold them.
    fn split_after(&mut self, mut count: usize) -> usize {
        let mut index = 0;
        while count > 0 && index < self.batches.len() {
            let batch = &self.batches[index];
            if batch.len() > count {
                let (older, newer) = batch.ended.workloads.split_at(count);
                let (older, newer) = (batch.only(older), batch.only(newer));
                self.bytes = self.bytes + older.bytes + newer.bytes - batch.bytes;
                self.batches[index] = newer;
                self.batches.insert(index, older);
            }
            count -= self.batches[index].len();
            index += 1;
        }
        index
    }
}

impl Batch {
    pub fn new(ended: Arc<Ended>) -> Batch {
        let attributes = ended.workloads.iter().flat_map(|workload| &workload.attributes);
        let of_attributes: usize =
            attributes.map(|(name, value)| string_bytes(name) + string_bytes(value)).sum();
        let of_tables: usize = ended.tables.values().map(|table| table_bytes(table)).sum();
        Batch { ended, bytes: of_attributes + of_tables }
    }

    fn len(&self) -> usize {
        self.ended.workloads.len()
    }

    /// A batch of some of its workloads, which are sorted.
    fn only(&self, workloads: &[Arc<Workload>]) -> Batch {
        let is_kept = |id| workloads.binary_search_by_key(&id, |workload| workload.id).is_ok();
        let tables = self.ended.tables.iter();
        Batch::new(Arc::new(Ended {
            unix_nanos: self.ended.unix_nanos,
            workloads: workloads.to_vec(),
            tables: tables
                .map(|(name, table)| (name.clone(), Arc::new(table.rows_of(is_kept))))
                .collect(),
        }))
    }
}

fn string_bytes(text: &str) -> usize {
    size_of::<String>() + text.len()
}

fn table_bytes(table: &Table) -> usize {
    let mut bytes = size_of::<Table>() + table.keys().0.len();
    for (column, name) in table.columns().iter().enumerate() {
        bytes += string_bytes(name) + table.row_count() * size_of::<Cell>();
        for (cell, _) in table.cells_of(Some(column)) {
            if let Some(Cell::Text(text)) = cell {
                bytes += string_bytes(text);
            }
        }
    }
    bytes
}
