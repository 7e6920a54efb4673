//! Why a workload was OOM-killed, in words. Each statement rests on a reading, and what no reading
//! shows is called unknown.

use std::path::Path;

use gaugelet_manifest::units::format_size;
use serde::{Deserialize, Serialize};

use super::figures::{
    LIMIT_OOMS, LIMIT_REACHED, MACHINE_MEMORY, MEMORY, MEMORY_LIMIT, MEMORY_PEAK,
};
use super::moment::Moment;
use super::runs::SAME_KILL_SECONDS;
use super::timeline::{Kill, Run, Sample, Timeline};
use super::{clock, identity};

/// A kill is noticed a moment late, so a reading this many seconds before may count it already.
const NOTICE_SECONDS: f64 = 2.0;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Explanation {
    /// In Unix seconds.
    pub time: f64,
    /// A few sentences: when, at what limit, how the memory grew, and the largest process.
    pub text: String,
    /// The limit that was reached, if that was not the workload's own.
    pub other_limit_bytes: Option<f64>,
}

/// `timeline` has the victim and the cgroups above and beneath it, within `window`.
pub(super) fn explain(
    kill: &Kill,
    victim: Option<&Run>,
    timeline: &Timeline,
    window: [f64; 2],
    moment: &Moment,
) -> Explanation {
    let ending = victim.and_then(|run| run.ending.as_deref());
    let ending = ending.filter(|ending| (ending.time - kill.time).abs() < SAME_KILL_SECONDS);
    // The event may have been noticed after the end.
    let time = ending.map_or(kill.time, |ending| ending.time.min(kill.time));
    let is_fatal = ending.is_some_and(|ending| identity::is_oom_exit(&ending.workload));
    let subject = if is_fatal { "OOM-killed" } else { "A process was OOM-killed" };
    let when = format!("{subject} at {}", moment.describe_earlier(time));
    let (cause, other_limit_bytes) = match victim.and_then(|run| cause(run, timeline, time)) {
        Some((cause, limit)) => (format!("{when}, {cause}."), limit),
        None => (format!("{when}. {}", unknown_cause(kill, victim, time)), None),
    };
    let rest = match victim {
        Some(run) => format!("{} {}", growth(run, window[0], time), processes(run, timeline, time)),
        None => "There is no reading of its memory or its processes.".to_owned(),
    };
    Explanation { time, text: format!("{cause} {rest}"), other_limit_bytes }
}

fn size(bytes: f64) -> String {
    format_size(bytes as u64)
}

/// The first reading from the kill on. An ending that is not final has readings from before it.
fn reading_after(run: &Run, time: f64) -> Option<&Sample> {
    let is_final = |ending: &&Sample| identity::is_final(&ending.workload);
    let sample = run.samples.iter().find(|sample| sample.time >= time).map(|sample| &**sample);
    sample.or(run.ending.as_deref().filter(is_final)).filter(|sample| !sample.figures.is_empty())
}

/// Whether memory ran out at this cgroup's limit or beneath it. Only v2 counts that.
fn ran_out(run: &Run, time: f64) -> Option<bool> {
    let before = run.sample_by(time - NOTICE_SECONDS).and_then(|one| one.figures.get(LIMIT_OOMS));
    Some(reading_after(run, time)?.figures.get(LIMIT_OOMS)? > before.unwrap_or(0.0))
}

enum Limit {
    Reached(f64),
    /// There is none, or the memory stayed below it.
    NotReached,
    Unknown,
}

fn limit_of(run: &Run, time: f64) -> Limit {
    let Some(Sample { figures, .. }) = reading_after(run, time).or(run.sample_by(time)) else {
        return Limit::Unknown;
    };
    let Some(limit) = figures.get(MEMORY_LIMIT) else {
        let is_read = figures.get(MEMORY).or(figures.get(MEMORY_PEAK)).is_some();
        return if is_read { Limit::NotReached } else { Limit::Unknown };
    };
    let after = reading_after(run, time);
    let peaked = after.and_then(|after| after.figures.get(LIMIT_REACHED)).map(|flag| flag > 0.0);
    match (ran_out(run, time), peaked) {
        (Some(false), _) | (_, Some(false)) => Limit::NotReached,
        (None, None) => Limit::Unknown,
        _ => Limit::Reached(limit),
    }
}

