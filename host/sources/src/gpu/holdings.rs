//! Who holds which GPU: each source's word, in order of rank, resolved to cards.

use std::collections::{BTreeSet, HashMap};

use super::allocations::{Allocation, VISIBLE_DEVICES};
use super::job_mapping::MappedJob;
use super::protocol::Card;
use super::selector::{Device, Selector};
use super::slurm::{self, Slurm};
use super::tables::Owned;
use crate::inventory::{Inventory, Tracked};
use crate::kubernetes::Kubelet;
use gaugelet_model::snapshot::{MACHINE, WorkloadId};
use gaugelet_util::text::excerpt;

const MAX_LOGGED_IDS: usize = 100;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Holding {
    /// The machine, for a job that only a mapping file knows.
    pub workload: WorkloadId,
    pub device: Device,
    pub by: &'static str,
    /// As a mapping file has it.
    pub job: Option<String>,
}

/// What one collection knows.
pub struct Evidence<'a> {
    pub cards: &'a [Card],
    pub processes: &'a [Owned],
    pub inventory: &'a Inventory,
    pub kubelet: Option<&'a Kubelet>,
    pub mapped: Vec<MappedJob>,
}

#[derive(Default)]
pub struct Holdings {
    /// In workload order.
    pub all: BTreeSet<Holding>,
    /// What each name first meant. Indexes shift when a card vanishes, and a workload keeps its cards.
    resolved: HashMap<(WorkloadId, Selector), Vec<Device>>,
    slurm: Slurm,
    logged_ids: BTreeSet<String>,
}

impl Holdings {
    pub fn update(&mut self, evidence: &Evidence<'_>) {
        let Evidence { inventory, cards, .. } = *evidence;
        self.all.clear();
        self.resolved.retain(|(workload, _), _| inventory.workload(*workload).is_some());
        let workloads = inventory.workloads.iter();
        for container in workloads.clone().filter(|tracked| tracked.container_id.is_some()) {
            self.add_container(container, evidence);
        }
        let jobs: Vec<_> = workloads.filter(|tracked| slurm::is_job(tracked)).collect();
        self.slurm.update(&jobs, inventory);
        let mut mapped_jobs = BTreeSet::new();
        for MappedJob { job, selector } in &evidence.mapped {
            let workload = self.job_named(job, &jobs);
            mapped_jobs.insert(workload);
            for device in self.resolve(workload, selector, cards) {
                self.all.insert(Holding {
                    workload,
                    device,
                    by: "mapping",
                    job: Some(job.clone()),
                });
            }
        }
        for job in jobs.into_iter().filter(|job| !mapped_jobs.contains(&job.id)) {
            self.add_job(job, evidence);
        }
    }

    fn add_container(&mut self, container: &Tracked, evidence: &Evidence<'_>) {
        let cards = evidence.cards;
        let ids = evidence.kubelet.and_then(|kubelet| kubelet.devices_of(&container.current()));
        let mut is_given = false;
        for id in ids.iter().flatten() {
            let is_known = self.add(container.id, "kubelet", &[Selector::of_kubelet(id)], cards);
            if !is_known && cards.iter().all(|card| card.fault.is_none()) {
                self.log_unknown(id);
            }
            is_given |= is_known;
        }
        if is_given {
            return;
        }
        let mut own = match &container.container {
            Some(described) => described.gpus.clone(),
            None => {
                let visible = container.environment_value(VISIBLE_DEVICES).unwrap_or_default();
                Allocation::of_environment(visible, "")
            }
        };
        // The kubelet gave this pod no such thing. NVIDIA's own device plugin is one that sees every card.
        if ids.is_some() {
            own.selectors.retain(|selector| *selector != Selector::All);
        }
        // A device plugin with ids of its own still says in the environment which card it gave.
        if !own.is_inert || ids.is_some_and(|ids| !ids.is_empty()) {
            self.add(container.id, own.by, &own.selectors, cards);
        }
    }

    fn add_job(&mut self, job: &Tracked, evidence: &Evidence<'_>) {
        let cards = evidence.cards;
        let allowed = slurm::by_device_rules(job, evidence.inventory);
        // Every holder of a MIG device is allowed its whole card's file.
        let names_mig_card = |selector: &Selector| {
            let is_it = |card: &Card| card.minor().map(Selector::Minor).as_ref() == Some(selector);
            cards.iter().any(|card| !card.instances.is_empty() && is_it(card))
        };
        if !allowed.iter().any(names_mig_card) && self.add(job.id, "device", &allowed, cards) {
            return;
        }
        let own = evidence.processes.iter().filter(|owned| owned.workload == job.id);
        self.slurm.learn_order(job.id, &own.map(|owned| owned.card.clone()).collect(), cards);
        self.add(job.id, "environment", &self.slurm.by_environment(job.id), cards);
    }

    fn job_named(&self, name: &str, jobs: &[&Tracked]) -> WorkloadId {
        let by_cgroup = jobs.iter().find(|job| job.recognised.get("job.id") == Some(name));
        let by_environment = || {
            jobs.iter().find(|job| {
                let environment = self.slurm.environment(job.id);
                environment.is_some_and(|known| known.job_id.as_deref() == Some(name))
            })
        };
        by_cgroup.or_else(by_environment).map_or(MACHINE, |job| job.id)
    }

    /// Returns whether they name anything.
    fn add(
        &mut self,
        workload: WorkloadId,
        by: &'static str,
        selectors: &[Selector],
        cards: &[Card],
    ) -> bool {
        let mut is_any = false;
        for selector in selectors {
            for device in self.resolve(workload, selector, cards) {
                self.all.insert(Holding { workload, device, by, job: None });
                is_any = true;
            }
        }
        is_any
    }

    fn resolve(
        &mut self,
        workload: WorkloadId,
        selector: &Selector,
        cards: &[Card],
    ) -> Vec<Device> {
        let key = (workload, selector.clone());
        let is_there = |device: &Device| {
            cards.iter().any(|card| card.uuid.as_deref() == Some(device.card.as_str()))
        };
        if let Some(devices) = self.resolved.get(&key) {
            return devices.iter().filter(|device| is_there(device)).cloned().collect();
        }
        let devices = selector.resolve(cards);
        // A card that is down shows no MIG devices, which shifts the positions after it.
        let is_guess = matches!(selector, Selector::Position { .. })
            && cards.iter().any(|card| card.index.is_some() && card.fault.is_some());
        let is_lasting = workload != MACHINE && *selector != Selector::All && !is_guess;
        if is_lasting && !devices.is_empty() && devices.iter().all(is_there) {
            self.resolved.insert(key, devices.clone());
        }
        devices
    }

    fn log_unknown(&mut self, id: &str) {
        if self.logged_ids.len() < MAX_LOGGED_IDS && self.logged_ids.insert(id.to_owned()) {
            tracing::warn!(
                "kubelet: device {:?} names no GPU here, so its pod's environment decides",
                excerpt(id)
            );
        }
    }
}
