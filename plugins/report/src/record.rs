//! One workload's figures, with those that the kernel does not add up over the cgroups beneath.

use gaugelet_figures::Figure::{self, *};
use gaugelet_figures::traffic::Traffic;
use gaugelet_figures::{Figures, Meter, Tally};
use gaugelet_sdk::{Reading, Result, Setup, Workload, block_io};
use serde::{Deserialize, Serialize, Serializer};

use crate::requests::Requests;

/// These belong to the innermost workload alone, and so are added to those around it.
const SUMS: [Figure; 6] = [GpuBusy, GpuHeld, GpuEnergy, OomKills, Received, Sent];
/// These are added up only over workloads that are seen together.
pub const LEVELS: [Figure; 3] = [GpuMemoryPeak, GpusAllocated, CpuRequest];
/// Only a pod takes these from the workloads in it. Any other has its own, or none.
const OF_PODS: [Figure; 3] = [Received, Sent, CpuRequest];
/// The kernel cannot tell these again after a restart.
const SAMPLED: [Figure; 6] =
    [GpuBusy, GpuHeld, GpuEnergy, GpuMemoryPeak, MemoryPeak, MemoryPeakWithoutCache];

#[derive(Clone, Default, Deserialize)]
pub struct Record {
    pub tally: Tally,
    /// The `SUMS` of the workloads that have ended beneath it, and the highest `LEVELS` of its subtree.
    beneath: Option<Box<Figures>>,
    /// Whether its count of OOM kills leaves out the cgroups beneath, as on cgroup v1.
    has_local_oom_count: bool,
    /// Whether a kill is known of, which a count that is not final may lack.
    pub has_oom_kill: bool,
}

/// As an array, which serde reads back too, to keep the saved state small.
impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.tally, &self.beneath, self.has_local_oom_count, self.has_oom_kill)
            .serialize(serializer)
    }
}

impl Record {
    /// Its own figures with those from beneath.
    pub fn total(&self, kind: &str) -> Figures {
        let mut total = self.tally.figures.clone();
        if let Some(beneath) = &self.beneath {
            let applies = |figure: &Figure| kind == "pod" || !OF_PODS.contains(figure);
            for figure in SUMS.into_iter().filter(applies) {
                total.add(figure, beneath[figure]);
            }
            for figure in LEVELS.into_iter().filter(applies) {
                total.raise(figure, beneath[figure]);
            }
        }
        total.raise(OomKills, self.has_oom_kill.then_some(1.0));
        total
    }

    /// Takes in a workload beneath this one. That must happen only once for each.
    pub fn absorb(&mut self, inner: &Record, inner_kind: &str) {
        let total = inner.total(inner_kind);
        let beneath = self.beneath.get_or_insert_default();
        for figure in SUMS {
            if figure != OomKills || inner.has_local_oom_count {
                beneath.add(figure, total[figure]);
            }
        }
        self.has_oom_kill |= inner.has_oom_kill;
        self.raise_levels(&total);
    }

    pub fn raise_levels(&mut self, levels: &Figures) {
        let beneath = self.beneath.get_or_insert_default();
        LEVELS.into_iter().for_each(|figure| beneath.raise(figure, levels[figure]));
    }
}

pub struct Meters {
    summary: Meter,
    traffic: [(Figure, Traffic); 2],
    pub requests: Requests,
    v1_oom_kills: Reading<u64>,
}

impl Meters {
    pub fn new(setup: &mut Setup, reads_gpus: bool, counts_host_traffic: bool) -> Result<Meters> {
        let traffic = if counts_host_traffic { Traffic::new } else { Traffic::of_namespaces };
        let meters = Meters {
            summary: Meter::new(setup, reads_gpus)?,
            traffic: [(Received, traffic(setup, "rx_bytes")?), (Sent, traffic(setup, "tx_bytes")?)],
            requests: Requests::new(setup, reads_gpus)?,
            v1_oom_kills: setup.reading("cgroup1.memory:memory.oom_control", "oom_kill")?,
        };
        block_io::skip_redundant(setup);
        Ok(meters)
    }

    /// Returns whether a figure has changed that a restart would lose.
    pub fn update(&self, workload: Workload<'_>, record: &mut Record) -> bool {
        let before = SAMPLED.map(|figure| record.tally.figures[figure]);
        self.summary.update(workload, &mut record.tally);
        let figures = &mut record.tally.figures;
        // An interface takes its counts with it when it is removed, so the sum can fall.
        for (figure, traffic) in &self.traffic {
            figures.raise(*figure, traffic.bytes(workload));
        }
        figures[CpuRequest] = self.requests.cpus(workload).or(figures[CpuRequest]);
        figures[MemoryRequest] = self.requests.memory(workload).or(figures[MemoryRequest]);
        figures.raise(GpusAllocated, self.requests.gpus(workload));
        record.has_local_oom_count |= workload.get(&self.v1_oom_kills).is_some();
        record.has_oom_kill |= workload.attribute("exit.reason") == Some("oom");
        SAMPLED.map(|figure| figures[figure]) != before
    }

    /// A workload's own [`LEVELS`] at this moment, in that order.
    pub fn levels(&self, workload: Workload<'_>) -> [Option<f64>; LEVELS.len()] {
        let gpu_memory = self.summary.gpu.as_ref().and_then(|gpu| gpu.memory(workload));
        [gpu_memory, self.requests.gpus(workload), self.requests.cpus(workload)]
    }
}
