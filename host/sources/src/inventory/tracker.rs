//! Bringing the inventory up to date, step by step.

use std::path::Path;
use std::sync::Arc;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Demand, WorkloadId};

use super::discovery::Discovery;
use super::endings::{self, Ending, Endings};
use super::inspection::Inspector;
use super::oom_events::OomEvents;
use super::selection::Selection;
use super::state::Inventory;
use super::tracked::Tracked;
use super::watcher::WatcherSetup;
use super::{naming, network_owners, run_target, users, visibility};
use crate::run::{RunTarget, TargetHandle};
use crate::runtimes::Runtimes;

pub struct Tracker {
    /// A source that hangs keeps its reference, and the next update then works on a copy.
    inventory: Arc<Inventory>,
    /// Under `run`, the target is the only workload.
    target: Option<TargetHandle>,
    discovery: Discovery,
    inspector: Inspector,
    endings: Endings,
    ooms: OomEvents,
}

impl Tracker {
    pub fn new(
        root: &Path,
        selection: Selection,
        health: Health,
        target: Option<TargetHandle>,
    ) -> Tracker {
        Tracker {
            discovery: Discovery::new(selection.weight_budget(), health.clone()),
            inventory: Arc::new(Inventory::new(root, selection)),
            target,
            inspector: Inspector::new(health),
            endings: Endings::new(),
            ooms: OomEvents::default(),
        }
    }

    pub fn inventory(&self) -> &Arc<Inventory> {
        &self.inventory
    }

    /// Starts to watch the cgroups between updates, for the final readings of those that end.
    pub fn watch(&mut self, setup: WatcherSetup, demand: &Demand) {
        let inventory = Arc::make_mut(&mut self.inventory);
        self.endings.outcomes = setup.outcomes.clone();
        self.discovery.watch(setup);
        self.discovery.choose_hierarchies(inventory, demand);
        self.discovery.start(inventory);
    }

    pub fn stop_holding_endings(&mut self) {
        self.endings.may_hold = false;
    }

    /// Brings the workloads up to date, and returns those that ended, sorted by id.
    pub fn update(&mut self, demand: &Demand, runtimes: &Runtimes) -> Vec<Ending> {
        match &self.target {
            Some(handle) => self.update_run_target(handle.get(), demand, runtimes),
            None => self.update_machine(demand, runtimes),
        }
    }

    /// Call this before the cgroups are read, so that the inventory says which were written to.
    pub fn take_writes(&mut self) {
        Arc::make_mut(&mut self.inventory).dirty = self.discovery.take_dirty();
    }

    /// Between collections: the sorted workloads whose cgroups may have been removed since the last update.
    pub fn maybe_ended(&self) -> Vec<WorkloadId> {
        let may_have_ended = |tracked: &&Tracked| match &tracked.lives[..] {
            [] => tracked.directories.iter().flatten().any(|own| !own.exists()),
            lives => lives.iter().any(|life| life.since_removal().is_some()),
        };
        self.inventory.workloads.iter().filter(may_have_ended).map(Tracked::id).collect()
    }

    fn update_machine(&mut self, demand: &Demand, runtimes: &Runtimes) -> Vec<Ending> {
        let inventory = Arc::make_mut(&mut self.inventory);
        let is_first = inventory.last_id == 0;

        visibility::restore_hidden(inventory);
        self.discovery.choose_hierarchies(inventory, demand);
        self.discovery.follow_cgroups(inventory, runtimes);
        self.endings.complete(inventory, runtimes);
        naming::name_containers(&mut inventory.workloads, runtimes);
        let mut gone = endings::take_complete(inventory);
        let left_out = visibility::apply_selection(inventory);
        self.inspector.inspect_processes(inventory, demand);
        users::name_users(inventory);
        users::name_users_of_ended(&mut gone, &inventory.root);
        network_owners::assign(&mut inventory.workloads);
        let oom_events = self.ooms.update(inventory, &gone, is_first, runtimes);

        if let Some(watcher) = self.discovery.watcher()
            && inventory.workloads.iter().chain(&inventory.hidden).any(Tracked::is_gone)
        {
            watcher.remind();
        }
        let mut ended = self.endings.select(inventory, gone);
        ended.extend(left_out.into_iter().chain(oom_events).map(Ending::unread));
        ended.sort_by_key(|ending| ending.workload.id);
        ended
    }

    /// `target` is `None` before the target appears, and once it has ended.
    fn update_run_target(
        &mut self,
        target: Option<Arc<RunTarget>>,
        demand: &Demand,
        runtimes: &Runtimes,
    ) -> Vec<Ending> {
        let inventory = Arc::make_mut(&mut self.inventory);
        inventory.run_target.clone_from(&target);
        let Some(target) = target else {
            let is_final = inventory.is_run_over;
            return inventory
                .workloads
                .drain(..)
                .map(|last| run_target::end(last, is_final))
                .collect();
        };
        if inventory.workloads.is_empty() {
            self.discovery.choose_hierarchies(inventory, demand);
            run_target::add(inventory, &target);
        }
        let last_namespace = inventory.workloads[0].namespace().map(|namespace| namespace.id);
        naming::name_containers(&mut inventory.workloads, runtimes);
        self.inspector.inspect_processes(inventory, demand);
        run_target::describe(&mut inventory.workloads[0], &target, last_namespace, &inventory.proc);
        inventory.is_run_over = run_target::is_over(&inventory.workloads[0], &target);
        Vec::new()
    }
}
