//! One workload over time: the JSON of `/api/v1/usage/ID`, which `top` reads back.

use std::collections::BTreeSet;
use std::sync::Arc;

use gaugelet_model::snapshot::{Workload, WorkloadId, attribute};
use serde::{Deserialize, Serialize};

use super::clock::{self, DAY, HOUR, MINUTE};
use super::events::{Event, events};
use super::figures::Figures;
use super::lookup::{Lookup, SLACK};
use super::moment::Moment;
use super::ooms::{self, Explanation};
use super::past::{Query, Search, Times};
use super::processes::Processes;
use super::row::Row;
use super::runs::Runs;
use super::series::Series;
use super::status::Status;
use super::timeline::{Kill, Run, Timeline};
use super::view::KILLS_SHOWN_FOR;
use super::{gaps, identity};

/// The spans that the views offer, in seconds. With none, the charts fit the workload's life.
pub const SPANS: [(&str, f64); 6] = [
    ("5m", 5.0 * MINUTE),
    ("15m", 15.0 * MINUTE),
    ("1h", HOUR),
    ("6h", 6.0 * HOUR),
    ("1d", DAY),
    ("7d", 7.0 * DAY),
];
/// How many readings a chart takes from the history.
const POINTS: usize = 360;
/// Of one container, with their OOM events.
const MAX_RUNS: usize = 500;
/// The cgroups beneath a workload that are read for an OOM kill's explanation.
const MAX_RELATIVES: usize = 100;
/// How far back the explanation of an OOM kill looks.
const GROWTH_SECONDS: f64 = 15.0 * MINUTE;

/// Times are in Unix seconds.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Detail {
    pub moment: Moment,
    /// Its last run by that moment.
    pub workload: Row,
    /// Of its last OOM kill.
    pub oom: Option<Explanation>,
    /// The ends of the time axis.
    pub from: f64,
    pub to: f64,
    #[serde(flatten)]
    pub series: Series,
    /// The series' times, counted back from now.
    pub seconds_ago: Vec<f32>,
    /// The start and the end of each stretch in which nothing was recorded.
    pub gaps: Vec<[f64; 2]>,
    pub events: Vec<Event>,
    /// `None` until they have been listed.
    pub processes: Option<Processes>,
}

impl Detail {
    pub(super) fn new(mut lookup: Lookup<'_>, id: &str, span: Option<f64>) -> Option<Detail> {
        let target = lookup.find(id)?;
        // A link to a run that ended long ago is about that run, and not about today's of its name.
        let ended_at = identity::number(&target, attribute::ENDED_AT).unwrap_or(f64::INFINITY);
        let is_old = lookup.moment.time - ended_at > HOUR;
        let mut horizon = if is_old { ended_at + SLACK } else { lookup.moment.horizon() };

        let attributes = identity::lasting_attributes(&target);
        let search = Search { attributes, to: Some(horizon), limit: MAX_RUNS, ..Search::default() };
        let found = lookup.search(search);
        let mut known = lookup.seen.clone();
        known.add_found(&found.value);
        if is_old {
            let starts = known.runs_of(&target, horizon).runs.into_iter().map(Run::began);
            let later_starts = starts.filter(|start| *start > ended_at);
            horizon = later_starts.map(f64::next_down).fold(horizon, f64::min);
        }
        let known = known.runs_of(&target, horizon);
        let end = horizon.min(lookup.moment.time);
        let window = span.map_or_else(|| fitting_window(&known, end), |span| [end - span, end]);

        let stored = found.value.iter().filter(|one| !identity::is_oom_event(&one.workload));
        let stored = stored.filter(|one| one.ended.is_none_or(|ended| ended >= window[0]));
        let numbers = stored.map(|one| one.workload.id).collect();
        let mut timeline = lookup.stretch(window, POINTS, Some(numbers));
        timeline.add_found(&found.value);
        let runs = timeline.runs_of(&target, horizon);
        let gaps = gaps_within(&timeline, window, lookup.moment.earliest);
        let series = Series::new(&runs.runs, &gaps, window);

        let recent_kill = runs.kills.last().filter(|kill| end - kill.time < KILLS_SHOWN_FOR);
        let oom = recent_kill.map(|kill| explain(&mut lookup, &runs, kill));
        let (mut workload, processes) = last_state(&mut lookup, &target, &runs, horizon);
        workload.id = lookup.seen.runs.get(&workload.uid).map_or(0, |run| run.workload.id);
        let now = clock::now();
        Some(Detail {
            seconds_ago: series.times.iter().map(|time| (now - time) as f32).collect(),
            events: events(&runs, window),
            moment: lookup.moment,
            from: window[0],
            to: window[1],
            workload,
            oom,
            series,
            gaps,
            processes,
        })
    }
}

