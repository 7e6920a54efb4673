//! The runs of one container, unit or cgroup, with their OOM kills. A restart is a new workload,
//! but users think of it as the same one.

use std::collections::HashMap;
use std::sync::Arc;

use gaugelet_model::snapshot::Workload;

use super::figures::OOM_KILLS;
use super::identity;
use super::timeline::{Kill, Run, Timeline};

/// An OOM event and the ending that it caused are noticed within this many seconds of each other.
pub const SAME_KILL_SECONDS: f64 = 30.0;

/// Both lists are oldest first.
#[derive(Default)]
pub struct Runs<'a> {
    pub runs: Vec<&'a Run>,
    pub kills: Vec<Kill>,
}

impl Timeline {
    /// What had begun by `horizon`, by restart key.
    pub(super) fn all_runs(&self, horizon: f64) -> HashMap<Arc<str>, Runs<'_>> {
        let mut all = HashMap::<Arc<str>, Runs>::new();
        for run in self.runs.values().filter(|run| run.began() <= horizon) {
            all.entry(run.restart_key.clone()).or_default().runs.push(run);
        }
        for kill in self.kills.values().filter(|kill| kill.time <= horizon) {
            let key = identity::restart_key(&kill.workload).into();
            all.entry(key).or_default().kills.push(kill.clone());
        }
        for runs in all.values_mut() {
            runs.runs.sort_by(|one, other| one.began().total_cmp(&other.began()));
            runs.add_kills_without_event(horizon);
            runs.kills.sort_by(|one, other| one.time.total_cmp(&other.time));
        }
        all
    }

    pub(super) fn runs_of(&self, workload: &Workload, horizon: f64) -> Runs<'_> {
        self.all_runs(horizon).remove(&*identity::restart_key(workload)).unwrap_or_default()
    }
}

impl<'a> Runs<'a> {
    /// A runtime can say of an exit that it was an OOM kill, and yet send no event.
    fn add_kills_without_event(&mut self, horizon: f64) {
        let mut events: Vec<_> = self.kills.iter().map(|kill| kill.time).collect();
        events.sort_by(f64::total_cmp);
        for run in &self.runs {
            let Some(ending) = run.ending_by(horizon) else { continue };
            if !identity::is_oom_exit(&ending.workload) {
                continue;
            }
            let life = run.began()..=ending.time + SAME_KILL_SECONDS;
            match events.iter().position(|time| life.contains(time)) {
                Some(index) => _ = events.remove(index),
                None => {
                    self.kills.push(Kill { time: ending.time, workload: ending.workload.clone() })
                }
            }
        }
    }

    /// How many kills there have been over all the runs.
    pub fn kill_count(&self) -> f64 {
        // An event has its container's total. Kubernetes makes a new container for each restart.
        let mut totals = HashMap::<Option<&str>, f64>::new();
        for Kill { workload, .. } in &self.kills {
            let total = totals.entry(workload.attribute("container.created")).or_default();
            *total = total.max(identity::number(workload, "oom.kills").unwrap_or(0.0));
        }
        totals.values().sum::<f64>().max(self.kills.len() as f64)
    }

    /// The run that a kill hit. If the event names none, its successor may have begun meanwhile.
    pub fn victim(&self, kill: &Kill) -> Option<&'a Run> {
        let uid = kill.workload.attribute("oom.victim");
        if let Some(run) = self.runs.iter().find(|run| Some(&*identity::uid(&run.workload)) == uid)
        {
            return Some(run);
        }
        let was_there = |run: &&Run| {
            run.began() <= kill.time && run.ending_by(kill.time - SAME_KILL_SECONDS).is_none()
        };
        let shows_kill = |run: &&Run| {
            let last = run.ending.as_ref().or(run.samples.back());
            identity::is_oom_exit(&run.workload)
                || last.is_some_and(|last| last.figures.get(OOM_KILLS) > Some(0.0))
        };
        let mut candidates = self.runs.iter().copied().rev().filter(was_there);
        candidates.clone().find(shows_kill).or_else(|| candidates.next())
    }
}