/// The clause that names the limit, and that limit if it is not the victim's own.
fn cause(victim: &Run, timeline: &Timeline, time: f64) -> Option<(String, Option<f64>)> {
    let own = limit_of(victim, time);
    if let Limit::Reached(limit) = own {
        return Some((format!("after it reached its own memory limit of {}", size(limit)), None));
    }
    let path = identity::path(&victim.workload);
    let is_relative = |run: &&Run| {
        identity::path(&run.workload) != path
            && run.began() <= time
            && run.ending_by(time - SAME_KILL_SECONDS).is_none()
            && (identity::is_within(&victim.workload, &run.workload)
                || identity::is_within(&run.workload, &victim.workload))
    };
    // The innermost limit is the first to be reached.
    let mut relatives: Vec<_> = timeline.runs.values().filter(is_relative).collect();
    relatives.sort_by_key(|run| std::cmp::Reverse(identity::path(&run.workload)));
    let mut is_all_clear = matches!(own, Limit::NotReached) && ran_out(victim, time) != Some(true);
    for run in &relatives {
        let other = identity::path(&run.workload);
        let place = if other.len() < path.len() { "above" } else { "beneath" };
        match limit_of(run, time) {
            // While its own is unknown, another limit may have been reached for another reason.
            Limit::Reached(_) if matches!(own, Limit::Unknown) => return None,
            Limit::Reached(limit) => {
                let limit_text = size(limit);
                let cause = format!(
                    "after the cgroup {other} {place} it reached its limit of {limit_text}"
                );
                return Some((cause, Some(limit)));
            }
            Limit::Unknown => is_all_clear = false,
            Limit::NotReached => {}
        }
    }
    let run_at = |path: &Path| relatives.iter().find(|run| path == identity::path(&run.workload));
    if !is_all_clear || !Path::new(path).ancestors().skip(1).all(|above| run_at(above).is_some()) {
        return None;
    }
    let root = run_at(Path::new("/"))?;
    let memory = root.samples.back().and_then(|sample| sample.figures.get(MACHINE_MEMORY));
    let amount = memory.map(|bytes| format!(" of {}", size(bytes))).unwrap_or_default();
    Some((format!("with no cgroup at its limit, which leaves the machine's memory{amount}"), None))
}

fn unknown_cause(kill: &Kill, victim: Option<&Run>, time: f64) -> String {
    let last = victim.and_then(|run| run.sample_by(time).or(run.ending.as_deref()));
    let as_set =
        identity::number(&kill.workload, "container.memory_bytes").filter(|set| *set > 0.0);
    match last.and_then(|last| last.figures.get(MEMORY_LIMIT)).or(as_set) {
        Some(limit) => {
            format!(
                "Its own memory limit was {}, but no reading shows which limit was reached.",
                size(limit)
            )
        }
        None => "No reading shows which limit was reached.".to_owned(),
    }
}

fn growth(run: &Run, from: f64, time: f64) -> String {
    let before = run.samples.iter().filter(|sample| (from..time).contains(&sample.time));
    let points = before.filter_map(|sample| Some((sample.time, sample.figures.get(MEMORY)?)));
    let readings =
        describe_growth(&Vec::from_iter(points), time).unwrap_or_else(
            || match identity::started_at(&run.workload)
                .map(|started| clock::duration(time - started))
            {
                Some(life) => format!("It had run for {life}, with no reading in that time"),
                None => "There is no reading from before the kill".to_owned(),
            },
        );
    match reading_after(run, time).and_then(|after| after.figures.get(MEMORY_PEAK)) {
        Some(peak) => format!("{readings}; the kernel's peak was {}.", size(peak)),
        None => format!("{readings}."),
    }
}

/// `points` are times and bytes. Memory often stays at its limit for a while before a kill.
fn describe_growth(points: &[(f64, f64)], kill_time: f64) -> Option<String> {
    let &(last_time, last) = points.last()?;
    let &(low_time, low) = points.iter().rev().min_by(|one, other| one.1.total_cmp(&other.1))?;
    let before = clock::duration(kill_time - last_time);
    if last <= 1.1 * low {
        return Some(format!(
            "Its memory was {} at the last reading, {before} before the kill",
            size(last)
        ));
    }
    let level = points.iter().rev().take_while(|(_, bytes)| *bytes >= 0.99 * last);
    let &(level_time, _) = level.last()?;
    let took = clock::duration(level_time - low_time);
    let stayed = if level_time < last_time { "and stayed there " } else { "" };
    let [low, last] = [low, last].map(size);
    Some(format!(
        "Its memory grew from {low} to {last} in {took}, {stayed}until {before} before the kill"
    ))
}

/// The kernel picks its victim by size, but no reading says which process it picked.
fn processes(run: &Run, timeline: &Timeline, time: f64) -> String {
    let readings = timeline.readings_by(time).iter().rev().filter(|one| one.time < time).take(2);
    let mut in_life = readings.filter(|reading| reading.time >= run.began());
    let listed = in_life.find_map(|reading| timeline.processes(&run.workload, reading));
    match listed.as_ref().and_then(|listed| listed.largest.first()) {
        Some(largest) => format!(
            "Its largest process was {} (pid {}), with {}.",
            largest.name,
            largest.pid,
            format_size(largest.rss_bytes)
        ),
        None => "Its processes were not listed before the kill.".to_owned(),
    }
}
