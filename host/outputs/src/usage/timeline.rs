//! Samples, endings and OOM kills over a stretch of time. Every view is made from a timeline,
//! whether that comes from the machine, from the history or from a recording.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use gaugelet_model::metrics::MetricSet;
use gaugelet_model::report::Ending;
use gaugelet_model::snapshot::{Workload, attribute};

use super::figures::Figures;
use super::processes::Processes;
use super::{clock, identity};

/// What `summary` made of one collection.
pub struct Collected {
    pub time: f64,
    pub workloads: Vec<Arc<Workload>>,
    /// An ending may come again with a later collection.
    pub endings: Vec<Ending>,
    /// With no set, every figure is missing.
    pub set: Option<Arc<MetricSet>>,
}

/// Cloning one shares its samples.
#[derive(Clone, Default)]
pub struct Timeline {
    /// Oldest first.
    pub(super) readings: Vec<Reading>,
    /// By `uid`.
    pub(super) runs: HashMap<String, Run>,
    /// By the event's `uid`.
    pub(super) kills: BTreeMap<String, Kill>,
}

/// One collection.
#[derive(Clone, Copy)]
pub struct Reading {
    pub time: f64,
    pub sample_count: usize,
    /// Nothing was recorded for a while before it.
    pub follows_gap: bool,
}

/// One workload, from its start to its end.
#[derive(Clone)]
pub struct Run {
    /// With its latest attributes.
    pub workload: Arc<Workload>,
    pub restart_key: Arc<str>,
    pub first_seen: f64,
    /// Oldest first.
    pub samples: VecDeque<Arc<Sample>>,
    pub ending: Option<Arc<Sample>>,
}

#[derive(Clone)]
pub struct Sample {
    pub time: f64,
    /// With the attributes that it had then, such as its health.
    pub workload: Arc<Workload>,
    pub figures: Figures,
    pub processes: Option<Box<Processes>>,
}

#[derive(Clone)]
pub struct Kill {
    pub time: f64,
    /// An OOM event, or a workload whose exit says that it was killed.
    pub workload: Arc<Workload>,
}

impl Run {
    pub fn began(&self) -> f64 {
        identity::started_at(&self.workload).unwrap_or(self.first_seen).min(self.first_seen)
    }

    pub fn ending_by(&self, time: f64) -> Option<&Sample> {
        self.ending.as_deref().filter(|ending| ending.time <= time)
    }

    /// The last sample at or before `time`.
    pub fn sample_by(&self, time: f64) -> Option<&Sample> {
        let count = self.samples.partition_point(|sample| sample.time <= time);
        Some(&self.samples[count.checked_sub(1)?])
    }

    pub fn sample_at(&self, reading: &Reading) -> Option<&Sample> {
        self.sample_by(reading.time).filter(|sample| sample.time == reading.time)
    }

    fn set_ending(&mut self, ending: Arc<Sample>) {
        if self.ending.as_ref().is_none_or(|known| known.figures.is_empty()) {
            self.ending = Some(ending);
        }
    }
}

impl Timeline {
    pub fn add(&mut self, collected: &Collected) {
        let time = collected.time;
        // The clock has stepped back, or a replay stays on its last collection.
        self.truncate(time);
        let set = collected.set.as_deref();
        let figures = set.map(Figures::by_workload).unwrap_or_default();
        let figures_of = |id| figures.get(&id).copied().unwrap_or_default();
        let mut processes = set.map(Processes::by_workload).unwrap_or_default();
        for workload in &collected.workloads {
            let processes = processes.remove(&workload.id).map(Box::new);
            let figures = figures_of(workload.id);
            let sample = Sample { time, workload: workload.clone(), figures, processes };
            self.run_of(workload, time).samples.push_back(sample.into());
        }
        for Ending { workload, unix_nanos } in &collected.endings {
            self.add_ending(workload, clock::seconds(*unix_nanos), figures_of(workload.id));
        }
        let sample_count = collected.workloads.len();
        self.readings.push(Reading { time, sample_count, follows_gap: false });
    }

    /// `noticed` is the time of the collection that found the workload gone.
    pub(super) fn add_ending(&mut self, workload: &Arc<Workload>, noticed: f64, figures: Figures) {
        // A workload that a filter now hides has not ended.
        if workload.attribute("left_out").is_some() {
            return;
        }
        let time = identity::number(workload, attribute::ENDED_AT).unwrap_or(noticed);
        let workload = workload.clone();
        if identity::is_oom_event(&workload) {
            self.kills.entry(identity::uid(&workload)).or_insert(Kill { time, workload });
        } else {
            let run = self.run_of(&workload, time);
            run.set_ending(Sample { time, workload, figures, processes: None }.into());
        }
    }

