//! Keeping the last rows of a workload whose cgroup has gone before the workload ends. It may go
//! between discovery and the read, one hierarchy at a time, or while its ending is held.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::snapshot::{Table, TableName, Tables, WorkloadId};

use crate::inventory::{Inventory, Tracked};

/// A workload that outlives one of its directories by this long has only left that hierarchy.
const MAX_REMOVAL_TIME: Duration = Duration::from_secs(5);

/// The workloads that are vanishing, and since when.
#[derive(Default)]
pub struct Vanishing(BTreeMap<WorkloadId, Instant>);

impl Vanishing {
    /// Compares the cgroup tables that were `read` with those of the read `before`.
    pub fn update(&mut self, before: &Tables, read: &Tables, inventory: &Inventory) {
        for (name, table) in read {
            let TableName::Cgroup { hierarchy, .. } = name else { continue };
            let Some(before) =
                before.get(name).filter(|before| before.workloads() != table.workloads())
            else {
                continue;
            };
            let Some((index, _)) = inventory.hierarchy(hierarchy) else { continue };
            let without_rows =
                before.workloads().iter().filter(|id| table.range_of(**id).is_empty());
            for tracked in without_rows.filter_map(|id| inventory.workload(*id)) {
                if tracked.read_from(index).is_none_or(|from| !from.directory.exists()) {
                    self.0.entry(tracked.id()).or_insert_with(Instant::now);
                }
            }
        }
        let held = inventory.workloads().iter().filter(|tracked| tracked.is_gone());
        self.0.extend(held.map(Tracked::id).map(|id| (id, Instant::now())));
        self.0.retain(|id, since| {
            since.elapsed() < MAX_REMOVAL_TIME && inventory.workload(*id).is_some()
        });
    }

    /// Those of the tables `read` that have lost a vanishing workload's rows, with these rows put back and marked stale.
    pub fn with_last_rows(&self, before: &Tables, read: &Tables) -> Tables {
        let mend = |(name, table): (&TableName, &Arc<Table>)| {
            let before = before.get(name)?;
            let is_lost = |id: &WorkloadId| {
                table.range_of(*id).is_empty() && !before.range_of(*id).is_empty()
            };
            let lost: Vec<_> = self.0.keys().copied().filter(is_lost).collect();
            (!lost.is_empty()).then(|| {
                (name.clone(), Arc::new(table.merged_with(&[&before.last_rows_of(&lost)])))
            })
        };
        if self.0.is_empty() { Tables::new() } else { read.iter().filter_map(mend).collect() }
    }
}
