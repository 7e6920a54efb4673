//! State that lasts as long as its workload.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::Workload;

/// One value for each workload, dropped after the workload has ended.
pub struct PerWorkload<T> {
    /// Each with the revision of the attributes that it was made from.
    values: BTreeMap<u64, (u64, T)>,
    /// How many workloads the snapshot had forgotten when this was last pruned.
    pruned_at: u64,
}

impl<T> Default for PerWorkload<T> {
    fn default() -> Self {
        PerWorkload { values: BTreeMap::new(), pruned_at: 0 }
    }
}

impl<T> PerWorkload<T> {
    /// The workload's value, made on first use. For totals and previous samples.
    pub fn entry(&mut self, workload: Workload<'_>, make: impl FnOnce() -> T) -> &mut T {
        &mut self.slot(workload).or_insert_with(|| (workload.revision(), make())).1
    }

    /// The workload's value, made again whenever its attributes change. For labels and identities.
    pub fn derived(&mut self, workload: Workload<'_>, make: impl FnOnce() -> T) -> &mut T {
        let revision = workload.revision();
        match self.slot(workload) {
            Entry::Occupied(known) if known.get().0 == revision => &mut known.into_mut().1,
            slot => &mut slot.insert_entry((revision, make())).into_mut().1,
        }
    }

    fn slot(&mut self, workload: Workload<'_>) -> Entry<'_, u64, (u64, T)> {
        let snapshot = workload.snapshot;
        if std::mem::replace(&mut self.pruned_at, snapshot.forgotten) != snapshot.forgotten {
            self.values.retain(|id, _| snapshot.workload(*id).is_some());
        }
        self.values.entry(workload.id())
    }
}
