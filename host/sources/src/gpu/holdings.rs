//! Working out which workload holds which GPU.
//!
//! For a container, the kubelet's answer outranks the runtime's. For a Slurm job, a mapping file outranks the job's
//! device rules, and those outrank its environment.

use std::collections::{BTreeSet, HashMap};

use gaugelet_model::snapshot::{MACHINE, WorkloadId};
use gaugelet_util::text::excerpt;

use super::job_mapping::MappedJob;
use super::owners::OwnedProcess;
use super::protocol::Card;
use super::selector::{Device, resolve};
use super::slurm::{self, Slurm};
use crate::inventory::{Inventory, Tracked};
use crate::runtimes::{GpuAllocation, GpuSelector, Kubelet};

pub const VISIBLE_DEVICES: &str = "env.NVIDIA_VISIBLE_DEVICES";

const MAX_LOGGED_IDS: usize = 100;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Holding {
    /// This is the machine for a job that only a mapping file knows.
    pub workload: WorkloadId,
    pub device: Device,
    /// How the device was given, such as `kubelet` or `environment`.
    pub by: &'static str,
    /// The job's id in a mapping file.
    pub job: Option<String>,
}

/// Everything in one collection that can show who holds a GPU.
pub struct HoldingSources<'a> {
    pub cards: &'a [Card],
    pub processes: &'a [OwnedProcess],
    pub inventory: &'a Inventory,
    pub kubelet: Option<&'a Kubelet>,
    pub mapped: Vec<MappedJob>,
}

#[derive(Default)]
pub struct Holdings {
    /// Sorted by workload.
    pub all: BTreeSet<Holding>,
    /// The devices that each selector first matched. Indexes shift when a card vanishes, but a workload keeps its cards.
    resolved: HashMap<(WorkloadId, GpuSelector), Vec<Device>>,
    slurm: Slurm,
    /// The kubelet's device ids that matched no GPU and have been logged.
    logged_ids: BTreeSet<String>,
}

impl Holdings {
    pub fn update(&mut self, sources: &HoldingSources<'_>) {
        let HoldingSources { inventory, cards, .. } = *sources;
        self.all.clear();
        self.resolved.retain(|(workload, _), _| inventory.workload(*workload).is_some());
        let workloads = inventory.workloads().iter();
        for container in workloads.clone().filter(|tracked| tracked.container_id().is_some()) {
            self.add_container(container, sources);
        }
        let jobs: Vec<_> = workloads.filter(|tracked| slurm::is_job(tracked)).collect();
        self.slurm.update(&jobs, inventory);
        let mut mapped_jobs = BTreeSet::new();
        for MappedJob { job, selector } in &sources.mapped {
            let workload = self.job_named(job, &jobs);
            mapped_jobs.insert(workload);
            for device in self.resolve_cached(workload, selector, cards) {
                self.all.insert(Holding {
                    workload,
                    device,
                    by: "mapping",
                    job: Some(job.clone()),
                });
            }
        }
        for job in jobs.into_iter().filter(|job| !mapped_jobs.contains(&job.id())) {
            self.add_job(job, sources);
        }
    }

    fn add_container(&mut self, container: &Tracked, sources: &HoldingSources<'_>) {
        let cards = sources.cards;
        let ids = sources.kubelet.and_then(|kubelet| kubelet.devices_of(container.workload()));
        let mut is_given = false;
        for id in ids.iter().flatten() {
            let is_known =
                self.add(container.id(), "kubelet", &[GpuSelector::from_kubelet(id)], cards);
            if !is_known && cards.iter().all(|card| card.fault.is_none()) {
                self.log_unknown(id);
            }
            is_given |= is_known;
        }
        if is_given {
            return;
        }
        let mut allocation = match container.container() {
            Some(described) => described.gpus.clone(),
            None => {
                let visible = container.environment_value(VISIBLE_DEVICES).unwrap_or_default();
                GpuAllocation::from_environment(visible, "")
            }
        };
        // A pod can see every card without holding any, as NVIDIA's device plugin does. The kubelet would have listed them.
        if ids.is_some() {
            allocation.selectors.retain(|selector| *selector != GpuSelector::All);
        }
        // A device plugin whose ids match no card still names the card in the environment.
        if !allocation.is_ignored || ids.is_some_and(|ids| !ids.is_empty()) {
            self.add(container.id(), allocation.by, &allocation.selectors, cards);
        }
    }

    fn add_job(&mut self, job: &Tracked, sources: &HoldingSources<'_>) {
        let cards = sources.cards;
        let allowed = slurm::by_device_rules(job, sources.inventory);
        // Every holder of a MIG device may open the whole card's file, so that rule does not show what the job holds.
        let names_mig_card = |selector: &GpuSelector| {
            let is_named =
                |card: &Card| card.minor().map(GpuSelector::Minor).as_ref() == Some(selector);
            cards.iter().any(|card| !card.instances.is_empty() && is_named(card))
        };
        if !allowed.iter().any(names_mig_card) && self.add(job.id(), "device", &allowed, cards) {
            return;
        }
        let processes = sources.processes.iter().filter(|owned| owned.workload == job.id());
        let used_cards = processes.map(|owned| owned.card.clone()).collect();
        self.slurm.learn_order(job.id(), &used_cards, cards);
        self.add(job.id(), "environment", &self.slurm.by_environment(job.id()), cards);
    }

    fn job_named(&self, name: &str, jobs: &[&Tracked]) -> WorkloadId {
        let by_cgroup = jobs.iter().find(|job| job.path_attribute("job.id") == Some(name));
        let by_environment = || jobs.iter().find(|job| self.slurm.job_id(job.id()) == Some(name));
        by_cgroup.or_else(by_environment).map_or(MACHINE, |job| job.id())
    }

    /// Returns whether the selectors match any device.
    fn add(
        &mut self,
        workload: WorkloadId,
        by: &'static str,
        selectors: &[GpuSelector],
        cards: &[Card],
    ) -> bool {
        let mut has_match = false;
        for selector in selectors {
            for device in self.resolve_cached(workload, selector, cards) {
                self.all.insert(Holding { workload, device, by, job: None });
                has_match = true;
            }
        }
        has_match
    }

    fn resolve_cached(
        &mut self,
        workload: WorkloadId,
        selector: &GpuSelector,
        cards: &[Card],
    ) -> Vec<Device> {
        let key = (workload, selector.clone());
        let is_present = |device: &Device| {
            cards.iter().any(|card| card.uuid.as_deref() == Some(device.card.as_str()))
        };
        if let Some(devices) = self.resolved.get(&key) {
            return devices.iter().filter(|device| is_present(device)).cloned().collect();
        }
        let devices = resolve(selector, cards);
        // A card that is down shows no MIG devices, which shifts the positions after it.
        let is_guess = matches!(selector, GpuSelector::Position { .. })
            && cards.iter().any(|card| card.index.is_some() && card.fault.is_some());
        let is_cacheable = workload != MACHINE && *selector != GpuSelector::All && !is_guess;
        if is_cacheable && !devices.is_empty() && devices.iter().all(is_present) {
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
