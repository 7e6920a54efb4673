//! Which GPUs Slurm gave to a job, from its device rules or its processes' environment.
//! <https://slurm.schedmd.com/gres.html#GPU_Management>

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use gaugelet_cgroupfs::files::{is_within, read_text};
use gaugelet_model::snapshot::{HierarchyName, WorkloadId};

use super::protocol::Card;
use super::selector::resolve;
use crate::inventory::{Inventory, Tracked};
use crate::runtimes::{CardOrder, GpuSelector};

pub const JOB_ID: &str = "env.SLURM_JOB_ID";
pub const JOB_GPUS: &str = "env.SLURM_JOB_GPUS";
pub const STEP_GPUS: &str = "env.SLURM_STEP_GPUS";
pub const CUDA_DEVICES: &str = "env.CUDA_VISIBLE_DEVICES";

/// The limit on one job's devices, because a job's processes choose their own environment.
const MAX_DEVICES: usize = 64;

/// Whether the workload is a Slurm job's own cgroup, and not a step's.
pub fn is_job(tracked: &Tracked) -> bool {
    tracked.path_attribute("job.id").is_some()
        && tracked.path_attribute("job.step").is_none()
        && tracked.workload().attribute("kind") == Some("job")
}

#[derive(Default)]
pub struct Slurm {
    jobs: HashMap<WorkloadId, JobEnvironment>,
    /// How this node's Slurm numbers its cards, as the running jobs last agreed.
    order: CardOrder,
}

/// What the environments of a job's steps have shown so far. A job keeps its cards between steps.
#[derive(Default)]
struct JobEnvironment {
    job_id: Option<String>,
    numbers: BTreeSet<usize>,
    /// The order that the job's own processes have shown.
    order: Option<CardOrder>,
    uuids: BTreeSet<String>,
}

impl JobEnvironment {
    /// Adds what the environment of the job's cgroup, or of a cgroup beneath it, shows.
    fn merge(&mut self, workload: &Tracked) {
        let value = |name| workload.environment_value(name);
        if self.job_id.is_none() {
            self.job_id = value(JOB_ID).map(str::to_owned);
        }
        // A step on another node inherits the first node's `SLURM_JOB_GPUS`.
        let numbers = match workload.path_attribute("job.step") {
            Some("batch" | "interactive") => value(JOB_GPUS).or(value(STEP_GPUS)),
            _ => value(STEP_GPUS).or(value(JOB_GPUS)),
        };
        let Some(numbers) = numbers else { return };
        let names = |list| str::split(list, ',').map(str::trim).take(MAX_DEVICES);
        // CUDA's numbers count from 0 within the job, so only its UUIDs identify a card.
        let visible = names(value(CUDA_DEVICES).unwrap_or_default());
        let uuids = visible.filter(|name| name.starts_with("GPU-") || name.starts_with("MIG-"));
        let uuids: Vec<_> = uuids.map(str::to_owned).collect();
        if self.numbers.len() + self.uuids.len() >= MAX_DEVICES {
            return;
        }
        if uuids.len() == names(numbers).count() {
            self.uuids.extend(uuids);
        } else {
            self.numbers.extend(names(numbers).filter_map(|name| name.parse::<usize>().ok()));
        }
    }

    fn selectors(&self, order: CardOrder) -> Vec<GpuSelector> {
        let positions = self.numbers.iter().map(|&number| GpuSelector::Position { number, order });
        positions.chain(self.uuids.iter().cloned().map(GpuSelector::Named)).collect()
    }
}

impl Slurm {
    /// Reads the environment of the steps that are running now.
    pub fn update(&mut self, jobs: &[&Tracked], inventory: &Inventory) {
        self.jobs.retain(|id, _| inventory.workload(*id).is_some());
        if jobs.is_empty() {
            return;
        }
        for workload in inventory.workloads() {
            let Some(id) = workload.path_attribute("job.id") else { continue };
            let job = jobs.iter().find(|job| {
                job.path_attribute("job.id") == Some(id) && is_within(workload.path(), job.path())
            });
            if let Some(job) = job {
                self.jobs.entry(job.id()).or_default().merge(workload);
            }
        }
    }

    /// The id in the job's environment. From Slurm 26.05, a job's cgroup is not named after this id.
    pub fn job_id(&self, job: WorkloadId) -> Option<&str> {
        self.jobs.get(&job)?.job_id.as_deref()
    }

    /// Slurm counts in NVML's order under `AutoDetect=nvml`, and otherwise in that of `gres.conf`'s device
    /// files. Where the two orders differ, the cards that a job has `used` can rule one order out.
    pub fn learn_order(&mut self, job: WorkloadId, used: &BTreeSet<String>, cards: &[Card]) {
        let Some(environment) = self.jobs.get_mut(&job) else { return };
        let fits = |order| {
            let selectors = environment.selectors(order);
            let given: Vec<_> =
                selectors.iter().flat_map(|selector| resolve(selector, cards)).collect();
            used.iter().all(|card| given.iter().any(|device| device.card == *card))
        };
        let order = match (fits(CardOrder::Index), fits(CardOrder::Minor)) {
            (true, false) => CardOrder::Index,
            (false, true) => CardOrder::Minor,
            _ => return,
        };
        environment.order = Some(order);
        // A job chooses its environment, so it must not overrule the order that another job has shown.
        if self.jobs.values().filter_map(|other| other.order).all(|shown| shown == order) {
            self.order = order;
        }
    }

    pub fn by_environment(&self, job: WorkloadId) -> Vec<GpuSelector> {
        let Some(environment) = self.jobs.get(&job) else { return Vec::new() };
        environment.selectors(environment.order.unwrap_or(self.order))
    }
}

/// Reads v1's `devices.list`, which has a line such as `c 195:2 rwm` for each allowed device. The result is empty
/// where the rules deny some devices and allow the rest, which shows as `a *:* rwm`, and on v2, which hides its rules.
pub fn by_device_rules(job: &Tracked, inventory: &Inventory) -> Vec<GpuSelector> {
    /// The minors from this up are the driver's control files.
    const FIRST_CONTROL_MINOR: u64 = 254;
    let hierarchy = inventory.hierarchy(&HierarchyName::V1("devices".to_owned()));
    let rules = hierarchy.and_then(|(_, hierarchy)| {
        let inside = Path::new(job.path()).strip_prefix(&hierarchy.top).ok()?;
        read_text(hierarchy.directory.join(inside).join("devices.list")).ok()
    });
    let rules = rules.unwrap_or_default();
    let minors = rules.lines().filter_map(|rule| {
        let (minor, access) = rule.strip_prefix("c 195:")?.split_once(' ')?;
        if access.contains('r') { minor.parse().ok() } else { None }
    });
    minors.filter(|minor| *minor < FIRST_CONTROL_MINOR).map(GpuSelector::Minor).collect()
}
