//! Each workload's largest processes, and those on GPUs.

use std::collections::BTreeMap;

use gaugelet_sdk::{Family, Labels, Output, Reading, Result, Setup, Snapshot, Workload};

use crate::gpu::PROCESSES as GPU_TABLE;

const TABLE: &str = "process:list";
const MAX_LISTED: usize = 20;

pub struct Processes {
    count_family: Family,
    rss_family: Family,
    gpu_memory_family: Family,
    gpus_family: Family,
    name: Reading<str>,
    rss: Reading<u64>,
    gpu_pid: Reading<u64>,
    gpu_memory: Reading<f64>,
    gpu_percent: Reading<f64>,
}

/// What one process uses of all the cards.
#[derive(Default)]
struct GpuUse {
    memory: Option<f64>,
    percent: Option<f64>,
}

impl Processes {
    pub fn new(setup: &mut Setup) -> Result<Processes> {
        Ok(Processes {
            count_family: setup.gauge("summary_processes", "The workload's own processes.")?,
            rss_family: setup
                .gauge("summary_process_rss_bytes", "Resident memory of its largest processes.")?,
            gpu_memory_family: setup
                .gauge("summary_process_gpu_memory_bytes", "GPU memory that a process holds.")?,
            gpus_family: setup.gauge("summary_process_gpus", "GPUs that a process uses.")?,
            name: setup.reading(TABLE, "name")?,
            rss: setup.reading(TABLE, "rss_bytes")?,
            gpu_pid: setup.reading(GPU_TABLE, "pid")?,
            gpu_memory: setup.reading(GPU_TABLE, "memory_bytes")?,
            gpu_percent: setup.reading(GPU_TABLE, "utilization_percent")?,
        })
    }

    /// Names by pid, if any process is on a GPU. A job has its steps' GPU rows, but not their names.
    pub fn names<'a>(&self, snapshot: &'a Snapshot) -> BTreeMap<&'a str, &'a str> {
        if snapshot.workloads().all(|workload| workload.rows(&self.gpu_pid).next().is_none()) {
            return BTreeMap::new();
        }
        let rows = snapshot.workloads().flat_map(|workload| workload.rows(&self.name));
        rows.filter_map(|row| Some((row.key(), row.get(&self.name)?))).collect()
    }

    pub fn report(&self, workload: Workload<'_>, labels: &Labels, output: &mut Output) {
        let mut rows: Vec<_> = workload.rows(&self.name).collect();
        if rows.is_empty() {
            return;
        }
        output.set(self.count_family, labels, rows.len() as f64);
        rows.sort_by_key(|row| std::cmp::Reverse(row.get(&self.rss)));
        for row in rows.into_iter().take(MAX_LISTED) {
            let name = row.get(&self.name).unwrap_or_default();
            let labels = labels.with(&[("pid", row.key()), ("name", name)]);
            output.set(self.rss_family, &labels, row.get(&self.rss).map(|bytes| bytes as f64));
        }
    }

    pub fn report_on_gpus(
        &self,
        workload: Workload<'_>,
        labels: &Labels,
        names: &BTreeMap<&str, &str>,
        output: &mut Output,
    ) {
        let add =
            |sum: Option<f64>, part: Option<f64>| sum.into_iter().chain(part).reduce(|a, b| a + b);
        let mut by_pid = BTreeMap::<u64, GpuUse>::new();
        for row in workload.rows(&self.gpu_pid) {
            let Some(pid) = row.get(&self.gpu_pid) else { continue };
            let used = by_pid.entry(pid).or_default();
            used.memory = add(used.memory, row.get(&self.gpu_memory));
            used.percent = add(used.percent, row.get(&self.gpu_percent));
        }
        for (pid, used) in by_pid {
            let pid = pid.to_string();
            let name = names.get(pid.as_str()).copied().unwrap_or_default();
            let labels = labels.with(&[("pid", pid.as_str()), ("name", name)]);
            output.set(self.gpu_memory_family, &labels, used.memory);
            output.set(self.gpus_family, &labels, used.percent.map(|percent| percent / 100.0));
        }
    }
}
