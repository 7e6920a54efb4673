//! One collection as one instance sees it: the live workloads, and those that have ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gaugelet_model::snapshot::{
    Ended, Filter, MACHINE, RESTARTING_TABLE, Snapshot, Table, TableName, Workload, WorkloadId,
    admitted_restarts, attribute,
};

use crate::bindings::gaugelet::plugin::readings::Changes;
use crate::collection::{Collection, Cursor};
use crate::log_cursor::{LOGS, LogCursor};

pub struct View {
    snapshot: Arc<Snapshot>,
    /// Sorted by id.
    pub live: Vec<Arc<Workload>>,
    /// `None` if it admits everything.
    filter: Option<Filter>,
    batches: Vec<Arc<Ended>>,
    ended: BTreeMap<WorkloadId, EndedWorkload>,
    pub changes: Changes,
    /// Where the plugin will be in the logs if this collection succeeds.
    pub logs: LogCursor,
}

struct EndedWorkload {
    workload: Arc<Workload>,
    unix_nanos: u64,
    /// False if it ends only because the plugin would otherwise never hear of it again.
    has_rows: bool,
}

impl View {
    /// `known` are the live workloads of the instance's previous collection. With `resend_attributes`, they all count as changed.
    pub fn new(
        collection: Collection,
        cursor: &Cursor,
        known: &[Arc<Workload>],
        resend_attributes: bool,
        filter: &Filter,
    ) -> View {
        let Collection { snapshot, ended: batches, held_back, .. } = collection;
        let is_admitted = |workload: &&Arc<Workload>| filter.admits(workload);
        let mut live: Vec<_> = snapshot.workloads.iter().filter(is_admitted).cloned().collect();
        // A workload whose ending is held back stays live, or the plugin would drop what it has for it.
        let waiting = held_back.iter().filter(|id| find(&snapshot.workloads, **id).is_none());
        live.extend(waiting.filter_map(|id| find(&cursor.live, *id)).filter(is_admitted).cloned());
        live.sort_by_key(|workload| workload.id);
        let mut ended = BTreeMap::new();
        let mut end = |workload: Arc<Workload>, unix_nanos, has_rows| {
            ended.insert(workload.id, EndedWorkload { workload, unix_nanos, has_rows });
        };
        // A workload that fell out of the filter, or out of the bounded queue of batches, still ends, without readings.
        for workload in known.iter().filter(|old| find(&live, old.id).is_none()) {
            let is_left_out = find(&snapshot.workloads, workload.id).is_some();
            let workload = if is_left_out { left_out(workload) } else { workload.clone() };
            end(workload, snapshot.unix_nanos, false);
        }
        for batch in &batches {
            for workload in batch.workloads.iter().filter(is_admitted) {
                end(workload.clone(), ended_at(workload).unwrap_or(batch.unix_nanos), true);
            }
        }

        let mut changes = Changes {
            added: Vec::new(),
            changed: Vec::new(),
            ended: ended.keys().copied().collect(),
            ended_at_unix_nanos: ended.values().map(|ended| ended.unix_nanos).collect(),
        };
        for workload in live.iter().chain(ended.values().map(|ended| &ended.workload)) {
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
        let filter = (*filter != Filter::default()).then(|| filter.clone());
        View { snapshot, live, filter, batches, ended, changes, logs: cursor.logs.clone() }
    }

    pub fn workload(&self, id: WorkloadId) -> Option<&Workload> {
        let ended = || self.ended.get(&id).map(|ended| &ended.workload);
        find(&self.live, id).or_else(ended).map(Arc::as_ref)
    }

    /// The live workloads, and then the ended ones.
    pub fn workloads(&self) -> impl Iterator<Item = &Arc<Workload>> {
        self.live.iter().chain(self.ended.values().map(|ended| &ended.workload))
    }

    /// What the plugin may still have something for if this call returns an error: the live
    /// workloads, and those of `before` whose endings will come again.
    pub fn live_after_error(&self, before: &[Arc<Workload>]) -> Vec<Arc<Workload>> {
        let ending = before.iter().filter(|workload| self.ended.contains_key(&workload.id));
        let mut all: Vec<_> = self.live.iter().chain(ending).cloned().collect();
        all.sort_by_key(|workload| workload.id);
        all
    }

    fn has_rows(&self, id: WorkloadId) -> bool {
        find(&self.live, id).is_some() || self.ended.get(&id).is_some_and(|ended| ended.has_rows)
    }

    /// Empty if the table was subscribed to after this collection was read. Call it once for each.
    pub fn table(&mut self, name: &TableName) -> Arc<Table> {
        let table = self.admitted_rows(name);
        if *name != LOGS {
            return table;
        }
        Arc::new(self.logs.advance(&table, Duration::from_nanos(self.snapshot.monotonic_nanos)))
    }

    fn admitted_rows(&self, name: &TableName) -> Arc<Table> {
        let last: Vec<&Table> = self
            .batches
            .iter()
            .filter_map(|batch| batch.tables.get(name))
            .map(Arc::as_ref)
            .collect();
        // A merged table has the live one's columns, and a read for endings may have none.
        let no_rows = || last.last().map(|table| Arc::new(table.rows_of(|_| false)));
        let live = self.snapshot.tables.get(name).cloned().or_else(no_rows).unwrap_or_default();
        let all = if last.is_empty() { live } else { Arc::new(live.merged_with(&last)) };
        let Some(filter) = &self.filter else { return all };
        if *name == TableName::Named(RESTARTING_TABLE) {
            return Arc::new(admitted_restarts(&all, filter, |id| self.workload(id)));
        }
        Arc::new(all.rows_of(|id| id == MACHINE || self.has_rows(id)))
    }
}

/// A workload that ends only for this plugin, because its filter no longer admits it.
fn left_out(workload: &Workload) -> Arc<Workload> {
    let mut attributes = workload.attributes.clone();
    attributes.push(("left_out".to_owned(), "true".to_owned()));
    Arc::new(Workload { id: workload.id, attributes })
}

/// The attribute `ended_at`, in nanoseconds. A float would lose the last digits.
fn ended_at(workload: &Workload) -> Option<u64> {
    let text = workload.attribute(attribute::ENDED_AT)?;
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanos: u64 = format!("{fraction:0<9.9}").parse().ok()?;
    let whole = Duration::from_secs(seconds.parse().ok()?).as_nanos();
    u64::try_from(whole).ok()?.checked_add(nanos)
}

fn find(sorted: &[Arc<Workload>], id: WorkloadId) -> Option<&Arc<Workload>> {
    sorted.binary_search_by_key(&id, |workload| workload.id).ok().map(|index| &sorted[index])
}

#[cfg(test)]
mod tests;
