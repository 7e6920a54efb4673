//! The numbers by which workloads are stored. A daemon counts its workloads from 1 at each start,
//! while a stored number names one workload in the whole file.

use std::collections::HashMap;
use std::sync::Arc;

use gaugelet_model::snapshot::attribute::UID;
use gaugelet_model::snapshot::{
    Ended, Frame, MACHINE, Snapshot, Table, Tables, Workload, WorkloadId,
};

/// The attributes whose value is a workload's number.
const REFERENCES: [&str; 2] = ["parent", "network.owner"];

pub struct Numbering {
    /// The stored number of each workload that the file had before this daemon wrote to it.
    kept: HashMap<WorkloadId, WorkloadId>,
    /// What is added to the number of any other.
    offset: WorkloadId,
    /// Each live workload of the last frame, and its copy with stored numbers.
    copies: HashMap<WorkloadId, (Arc<Workload>, Arc<Workload>)>,
}

impl Numbering {
    /// Finds the file's `stored` live workloads in the daemon's `first` frame.
    pub fn new(last_number: WorkloadId, stored: &[Arc<Workload>], first: &Frame) -> Numbering {
        let uids = stored.iter().filter_map(|one| Some((one.attribute(UID)?, one.id)));
        let mut by_uid: HashMap<_, _> = uids.collect();
        let ended = first.ended.iter().flat_map(|ended| &ended.workloads);
        let kept = ended
            .chain(&first.snapshot.workloads)
            .filter_map(|one| Some((one.id, by_uid.remove(one.attribute(UID)?)?)));
        Numbering { kept: kept.collect(), offset: last_number, copies: HashMap::new() }
    }

    /// Returns the frame with stored numbers, and with `clock_offset` added to each monotonic time.
    pub fn translate(&mut self, frame: &Frame, clock_offset: u64) -> Frame {
        let mut copies = HashMap::with_capacity(frame.snapshot.workloads.len());
        for live in &frame.snapshot.workloads {
            let known = self.copies.remove(&live.id).filter(|(old, _)| Arc::ptr_eq(old, live));
            copies.insert(live.id, known.unwrap_or_else(|| (live.clone(), self.workload(live))));
        }
        self.copies = copies;
        let snapshot = Snapshot {
            unix_nanos: frame.snapshot.unix_nanos,
            monotonic_nanos: frame.snapshot.monotonic_nanos + clock_offset,
            workloads: sorted(self.copies.values().map(|(_, copy)| copy.clone())),
            tables: self.tables(&frame.snapshot.tables, clock_offset),
        };
        let ended = frame.ended.iter().map(|ended| {
            Arc::new(Ended {
                unix_nanos: ended.unix_nanos,
                workloads: sorted(ended.workloads.iter().map(|workload| self.workload(workload))),
                tables: self.tables(&ended.tables, clock_offset),
            })
        });
        Frame { snapshot: Arc::new(snapshot), ended: ended.collect() }
    }

    fn number(&self, id: WorkloadId) -> WorkloadId {
        match self.kept.get(&id) {
            Some(kept) => *kept,
            None if id == MACHINE => MACHINE,
            None => id.saturating_add(self.offset),
        }
    }

    fn workload(&self, live: &Arc<Workload>) -> Arc<Workload> {
        if self.offset == 0 {
            return live.clone();
        }
        let mut attributes = live.attributes.clone();
        for (name, value) in &mut attributes {
            if REFERENCES.contains(&name.as_str())
                && let Ok(id) = value.parse()
            {
                *value = self.number(id).to_string();
            }
        }
        Arc::new(Workload { id: self.number(live.id), attributes })
    }

    fn tables(&self, tables: &Tables, clock_offset: u64) -> Tables {
        if self.offset == 0 && clock_offset == 0 {
            return tables.clone();
        }
        let copies = tables.iter().map(|(name, table)| {
            let mut copy = self.table(table);
            copy.read_at_nanos = table.read_at_nanos + clock_offset;
            (name.clone(), Arc::new(copy))
        });
        copies.collect()
    }

    fn table(&self, table: &Table) -> Table {
        let numbers = table.workloads().iter().map(|id| self.number(*id));
        let mut rows: Vec<_> = numbers.zip(0..).collect();
        rows.sort();
        let mut copy = Table::new(&table.columns().iter().cloned().collect());
        copy.reserve(rows.len());
        for (number, row) in rows {
            let cells = copy.push_row(number, table.key(row), table.marks(row));
            for (column, cell) in cells.iter_mut().enumerate() {
                cell.clone_from(table.cell(row, column));
            }
        }
        copy
    }
}

fn sorted(workloads: impl Iterator<Item = Arc<Workload>>) -> Vec<Arc<Workload>> {
    let mut workloads: Vec<_> = workloads.collect();
    workloads.sort_by_key(|workload| workload.id);
    workloads
}
