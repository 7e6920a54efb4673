//! The last samples of each live workload.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use gaugelet_model::metrics::MetricSet;
use gaugelet_model::snapshot::{Workload, WorkloadId};

use super::columns::COLUMNS;
use super::processes::Processes;
use super::view::{History, Row};

const FAMILY_PREFIX: &str = "summary_now_";
const MAX_SAMPLES: usize = 90;

#[derive(Default)]
pub struct Ledger {
    pub error: Option<String>,
    times: VecDeque<Instant>,
    entries: BTreeMap<WorkloadId, Entry>,
    /// Empty while processes are not listed.
    processes: HashMap<WorkloadId, Processes>,
}

struct Entry {
    workload: Arc<Workload>,
    figures: BTreeMap<String, f64>,
    /// One sample for each of the last `times`. NaN marks a missing figure, at half the size of an `Option`.
    samples: VecDeque<[f32; COLUMNS.len()]>,
}

impl Ledger {
    /// Adds a sample. With no `set`, every figure is missing.
    pub fn add(&mut self, workloads: &[Arc<Workload>], set: Option<&MetricSet>) {
        let mut earlier = std::mem::take(&mut self.entries);
        for workload in workloads {
            let samples = earlier.remove(&workload.id).map(|old| old.samples).unwrap_or_default();
            let entry = Entry { workload: workload.clone(), figures: BTreeMap::new(), samples };
            self.entries.insert(workload.id, entry);
        }
        for samples in set.iter().flat_map(|set| &set.families) {
            let Some(figure) = samples.family.name.strip_prefix(FAMILY_PREFIX) else { continue };
            for (labels, values) in samples.iter() {
                let id = labels.pairs().next().and_then(|(_, id)| id.parse().ok());
                if let Some(entry) = id.and_then(|id| self.entries.get_mut(&id)) {
                    entry.figures.insert(figure.to_owned(), values[0]);
                }
            }
        }
        self.processes = set.map(Processes::by_workload).unwrap_or_default();
        push_bounded(&mut self.times, Instant::now());
        for Entry { figures, samples, .. } in self.entries.values_mut() {
            let value = |figure| figures.get(figure).map_or(f32::NAN, |value| *value as f32);
            push_bounded(samples, COLUMNS.each_ref().map(|column| value(column.figure)));
        }
    }

    pub fn rows(&self) -> Vec<Row> {
        self.entries.values().map(|entry| Row::new(&entry.workload, &entry.figures)).collect()
    }

    pub fn history(&self, workload: WorkloadId) -> Option<History> {
        let samples = &self.entries.get(&workload)?.samples;
        let times = self.times.iter().skip(self.times.len() - samples.len());
        let figures = COLUMNS.iter().enumerate().map(|(index, column)| {
            let values = samples.iter().map(|all| Some(all[index]).filter(|one| !one.is_nan()));
            (column.figure.to_owned(), values.collect())
        });
        Some(History {
            seconds_ago: times.map(|time| time.elapsed().as_secs_f32()).collect(),
            figures: figures.collect(),
            processes: None,
        })
    }

    /// The processes of a workload and of the cgroups beneath it, such as a job's steps.
    pub fn processes(&self, workload: WorkloadId) -> Option<Processes> {
        if self.processes.is_empty() {
            return None;
        }
        let path_of = |id: &WorkloadId| self.entries.get(id)?.workload.attribute("path");
        let top = path_of(&workload)?;
        let is_within = |id| path_of(id).is_some_and(|path| Path::new(path).starts_with(top));
        let parts = self.processes.iter().filter(|(id, _)| is_within(id));
        Some(Processes::merge(parts.map(|(_, processes)| processes)))
    }
}

fn push_bounded<T>(recent: &mut VecDeque<T>, newest: T) {
    if recent.len() == MAX_SAMPLES {
        recent.pop_front();
    }
    recent.push_back(newest);
}
