//! Gathering the timelines for one answer, from what has been seen and from the history.

use std::collections::BTreeSet;
use std::sync::Arc;

use gaugelet_model::snapshot::{Workload, WorkloadId, attribute};

use super::cache::{Answer, CachedPast};
use super::clock::MINUTE;
use super::figures::Figures;
use super::identity;
use super::moment::Moment;
use super::past::{Query, Search, Stored, Times};
use super::timeline::Timeline;

/// An ending is stored with the next reading, so a query goes this far beyond its time.
pub const SLACK: f64 = MINUTE;
/// Enough for rates, and to tell the usual interval from a gap.
const READINGS_OF_A_MOMENT: usize = 4;

pub struct Lookup<'a> {
    /// The live samples, or a whole recording.
    pub seen: Timeline,
    past: Option<&'a CachedPast>,
    pub moment: Moment,
}

impl<'a> Lookup<'a> {
    /// `past` is the history, or why there is none. With no `at`, the moment is the latest.
    pub fn new(
        seen: Timeline,
        past: Result<&'a CachedPast, Option<String>>,
        at: Option<f64>,
        is_live: bool,
    ) -> Lookup<'a> {
        let (stored, history_note) = match past.as_ref().map(|cached| cached.past.span()) {
            Ok(Ok(span)) => (span, None),
            Ok(Err(error)) => (None, Some(format!("The history cannot be read: {error:#}"))),
            Err(reason) => (None, reason.as_ref().map(|reason| format!("No history: {reason}"))),
        };
        let earliest = stored.map(|[first, _]| first).into_iter().chain(seen.earliest());
        let latest = seen.latest().or(stored.map(|[_, last]| last));
        let moment = Moment::new(at, earliest.reduce(f64::min), latest, is_live, history_note);
        Lookup { seen, past: past.ok().filter(|_| stored.is_some()), moment }
    }

    fn note<T>(&mut self, answer: &Answer<T>) {
        if let Some(fault) = &answer.fault {
            self.moment.history_note = Some(format!("A part of the history is missing: {fault}"));
        }
    }

    /// The times are widened to whole minutes, so that the next refresh asks the same.
    pub fn search(&mut self, search: Search) -> Arc<Answer<Vec<Stored>>> {
        let Some(past) = self.past else {
            return Arc::new(Answer { value: Vec::new(), fault: None });
        };
        let from = search.from.map(|from| (from / MINUTE).floor() * MINUTE);
        let to = search.to.map(|to| ((to + SLACK) / MINUTE).ceil() * MINUTE);
        let answer = past.search(&Search { from, to, ..search });
        self.note(&answer);
        answer
    }

    /// The numbers in the history of the workloads that lived in a stretch, and that `keeps` accepts.
    pub fn numbers(
        &mut self,
        [from, to]: [f64; 2],
        keeps: impl Fn(&Workload) -> bool,
    ) -> BTreeSet<WorkloadId> {
        let search = Search { from: Some(from), to: Some(to), limit: 15_000, ..Search::default() };
        let found = self.search(search);
        let workloads = found.value.iter().map(|stored| &*stored.workload);
        let kept =
            workloads.filter(|workload| !identity::is_oom_event(workload) && keeps(workload));
        kept.map(|workload| workload.id).collect()
    }

    /// Only what the history has.
    pub fn stored(&mut self, query: Query) -> Timeline {
        let has_workloads = query.workloads.as_ref().is_none_or(|some| !some.is_empty());
        let Some(past) = self.past.filter(|_| has_workloads) else { return Timeline::default() };
        let answer = past.replay(&query);
        self.note(&answer);
        answer.value.clone()
    }

    /// The history's last readings by `time`.
    pub fn stored_by(&mut self, time: f64, workloads: Option<BTreeSet<WorkloadId>>) -> Timeline {
        let times = Times::Last { time, count: READINGS_OF_A_MOMENT };
        self.stored(Query { times, has_processes: workloads.is_some(), workloads })
    }

    pub fn has_seen(&self, time: f64) -> bool {
        self.past.is_none() || self.seen.earliest().is_some_and(|earliest| earliest <= time)
    }

    /// A stretch of time: about `points` readings from the history, and then those that were seen.
    pub fn stretch(
        &mut self,
        [from, to]: [f64; 2],
        points: usize,
        workloads: Option<BTreeSet<WorkloadId>>,
    ) -> Timeline {
        let mut timeline = Timeline::default();
        if !self.has_seen(from) {
            let step = ((to - from) / points as f64).ceil().max(1.0);
            // It begins early, so that the first point has rates, and moves only now and then.
            let unit = (2.0 * step).max(MINUTE);
            let from = ((from / unit).floor() - 1.0) * unit;
            let to = self.seen.earliest().unwrap_or(f64::INFINITY).min(to + SLACK);
            let times = Times::Range { from, to, step };
            timeline = self.stored(Query { times, workloads, has_processes: false });
        }
        timeline.append(&self.seen);
        timeline
    }

    /// Finds a workload by its `uid`, its number in this process, or its container's name.
    pub fn find(&mut self, id: &str) -> Option<Arc<Workload>> {
        if let Some(run) = self.seen.runs.get(id) {
            return Some(run.workload.clone());
        }
        if let Some(kill) = self.seen.kills.get(id) {
            return Some(kill.workload.clone());
        }
        let seen = self.seen.runs.values().map(|run| &run.workload);
        let number = id.parse().ok();
        let is_it = |workload: &&Arc<Workload>| {
            Some(workload.id) == number || workload.attribute("container.name") == Some(id)
        };
        if let Some(workload) = seen.filter(is_it).max_by_key(|workload| workload.id) {
            return Some(workload.clone());
        }
        [attribute::UID, "container.name"].into_iter().find_map(|name| {
            let attributes = vec![(name.to_owned(), id.to_owned())];
            let found = self.search(Search { attributes, limit: 1, ..Search::default() });
            Some(found.value.first()?.workload.clone())
        })
    }
}

impl Timeline {
    /// Adds workloads that a search has found, which have no figures.
    pub(super) fn add_found(&mut self, found: &[Stored]) {
        for Stored { workload, first_seen, ended } in found {
            if !identity::is_oom_event(workload) {
                self.run_of(workload, *first_seen);
            }
            if let Some(ended) = ended {
                self.add_ending(workload, *ended, Figures::default());
            }
        }
    }
}
