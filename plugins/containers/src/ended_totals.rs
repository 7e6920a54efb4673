//! The machine's totals of ended containers, which count even those that live between two scrapes.

use std::collections::BTreeMap;
use std::iter::successors;

use gaugelet_sdk::{Family, Labels, Measure, Output, Result, Setup, Workload, cpu, log, state};
use serde::{Deserialize, Serialize};

const REASONS: [&str; 5] = ["completed", "error", "signal", "oom", UNKNOWN];
const UNKNOWN: &str = "unknown";

pub struct EndedTotals {
    count: Family,
    cpu_seconds: Family,
    cpu: Measure,
    no_labels: Labels,
    /// By reason. The host keeps a save only if the collection does not trap, and only then does it
    /// count the endings as delivered. So after a trap the saved totals lack just those that come again.
    totals: BTreeMap<String, Total>,
    has_changed: bool,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
struct Total {
    count: u64,
    final_cpu_seconds: f64,
    /// From last readings that were not final, and so may be too low.
    other_cpu_seconds: f64,
}

impl EndedTotals {
    pub fn new(setup: &mut Setup) -> Result<EndedTotals> {
        let saved = state::load().unwrap_or_else(|error| {
            log::warn(&format!("the totals of ended containers begin at 0: {error}"));
            None
        });
        Ok(EndedTotals {
            count: setup.counter("container_ended_total", "Runs of containers that have ended.")?,
            cpu_seconds: setup.counter(
                "container_ended_cpu_seconds_total",
                "CPU time that those runs used in their whole lives.",
            )?,
            cpu: setup.measure(&cpu::SECONDS)?,
            no_labels: Labels::none(),
            totals: saved.unwrap_or_default(),
            has_changed: false,
        })
    }

    pub fn add(&mut self, ended: Workload<'_>) {
        if ended.container_id().is_none() || is_sandbox(ended) {
            return;
        }
        let reason =
            ended.exit().map(|exit| exit.reason.as_str()).filter(|reason| REASONS.contains(reason));
        let total = self.totals.entry(reason.unwrap_or(UNKNOWN).to_owned()).or_default();
        total.count += 1;
        self.has_changed = true;
        // The time of a container inside another is part of the outer one's.
        let mut ancestors = successors(ended.parent(), |workload| workload.parent());
        if let Some(seconds) = ended.get(&self.cpu)
            && ancestors.all(|ancestor| ancestor.container_id().is_none())
        {
            if ended.has_final(&self.cpu) {
                total.final_cpu_seconds += seconds;
            } else {
                total.other_cpu_seconds += seconds;
            }
        }
    }

    /// Every series is there from the start, so that `increase()` sees the first ending.
    pub fn report(&mut self, output: &mut Output) -> Result<()> {
        for reason in REASONS {
            let total = self.totals.get(reason).copied().unwrap_or_default();
            let labels = self.no_labels.with(&[("reason", reason)]);
            output.set(self.count, &labels, total.count as f64);
            for (is_final, seconds) in
                [("true", total.final_cpu_seconds), ("false", total.other_cpu_seconds)]
            {
                output.set(self.cpu_seconds, &labels.with(&[("final", is_final)]), seconds);
            }
        }
        if std::mem::take(&mut self.has_changed) { state::save(&self.totals) } else { Ok(()) }
    }
}

/// A pod's sandbox is killed whenever its pod ends, which says nothing about the pod.
fn is_sandbox(workload: Workload<'_>) -> bool {
    workload.attribute("pod.name").is_some()
        && workload.attribute("container.runtime").is_some()
        && matches!(workload.attribute("pod.container"), None | Some("POD"))
}
