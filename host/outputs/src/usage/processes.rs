//! The processes of each workload, for its own view.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use gaugelet_model::metrics::MetricSet;
use gaugelet_model::snapshot::WorkloadId;
use serde::{Deserialize, Serialize};

use super::columns::{BYTES, PERCENT};

const COUNT_FAMILY: &str = "summary_processes";
const RSS_FAMILY: &str = "summary_process_rss_bytes";
const GPU_MEMORY_FAMILY: &str = "summary_process_gpu_memory_bytes";
const GPUS_FAMILY: &str = "summary_process_gpus";
/// The plugin gives this many of each cgroup, so the largest of any subtree are among them.
const MAX_LISTED: usize = 20;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Processes {
    /// When they were listed, in Unix seconds.
    pub time: f64,
    pub count: u64,
    /// The largest first.
    pub largest: Vec<Process>,
    /// Those with the most GPU memory first.
    pub on_gpus: Vec<GpuProcess>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Process {
    pub pid: u32,
    /// The kernel's short name. The command line is never used, because it can hold secrets.
    pub name: String,
    pub rss_bytes: u64,
}

/// What a process uses of all the cards.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct GpuProcess {
    pub pid: u32,
    pub name: String,
    pub memory_bytes: Option<u64>,
    pub gpus: Option<f64>,
}

impl Processes {
    /// Each workload's own processes, without those of the cgroups beneath.
    pub(super) fn by_workload(set: &MetricSet) -> HashMap<WorkloadId, Processes> {
        let mut all = HashMap::<WorkloadId, Processes>::new();
        for samples in &set.families {
            let family = samples.family.name.as_str();
            if ![COUNT_FAMILY, RSS_FAMILY, GPU_MEMORY_FAMILY, GPUS_FAMILY].contains(&family) {
                continue;
            }
            for (labels, values) in samples.iter() {
                let mut labels: HashMap<_, _> = labels.pairs().collect();
                let Some(id) = labels.get("workload").and_then(|id| id.parse().ok()) else {
                    continue;
                };
                let own = all.entry(id).or_default();
                let pid = labels.get("pid").and_then(|pid| pid.parse().ok()).unwrap_or_default();
                let name = labels.remove("name").unwrap_or_default();
                match family {
                    COUNT_FAMILY => own.count = values[0] as u64,
                    RSS_FAMILY => {
                        own.largest.push(Process { pid, name, rss_bytes: values[0] as u64 })
                    }
                    GPUS_FAMILY => own.on_gpu(pid, name).gpus = Some(values[0]),
                    _ => own.on_gpu(pid, name).memory_bytes = Some(values[0] as u64),
                }
            }
        }
        all
    }

    fn on_gpu(&mut self, pid: u32, name: String) -> &mut GpuProcess {
        let index = self.on_gpus.iter().position(|known| known.pid == pid).unwrap_or_else(|| {
            self.on_gpus.push(GpuProcess { pid, name, ..GpuProcess::default() });
            self.on_gpus.len() - 1
        });
        &mut self.on_gpus[index]
    }

    pub(super) fn merge(parts: &[&Processes], time: f64) -> Processes {
        let mut largest: Vec<_> = parts.iter().flat_map(|part| &part.largest).collect();
        largest.sort_by_key(|process| (Reverse(process.rss_bytes), process.pid));
        let on_gpus = parts.iter().flat_map(|part| &part.on_gpus);
        let by_pid: BTreeMap<_, _> = on_gpus.map(|process| (process.pid, process)).collect();
        let mut on_gpus: Vec<_> = by_pid.into_values().collect();
        on_gpus.sort_by_key(|process| Reverse(process.memory_bytes));
        Processes {
            time,
            count: parts.iter().map(|part| part.count).sum(),
            largest: largest.into_iter().take(MAX_LISTED).cloned().collect(),
            on_gpus: on_gpus.into_iter().take(MAX_LISTED).cloned().collect(),
        }
    }

    /// A heading for a list that has room for `shown` processes.
    pub fn title(&self, shown: usize) -> String {
        match (self.count, shown.min(self.largest.len()) as u64) {
            (1, _) => "1 process".to_owned(),
            (count, shown) if shown >= count => format!("{count} processes"),
            (count, shown) => format!("The {shown} largest of {count} processes"),
        }
    }
}

impl GpuProcess {
    /// Its use of the GPUs and their memory, as the table of workloads writes them.
    pub fn figures(&self) -> [String; 2] {
        let memory = self.memory_bytes.map(|bytes| bytes as f64);
        [PERCENT.format_or_dash(self.gpus), BYTES.format_or_dash(memory)]
    }
}
