//! Bringing the inventory up to date, step by step.

use std::path::Path;
use std::sync::Arc;

use gaugelet_model::health::Health;
use gaugelet_model::snapshot::{Demand, Workload, WorkloadId};

use super::discovery::Discovery;
use super::inspection::Inspector;
use super::oom_events::OomEvents;
use super::selection::Selection;
use super::state::Inventory;
use super::tracked::Tracked;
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
            inspector: Inspector::new(health.clone()),
            ooms: OomEvents::new(health),
        }
    }

    pub fn inventory(&self) -> &Arc<Inventory> {
        &self.inventory
    }

    /// Brings the workloads up to date, and returns those that ended, sorted by id.
    pub fn update(&mut self, demand: &Demand, runtimes: &Runtimes) -> Vec<Arc<Workload>> {
        match &self.target {
            Some(handle) => self.update_run_target(handle.get(), demand, runtimes),
            None => self.update_machine(demand, runtimes),
        }
    }

    /// Between collections: the sorted workloads whose cgroups may have been removed since the last update.
    pub fn maybe_ended(&mut self) -> Vec<WorkloadId> {
        let changed = self.discovery.changed_paths();
        let may_have_ended = |tracked: &&Tracked| {
            changed.as_ref().is_none_or(|paths| paths.contains(tracked.path()))
        };
        self.inventory.workloads.iter().filter(may_have_ended).map(Tracked::id).collect()
    }

    fn update_machine(&mut self, demand: &Demand, runtimes: &Runtimes) -> Vec<Arc<Workload>> {
        let inventory = Arc::make_mut(&mut self.inventory);
        let last_known_id = inventory.last_id;

        visibility::restore_hidden(inventory);
        self.discovery.choose_hierarchies(inventory, demand);
        let gone = self.discovery.follow_cgroups(inventory, runtimes);
        naming::name_containers(&mut inventory.workloads, runtimes);
        let left_out = visibility::apply_selection(inventory);
        self.inspector.inspect_processes(inventory, demand);
        users::name_users(inventory);
        network_owners::assign(&mut inventory.workloads);
        let oom_events = self.ooms.update(inventory, &gone, last_known_id, runtimes);

        let shown = gone.iter().filter(|tracked| !tracked.is_hidden());
        let mut ended: Vec<_> = shown.map(|tracked| tracked.workload().clone()).collect();
        ended.extend(left_out);
        ended.extend(oom_events);
        ended.sort_by_key(|workload| workload.id);
        ended
    }

    /// `target` is `None` before the target appears, and once it has ended.
    fn update_run_target(
        &mut self,
        target: Option<Arc<RunTarget>>,
        demand: &Demand,
        runtimes: &Runtimes,
    ) -> Vec<Arc<Workload>> {
        let inventory = Arc::make_mut(&mut self.inventory);
        inventory.run_target.clone_from(&target);
        let Some(target) = target else {
            return inventory.workloads.drain(..).map(|last| last.workload().clone()).collect();
        };
        if inventory.workloads.is_empty() {
            self.discovery.choose_hierarchies(inventory, demand);
            run_target::add(inventory, &target);
        }
        let last_namespace = inventory.workloads[0].namespace().map(|namespace| namespace.id);
        naming::name_containers(&mut inventory.workloads, runtimes);
        self.inspector.inspect_processes(inventory, demand);
        run_target::describe(&mut inventory.workloads[0], &target, last_namespace, &inventory.proc);
        Vec::new()
    }
}
