//! Turning OOM kills into events for plugins. Each event is a workload that ends as it appears.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::snapshot::{HierarchyName, Workload};
use gaugelet_util::heap::MAX_CAPACITY_FACTOR;

use super::layouts::Kind;
use super::state::Inventory;
use super::tracked::Tracked;
use crate::ooms::{OomLedger, ReportedBy, v1_kills};
use crate::runtimes::Runtimes;

/// How long an ended workload's attributes are kept. A runtime reports a kill a moment after the cgroup has gone.
const ENDED_RETENTION: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct OomEvents {
    ledger: OomLedger,
    /// By [`ledger_key`], oldest first.
    recently_ended: HashMap<String, Vec<Run>>,
}

/// One of the workloads that a key has stood for.
#[derive(Clone)]
struct Run {
    workload: Arc<Workload>,
    first_seen: u64,
    noted_at: Instant,
}

impl OomEvents {
    /// Returns the new events.
    pub fn update(
        &mut self,
        inventory: &mut Inventory,
        gone: &[Tracked],
        is_first: bool,
        runtimes: &Runtimes,
    ) -> Vec<Arc<Workload>> {
        for kill in runtimes.take_oom_kills() {
            self.ledger.add(
                &kill.container_id,
                ReportedBy::Runtime,
                kill.count,
                kill.unix_nanos,
                kill.attributes(),
            );
        }
        if is_first {
            self.take_v1_baseline(inventory);
        }
        for tracked in gone.iter().chain(&inventory.workloads) {
            self.take_kernels_kills(tracked);
        }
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

    fn take_kernels_kills(&self, tracked: &Tracked) {
        for kills in tracked.lives.iter().map(|life| life.take_kills()) {
            self.ledger.set_baseline(ledger_key(tracked), kills.earlier);
            if kills.new > 0 && tracked.kind() != Kind::Cgroup {
                self.ledger.add(ledger_key(tracked), ReportedBy::Kernel, kills.new, kills.at, &[]);
            }
        }
    }

    fn take_events(&mut self, inventory: &mut Inventory, gone: &[Tracked]) -> Vec<Arc<Workload>> {
        for tracked in gone.iter().filter(|tracked| tracked.kind() != Kind::Cgroup) {
            let runs = self.recently_ended.entry(ledger_key(tracked).to_owned()).or_default();
            runs.push(Run::of(tracked));
        }
        let new_kills = self.ledger.take_events(|key, killed_at| {
            let mut runs = self.recently_ended.get(key).cloned().unwrap_or_default();
            let live = inventory.workloads.iter().chain(&inventory.hidden);
            runs.extend(live.filter(|tracked| ledger_key(tracked) == key).map(Run::of));
            // A container that has restarted since the kill is not its victim.
            let victim = runs.iter().rfind(|run| run.first_seen <= killed_at).or(runs.first())?;
            Some(victim.workload.clone())
        });
        self.recently_ended.retain(|_, runs| {
            runs.retain(|run| run.noted_at.elapsed() < ENDED_RETENTION);
            !runs.is_empty()
        });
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

impl Run {
    fn of(tracked: &Tracked) -> Run {
        Run {
            workload: tracked.workload().clone(),
            first_seen: tracked.first_seen,
            noted_at: Instant::now(),
        }
    }
}

/// What a workload's kills are counted under. Unlike its id, this outlasts a restart.
fn ledger_key(tracked: &Tracked) -> &str {
    tracked.container_id().unwrap_or(tracked.path())
}