    /// Adds the run if it is new, and gives it these attributes unless it has ended.
    pub(super) fn run_of(&mut self, workload: &Arc<Workload>, seen: f64) -> &mut Run {
        let run = self.runs.entry(identity::uid(workload)).or_insert_with(|| Run {
            workload: workload.clone(),
            restart_key: identity::restart_key(workload).into(),
            first_seen: seen,
            samples: VecDeque::new(),
            ending: None,
        });
        run.first_seen = run.first_seen.min(seen);
        if run.ending.is_none() && !Arc::ptr_eq(&run.workload, workload) {
            run.workload = workload.clone();
            run.restart_key = identity::restart_key(workload).into();
        }
        run
    }

    /// Adds all of `later`, whose readings take the place of those from their time on.
    pub(super) fn append(&mut self, later: &Timeline) {
        if let Some(first) = later.readings.first() {
            self.truncate(first.time);
            let follows_gap = self.is_gap_until(first.time);
            self.readings.push(Reading { follows_gap, ..*first });
            self.readings.extend(&later.readings[1..]);
        }
        for run in later.runs.values() {
            let joined = self.run_of(&run.workload, run.first_seen);
            joined.samples.extend(run.samples.iter().cloned());
            if let Some(ending) = &run.ending {
                joined.set_ending(ending.clone());
            }
        }
        self.kills.extend(later.kills.clone());
    }

    /// Drops the readings from `time` on.
    pub(super) fn truncate(&mut self, time: f64) {
        if self.latest().is_none_or(|latest| latest < time) {
            return;
        }
        self.readings.truncate(self.readings.partition_point(|reading| reading.time < time));
        for run in self.runs.values_mut() {
            run.samples.truncate(run.samples.partition_point(|sample| sample.time < time));
        }
    }

    pub(super) fn retain_readings(&mut self, keeps_time: impl Fn(f64) -> bool) {
        self.readings.retain(|reading| keeps_time(reading.time));
        for run in self.runs.values_mut() {
            run.samples.retain(|sample| keeps_time(sample.time));
        }
    }

    /// Keeps the newest `max_count` endings, OOM kills before any other, and as many OOM events.
    pub(super) fn limit_endings(&mut self, max_count: usize) {
        let rank = |ending: &Sample| (identity::is_oom_exit(&ending.workload), ending.time as u64);
        let endings = self.runs.values().filter_map(|run| run.ending.as_deref());
        if let Some(least) = nth_largest(endings.map(rank).collect(), max_count) {
            self.runs.retain(|_, run| run.ending.as_ref().is_none_or(|one| rank(one) > least));
        }
        let times = self.kills.values().map(|kill| kill.time as u64);
        if let Some(least) = nth_largest(times.collect(), max_count) {
            self.kills.retain(|_, kill| kill.time as u64 > least);
        }
    }

    pub(super) fn sample_count(&self) -> usize {
        self.readings.iter().map(|reading| reading.sample_count).sum()
    }

    pub(super) fn earliest(&self) -> Option<f64> {
        Some(self.readings.first()?.time)
    }

    pub(super) fn latest(&self) -> Option<f64> {
        Some(self.readings.last()?.time)
    }

    /// The readings at or before `time`.
    pub(super) fn readings_by(&self, time: f64) -> &[Reading] {
        &self.readings[..self.readings.partition_point(|reading| reading.time <= time)]
    }

    /// The processes of a workload and of the cgroups beneath it, such as a job's steps.
    pub(super) fn processes(&self, outer: &Workload, reading: &Reading) -> Option<Processes> {
        let runs = self.runs.values().filter(|run| identity::is_within(&run.workload, outer));
        let parts = runs.filter_map(|run| run.sample_at(reading)?.processes.as_deref());
        let parts: Vec<_> = parts.collect();
        (!parts.is_empty()).then(|| Processes::merge(&parts, reading.time))
    }
}

/// Counts from zero.
fn nth_largest<T: Ord + Copy>(mut values: Vec<T>, index: usize) -> Option<T> {
    (index < values.len()).then(|| *values.select_nth_unstable_by(index, |a, b| b.cmp(a)).1)
}
