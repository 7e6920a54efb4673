//! The start times of new counters, for OTLP.
//!
//! If a counter's workload began after an earlier push, the counter started from zero at a known
//! time. Any other new series may have counted for long, under other labels or unseen.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gaugelet_model::metrics::LabelSet;
use gaugelet_model::snapshot::{Workload, WorkloadId};

const SECOND: u64 = 1_000_000_000;
/// `created` is in whole seconds, and a push may use a collection from shortly before it.
const CLOCK_SLACK: u64 = 5 * SECOND;
/// How long a workload counts as new. A timer plugin's first series can come this late.
const MAX_AGE: u64 = 600 * SECOND;

#[derive(Default)]
pub struct StartTimes {
    known: HashSet<WorkloadId>,
    /// By the label values that can name a workload: its path, and its container's id.
    new_workloads: HashMap<String, NewWorkload>,
}

struct NewWorkload {
    /// The time of the last push before the workload began.
    start_unix_nanos: u64,
    /// For each family, the time of the first push that had series of this workload.
    first_pushes: HashMap<String, u64>,
}

impl StartTimes {
    /// `last_push` is `None` at the first push.
    pub fn update(&mut self, workloads: &[Arc<Workload>], last_push: Option<u64>) {
        let ids = workloads.iter().map(|workload| workload.id).collect();
        let known = std::mem::replace(&mut self.known, ids);
        let Some(last_push) = last_push else { return };
        self.new_workloads.retain(|_, new| last_push.abs_diff(new.start_unix_nanos) < MAX_AGE);
        for workload in workloads {
            // A new id is no proof: a workload that a filter or the cap was hiding gets one too.
            if known.contains(&workload.id) || !was_created_since(workload, last_push) {
                continue;
            }
            for name in names(workload) {
                let new = NewWorkload { start_unix_nanos: last_push, first_pushes: HashMap::new() };
                self.new_workloads.insert(name.to_owned(), new);
            }
        }
    }

    /// The start of a series that first appears in the push at `now`, if that start is known.
    pub fn start_of(&mut self, family: &str, labels: &LabelSet, now: u64) -> Option<u64> {
        if self.new_workloads.is_empty() {
            return None;
        }
        let mut start = None;
        let mut is_relabelled = false;
        for (_, value) in labels.pairs() {
            if let Some(new) = self.new_workloads.get_mut(&value) {
                let first_push = *new.first_pushes.entry(family.to_owned()).or_insert(now);
                is_relabelled |= first_push != now;
                start = start.max(Some(new.start_unix_nanos));
            }
        }
        if is_relabelled { None } else { start }
    }
}

fn was_created_since(workload: &Workload, unix_nanos: u64) -> bool {
    let created = workload.attribute("created").and_then(|text| text.parse::<u64>().ok());
    created.is_some_and(|seconds| {
        seconds.saturating_mul(SECOND) >= unix_nanos.saturating_sub(CLOCK_SLACK)
    })
}

/// A container's name is left out, because it also labels counters that are older, such as a GPU's.
fn names(workload: &Workload) -> Vec<&str> {
    let mut names = Vec::from_iter(workload.attribute("path"));
    if workload.attribute("kind") == Some("container") {
        names.extend(workload.attribute("container.id"));
    }
    names
}
