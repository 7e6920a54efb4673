//! Which series belong to a workload that began after an earlier push. Such a counter started from zero
//! at a known time. Any other new series may have counted for long, under other labels or unseen.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gaugelet_model::metrics::LabelSet;
use gaugelet_model::snapshot::{Workload, WorkloadId};

const SECOND: u64 = 1_000_000_000;
/// `created` is in whole seconds, and a push may use a collection from shortly before it.
const CLOCK_SLACK: u64 = 5 * SECOND;
/// How long a workload's first series may take to appear, as a timer plugin's do.
const MAX_AGE: u64 = 600 * SECOND;

#[derive(Default)]
pub struct Births {
    known: HashSet<WorkloadId>,
    /// By what a label can name a workload with: its path, and its container's id.
    young: HashMap<String, Birth>,
}

struct Birth {
    /// The last push before it.
    unix_nanos: u64,
    /// By family, the push that first had series of it.
    first_pushes: HashMap<String, u64>,
}

impl Births {
    /// `last_push` is `None` at the first.
    pub fn update(&mut self, workloads: &[Arc<Workload>], last_push: Option<u64>) {
        let known =
            std::mem::replace(&mut self.known, workloads.iter().map(|one| one.id).collect());
        let Some(last_push) = last_push else { return };
        self.young.retain(|_, birth| last_push.abs_diff(birth.unix_nanos) < MAX_AGE);
        for workload in workloads.iter().filter(|workload| !known.contains(&workload.id)) {
            // One that a filter or the cap has been hiding has a new number too.
            let created = workload.attribute("created").and_then(|text| text.parse::<u64>().ok());
            let is_new = created.is_some_and(|seconds| {
                seconds.saturating_mul(SECOND) >= last_push.saturating_sub(CLOCK_SLACK)
            });
            if is_new {
                let births = names(workload).map(|name| (name.to_owned(), Birth::after(last_push)));
                self.young.extend(births);
            }
        }
    }

    /// The start of a series that is new in the push at `now`, if that is known.
    pub fn start_of(&mut self, family: &str, labels: &LabelSet, now: u64) -> Option<u64> {
        if self.young.is_empty() {
            return None;
        }
        let mut start = None;
        let mut is_relabelled = false;
        for (_, value) in labels.pairs() {
            if let Some(birth) = self.young.get_mut(&value) {
                is_relabelled |= *birth.first_pushes.entry(family.to_owned()).or_insert(now) != now;
                start = start.max(Some(birth.unix_nanos));
            }
        }
        start.filter(|_| !is_relabelled)
    }
}

impl Birth {
    fn after(unix_nanos: u64) -> Birth {
        Birth { unix_nanos, first_pushes: HashMap::new() }
    }
}

/// Not a container's name, which also labels counters that are older than it, such as a GPU's.
fn names(workload: &Workload) -> impl Iterator<Item = &str> {
    let is_container = workload.attribute("kind") == Some("container");
    let id = workload.attribute("container.id").filter(|_| is_container);
    workload.attribute("path").into_iter().chain(id)
}