/// The last hour of the runs' lives, or more to reach an OOM kill, with a margin for the events.
fn fitting_window(runs: &Runs<'_>, end: f64) -> [f64; 2] {
    let last_kill = runs.kills.last().map(|kill| kill.time);
    let ended = match runs.runs.last() {
        Some(run) => run.ending_by(end + SLACK).map(|ending| ending.time),
        None => last_kill,
    };
    let to = ended.unwrap_or(end);
    let recent_kill = last_kill.filter(|time| to - time < KILLS_SHOWN_FOR);
    let earliest = (to - HOUR).min(recent_kill.map_or(to, |time| time - GROWTH_SECONDS));
    let shown = runs.runs.iter().find(|run| run.ending_by(earliest).is_none());
    // What came before the first reading would be an empty part of the chart.
    let began = shown.map_or(to, |run| run.began().max(run.first_seen - MINUTE));
    let from = began.max(earliest).min(to - if ended.is_some() { 2.0 } else { 20.0 });
    let margin = (to - from) / 20.0;
    [from - margin, if ended.is_some() { to + margin } else { to }]
}

fn gaps_within(timeline: &Timeline, [from, to]: [f64; 2], earliest: Option<f64>) -> Vec<[f64; 2]> {
    let mut gaps: Vec<_> = timeline.gaps().collect();
    gaps.extend(earliest.map(|earliest| [from, earliest]));
    // The query has no reading from before a gap that began ahead of the window, or from after one.
    let usual = gaps::interval(&timeline.readings).unwrap_or(f64::INFINITY);
    let first = timeline.earliest().filter(|first| first - from > 3.0 * usual);
    gaps.extend(first.filter(|_| earliest < Some(from)).map(|first| [from, first]));
    let last = timeline.latest().filter(|last| *last < to && timeline.is_gap_until(to));
    gaps.extend(last.map(|last| [last, to]));
    let clipped = gaps.into_iter().map(|[start, end]| [start.max(from), end.min(to)]);
    let mut gaps: Vec<_> = clipped.filter(|[start, end]| start < end).collect();
    gaps.sort_by(|one, other| one[0].total_cmp(&other[0]));
    gaps
}

/// The last run's row, and its processes at its last reading.
fn last_state(
    lookup: &mut Lookup<'_>,
    target: &Arc<Workload>,
    runs: &Runs<'_>,
    horizon: f64,
) -> (Row, Option<Processes>) {
    let time = lookup.moment.time;
    let Some(run) = runs.runs.last() else {
        let status = match runs.kills.last() {
            Some(kill) => Status::of_ended(target, kill.time, time),
            None => Status::of_live(target, time),
        };
        return (Row::new(target, Figures::default(), status, runs, time), None);
    };
    let ending = run.ending_by(horizon);
    let last_time = ending.map_or(time, |ending| ending.time);
    let mut processes = processes_by(&lookup.seen, run, last_time);
    let mut timeline = lookup.seen.clone();
    if processes.is_none() {
        let within = |inner: &Workload| identity::is_within(inner, &run.workload);
        let numbers = lookup.numbers([last_time - SLACK, last_time], within);
        let stored = lookup.stored_by(last_time, Some(numbers));
        processes = processes_by(&stored, run, last_time);
        if !lookup.has_seen(last_time) {
            timeline = stored;
        }
    }
    if let Some(ending) = ending {
        let status = Status::of_ended(&ending.workload, ending.time, time);
        return (Row::new(&ending.workload, ending.figures, status, runs, time), processes);
    }
    let reading = timeline.readings_by(time).last().filter(|_| !timeline.is_gap_until(time));
    let same_run = timeline.runs.get(&identity::uid(&run.workload));
    let sample = same_run.zip(reading).and_then(|(run, reading)| run.sample_at(reading));
    let (workload, figures) =
        sample.map_or((&run.workload, Figures::default()), |one| (&one.workload, one.figures));
    (Row::new(workload, figures, Status::of_live(workload, time), runs, time), processes)
}

/// At the last two readings only. The very last may have come after the processes had gone.
fn processes_by(timeline: &Timeline, run: &Run, time: f64) -> Option<Processes> {
    let readings = timeline.readings_by(time).iter().rev().take(2);
    let mut in_life = readings.filter(|reading| reading.time >= run.began());
    in_life.find_map(|reading| timeline.processes(&run.workload, reading))
}

/// Reads the minutes around a kill closely, with the cgroups above and beneath its victim.
fn explain(lookup: &mut Lookup<'_>, runs: &Runs<'_>, kill: &Kill) -> Explanation {
    let victim = runs.victim(kill);
    let workload = victim.map_or(&kill.workload, |run| &run.workload);
    let began = victim.map_or(kill.time, Run::began).max(kill.time - GROWTH_SECONDS);
    let [from, to] = [began - SLACK, kill.time + SLACK];
    let around = [kill.time - SLACK, kill.time];
    let mut numbers: BTreeSet<WorkloadId> =
        lookup.numbers(around, |outer| identity::is_within(workload, outer));
    let inner = lookup.numbers(around, |inner| identity::is_within(inner, workload));
    numbers.extend(inner.into_iter().rev().take(MAX_RELATIVES));

    let times = Times::Range { from, to, step: 1.0 };
    let mut timeline =
        lookup.stored(Query { times, workloads: Some(numbers), has_processes: true });
    // The history is preferred, since it always has the processes. It may not have the kill yet.
    if timeline.latest().is_none_or(|latest| latest < kill.time) {
        timeline.append(&lookup.seen);
    }
    let victim = victim.map(|run| timeline.runs.get(&identity::uid(&run.workload)).unwrap_or(run));
    ooms::explain(kill, victim, &timeline, [from, to], &lookup.moment)
}
