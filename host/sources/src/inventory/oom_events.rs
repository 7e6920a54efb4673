//! Turning OOM kills into events for plugins. Each event is a workload that ends as it appears.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{HierarchyName, Workload, WorkloadId};
use gaugelet_util::heap::MAX_CAPACITY_FACTOR;

use super::layouts::Kind;
use super::state::Inventory;
use super::tracked::Tracked;
use crate::ooms::{OomLedger, OomListener, ReportedBy, v1_kills};
use crate::runtimes::Runtimes;

/// How long an ended workload's attributes are kept. A runtime reports a kill a moment after the cgroup has gone.
const ENDED_RETENTION: Duration = Duration::from_secs(30);

pub struct OomEvents {
    ledger: OomLedger,
    listener: OomListener,
    /// By [`ledger_key`].
    recently_ended: HashMap<String, EndedWorkload>,
}

struct EndedWorkload {
    workload: Arc<Workload>,
    at: Instant,
}

impl OomEvents {
    pub fn new(health: Health) -> OomEvents {
        let ledger = OomLedger::default();
        let listener = OomListener::new(ledger.clone(), health);
        OomEvents { ledger, listener, recently_ended: HashMap::new() }
    }

    /// Returns the new events. `last_known_id` is the highest id before this update, or 0 in the first.
    pub fn update(
        &mut self,
        inventory: &mut Inventory,
        gone: &[Tracked],
        last_known_id: WorkloadId,
        runtimes: &Runtimes,
    ) -> Vec<Arc<Workload>> {
        for kill in runtimes.take_oom_kills() {
            self.ledger.add(&kill.container_id, ReportedBy::Runtime, kill.count, kill.attributes());
        }
        if last_known_id == 0 {
            self.take_v1_baseline(inventory);
        }
        self.remove_watches(inventory, gone);
        self.add_watches(inventory, last_known_id);
        self.take_events(inventory, gone)
    }

    /// On v1 only the runtime reports kills, and not those from before Gaugelet began.
    fn take_v1_baseline(&self, inventory: &Inventory) {
        let Some((memory, _)) = inventory.hierarchy(&HierarchyName::V1("memory".to_owned())) else {
            return;
        };
        for tracked in inventory.workloads.iter().filter(|tracked| tracked.container().is_some()) {
            if let Some(directory) = tracked.own_directory(memory) {
                self.ledger.set_baseline(ledger_key(tracked), v1_kills(directory));
            }
        }
    }

    /// Removes the watches of the workloads that have gone, or whose key has changed.
    fn remove_watches(&self, inventory: &mut Inventory, gone: &[Tracked]) {
        for watch in gone.iter().filter_map(|tracked| tracked.oom_watch.id) {
            self.listener.remove(watch);
        }
        for tracked in inventory.workloads.iter_mut().chain(&mut inventory.hidden) {
            if !tracked.oom_watch.is_current
                && let Some(watch) = tracked.oom_watch.id.take()
            {
                self.listener.remove(watch);
            }
        }
    }

    fn add_watches(&mut self, inventory: &mut Inventory, last_known_id: WorkloadId) {
        let Some((v2, _)) = inventory.hierarchy(&HierarchyName::V2) else { return };
        for tracked in inventory.workloads.iter_mut().filter(|one| !one.oom_watch.is_current) {
            tracked.oom_watch.is_current = true;
            if matches!(tracked.kind(), Kind::Container | Kind::Job | Kind::Unit)
                && let Some(directory) = tracked.own_directory(v2)
            {
                let is_new = last_known_id != 0 && tracked.id() > last_known_id;
                tracked.oom_watch.id = self.listener.add(ledger_key(tracked), directory, is_new);
            }
        }
    }

    fn take_events(&mut self, inventory: &mut Inventory, gone: &[Tracked]) -> Vec<Arc<Workload>> {
        for tracked in gone.iter().filter(|tracked| tracked.kind() != Kind::Cgroup) {
            let ended = EndedWorkload { workload: tracked.workload().clone(), at: Instant::now() };
            self.recently_ended.insert(ledger_key(tracked).to_owned(), ended);
        }
        let new_kills = self.ledger.take_events(|key| {
            let mut live = inventory.workloads.iter().chain(&inventory.hidden);
            match live.find(|tracked| ledger_key(tracked) == key) {
                Some(tracked) => Some(tracked.workload().clone()),
                None => Some(self.recently_ended.get(key)?.workload.clone()),
            }
        });
        self.recently_ended.retain(|_, ended| ended.at.elapsed() < ENDED_RETENTION);
        self.recently_ended.shrink_to(MAX_CAPACITY_FACTOR * self.recently_ended.len());
        let mut events = Vec::new();
        for attributes in new_kills {
            let event = Workload { id: inventory.next_id(), attributes };
            if inventory.selection.filter.admits(&event) {
                events.push(Arc::new(event));
            }
        }
        events
    }
}

/// What a workload's kills are counted under. Unlike its id, this outlasts a restart.
fn ledger_key(tracked: &Tracked) -> &str {
    tracked.container_id().unwrap_or(tracked.path())
}
