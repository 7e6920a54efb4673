//! One collection as one instance sees it: the live workloads, and those that ended since its last.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::bindings::gaugelet::plugin::readings::Changes;
use gaugelet_model::snapshot::{
    Ended, Filter, MACHINE, Snapshot, Table, TableName, Workload, WorkloadId,
};

pub struct View {
    snapshot: Arc<Snapshot>,
    pub live: Vec<Arc<Workload>>,
    is_filtered: bool,
    batches: Vec<Arc<Ended>>,
    /// Each with its end time.
    ended: BTreeMap<WorkloadId, (Arc<Workload>, u64)>,
    pub changes: Changes,
}

impl View {
    /// `known` is what the instance was last told. With `retell`, all of it counts as changed.
    pub fn new(
        snapshot: Arc<Snapshot>,
        batches: Vec<Arc<Ended>>,
        known: &[Arc<Workload>],
        resend_attributes: bool,
        filter: &Filter,
    ) -> View {
        let admitted = |workload: &&Arc<Workload>| filter.admits(workload);
        let live: Vec<_> = snapshot.workloads.iter().filter(admitted).cloned().collect();
        // The queue of ended workloads is bounded. What fell out of it, or out of the filter, still ends, without readings.
        let gone = known.iter().filter(|old| find(&live, old.id).is_none());
        let gone = gone.map(|workload| (workload, snapshot.unix_nanos));
        let queued = batches.iter().flat_map(|batch| {
            batch.workloads.iter().filter(admitted).map(|workload| (workload, batch.unix_nanos))
        });
        let ended: BTreeMap<_, _> = gone
            .chain(queued)
            .map(|(workload, at)| (workload.id, (workload.clone(), at)))
            .collect();

        let mut changes = Changes {
            added: Vec::new(),
            changed: Vec::new(),
            ended: ended.keys().copied().collect(),
            ended_at_unix_nanos: ended.values().map(|(_, at)| *at).collect(),
        };
        for workload in live.iter().chain(ended.values().map(|(workload, _)| workload)) {
            match find(known, workload.id) {
                None => changes.added.push(workload.id),
                Some(old) if resend_attributes || !Arc::ptr_eq(old, workload) => {
                    changes.changed.push(workload.id)
                }
                Some(_) => {}
            }
        }
        changes.added.sort_unstable();
        changes.changed.sort_unstable();
        View { snapshot, live, is_filtered: *filter != Filter::default(), batches, ended, changes }
    }

    pub fn workload(&self, id: WorkloadId) -> Option<&Workload> {
        let ended = || self.ended.get(&id).map(|(workload, _)| workload);
        find(&self.live, id).or_else(ended).map(Arc::as_ref)
    }

    /// Empty if the table was subscribed to after this collection was read.
    pub fn table(&self, name: &TableName) -> Arc<Table> {
        let live = self.snapshot.tables.get(name).cloned().unwrap_or_default();
        let last: Vec<&Table> = self
            .batches
            .iter()
            .filter_map(|batch| batch.tables.get(name))
            .map(Arc::as_ref)
            .collect();
        let all = if last.is_empty() { live } else { Arc::new(live.merged_with(&last)) };
        match self.is_filtered {
            true => Arc::new(all.rows_of(|id| id == MACHINE || self.workload(id).is_some())),
            false => all,
        }
    }
}

fn find(sorted: &[Arc<Workload>], id: WorkloadId) -> Option<&Arc<Workload>> {
    sorted.binary_search_by_key(&id, |workload| workload.id).ok().map(|index| &sorted[index])
}
