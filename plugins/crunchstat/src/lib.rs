//! Arvados crunchstat: what each container, or the one watched workload, used in the last interval.

mod classic;
mod counters;
mod current;
mod sample;
mod series;
#[cfg(test)]
mod tests;
mod totals;

use std::time::UNIX_EPOCH;

use gaugelet_sdk::{Output, PerWorkload, Plugin, Result, Setup, Snapshot, Workload, block_io, cpu};
use serde::Deserialize;

use crate::counters::Step;
use crate::sample::{Readings, Sample};
use crate::series::Series;
use crate::totals::Totals;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Dialect {
    Classic,
    Current,
}

#[derive(Deserialize)]
struct Settings {
    dialect: Dialect,
    timestamp: bool,
    prefix: String,
    thresholds: Vec<String>,
    memory_limit: Option<f64>,
    whole_cpus: bool,
}

struct Crunchstat {
    settings: Settings,
    /// Rising.
    thresholds: Vec<u32>,
    readings: Readings,
    series: Series,
    histories: PerWorkload<History>,
}

#[derive(Default)]
struct History {
    /// The latest of each figure at a tick of the timer.
    at_last_tick: Option<Sample>,
    totals: Totals,
    gaps: Gaps,
}

/// When to warn of the figures that a watched workload lacks. A runtime makes a container's cgroups
/// one by one, so a first sample can lack what the next one has.
#[derive(Clone, Copy, Default, PartialEq)]
enum Gaps {
    #[default]
    AwaitingProcess,
    DueAtNextTick,
    Told,
}

/// A sample, beside the one of the tick before.
struct Interval<'a> {
    now: &'a Sample,
    before: Option<&'a Sample>,
}

impl<'a> Interval<'a> {
    fn steps(&self, of: fn(&Sample) -> &Option<counters::Counters>) -> Vec<Step<'a>> {
        let before = self.before.and_then(|before| of(before).as_ref());
        of(self.now).as_ref().map_or_else(Vec::new, |now| now.steps_since(before))
    }

    /// The seconds passed, and the change in the temporary space used. That is no counter, and may fall.
    fn temp_change(&self) -> Option<(f64, f64)> {
        let (now, before) = (self.now.temp?, self.before?.temp?);
        Some((counters::seconds_between(before.at, now.at)?, now.used - before.used))
    }
}

impl Gaps {
    /// True once for a watched workload: a tick after it was seen with a process, or else at its end.
    fn are_due(&mut self, snapshot: &Snapshot, workload: Workload<'_>) -> bool {
        let before = *self;
        *self = match before {
            _ if workload.watch().is_none() => before,
            _ if workload.ended_at().is_some() => Gaps::Told,
            _ if !snapshot.is_for_timer() => before,
            Gaps::AwaitingProcess if workload.attribute("watch.pid").is_none() => before,
            Gaps::AwaitingProcess => Gaps::DueAtNextTick,
            Gaps::DueAtNextTick | Gaps::Told => Gaps::Told,
        };
        *self == Gaps::Told && before != Gaps::Told
    }
}

impl Plugin for Crunchstat {
    type Settings = Settings;

    fn configure(settings: Settings, setup: &mut Setup) -> Result<Crunchstat> {
        let percent = |text: &String| {
            let percent = text.parse().ok().filter(|percent| (1..=100).contains(percent));
            percent.ok_or_else(|| {
                format!("setting `thresholds`: `{text}` is not a whole number from 1 to 100")
            })
        };
        let mut thresholds: Vec<u32> =
            settings.thresholds.iter().map(percent).collect::<Result<_, _>>()?;
        thresholds.sort_unstable();
        thresholds.dedup();
        if settings.memory_limit == Some(0.0) {
            return Err("setting `memory_limit`: it must be above zero".into());
        }
        let readings = Readings::new(setup, settings.dialect)?;
        block_io::skip_redundant(setup);
        if settings.dialect == Dialect::Classic {
            cpu::skip_redundant(setup);
        }
        Ok(Crunchstat {
            thresholds,
            readings,
            series: Series::new(setup)?,
            histories: PerWorkload::default(),
            settings,
        })
    }

    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
        let mut start = self.settings.prefix.clone();
        if self.settings.timestamp {
            start = format!(
                "{} {start}",
                humantime::format_rfc3339_nanos(UNIX_EPOCH + snapshot.unix_time())
            );
        }
        for workload in snapshot.workloads().chain(snapshot.ended()).filter(is_reported) {
            let mut sample = self.readings.sample(snapshot, workload);
            sample.memory_limit = self.settings.memory_limit.or(sample.memory_limit);
            // What is left in a cgroup after its last process says nothing about its peaks.
            if workload.is_new() && workload.ended_at().is_some() && workload.watch().is_none() {
                let [_cache, _swap, faults, _rss] = sample.memory;
                sample.memory = [None, None, faults, None];
            }
            let History { at_last_tick, totals, gaps } =
                self.histories.entry(workload, History::default);
            let mut remarks = totals.add(&sample, &self.thresholds);
            if gaps.are_due(snapshot, workload) {
                for warning in totals.gaps(!workload.path().is_empty(), self.settings.dialect) {
                    output.line(&format!("{start}{warning}"));
                }
            }
            if workload.ended_at().is_some() {
                remarks.extend(totals.lines());
            } else if snapshot.is_for_timer() {
                let interval = Interval { now: &sample, before: at_last_tick.as_ref() };
                self.series.report(workload, &interval, totals.peak_rss(), output);
                let mut lines = heading(&self.readings, self.settings.dialect, workload, &interval);
                match self.settings.dialect {
                    Dialect::Classic => classic::write(&interval, &mut lines),
                    Dialect::Current => {
                        current::write(&interval, self.settings.whole_cpus, &mut lines)
                    }
                }
                lines.iter().for_each(|line| output.line(&format!("{start}{line}")));
                at_last_tick.get_or_insert_default().update(sample);
            }
            if workload.watch().is_some() {
                remarks.iter().for_each(|remark| output.notice(remark));
            } else if !remarks.is_empty() {
                let name = workload.name().unwrap_or(workload.path());
                output.notice(&format!("{name}: {}", remarks.join("; ")));
            }
        }
        Ok(())
    }
}

fn is_reported(workload: &Workload<'_>) -> bool {
    workload.watch().is_some() || workload.container_id().is_some()
}

/// Says what the lines that follow are about: once for a watched workload, and each time where there are many.
fn heading(
    readings: &Readings,
    dialect: Dialect,
    workload: Workload<'_>,
    interval: &Interval<'_>,
) -> Vec<String> {
    let path = workload.path();
    let mut lines = Vec::new();
    match (workload.watch(), interval.before, dialect) {
        (Some(_), Some(_), _) => return lines,
        _ if path.is_empty() => {
            lines.push("notice: no cgroup; measuring the command's process tree".to_owned())
        }
        (_, _, Dialect::Classic) => lines.push(format!("Using cgroup {path}")),
        (None, _, Dialect::Current) => lines.push(format!("notice: reading stats from {path}")),
        (Some(_), None, Dialect::Current) => {}
    }
    if workload.watch().is_some() {
        readings.describe(workload, interval.now, &mut lines);
    }
    lines
}

gaugelet_sdk::export!(Crunchstat);
