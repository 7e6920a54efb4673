//! The processes of each workload, for its detail view.

use std::collections::HashMap;

use gaugelet_model::metrics::MetricSet;
use gaugelet_model::snapshot::WorkloadId;
use serde::{Deserialize, Serialize};

const COUNT_FAMILY: &str = "summary_processes";
const RSS_FAMILY: &str = "summary_process_rss_bytes";
/// The plugin gives this many of each cgroup, so the largest of any subtree are among them.
const MAX_LISTED: usize = 20;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Processes {
    pub count: u64,
    /// The largest first.
    pub largest: Vec<Process>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Process {
    pub pid: u32,
    /// The kernel's short name. The command line is never used, because it can hold secrets.
    pub name: String,
    pub rss_bytes: u64,
}

impl Processes {
    /// Each workload's own processes, without those of the cgroups beneath.
    pub(super) fn by_workload(set: &MetricSet) -> HashMap<WorkloadId, Processes> {
        let mut all = HashMap::<WorkloadId, Processes>::new();
        let is_ours = |name: &str| name == COUNT_FAMILY || name == RSS_FAMILY;
        for samples in set.families.iter().filter(|samples| is_ours(&samples.family.name)) {
            for (labels, values) in samples.iter() {
                let mut labels: HashMap<_, _> = labels.pairs().collect();
                let Some(id) = labels.get("workload").and_then(|id| id.parse().ok()) else {
                    continue;
                };
                let own = all.entry(id).or_default();
                match labels.get("pid").and_then(|pid| pid.parse().ok()) {
                    Some(pid) => own.largest.push(Process {
                        pid,
                        name: labels.remove("name").unwrap_or_default(),
                        rss_bytes: values[0] as u64,
                    }),
                    None => own.count = values[0] as u64,
                }
            }
        }
        all
    }

    pub(super) fn merge<'a>(parts: impl Iterator<Item = &'a Processes>) -> Processes {
        let mut count = 0;
        let mut all = Vec::new();
        for part in parts {
            count += part.count;
            all.extend(&part.largest);
        }
        all.sort_by_key(|process| (std::cmp::Reverse(process.rss_bytes), process.pid));
        Processes { count, largest: all.into_iter().take(MAX_LISTED).cloned().collect() }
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
