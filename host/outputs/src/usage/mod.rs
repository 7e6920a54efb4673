//! What each workload uses, now or at any earlier time, for `top` and the page.
//!
//! All figures come from the `summary` plugin, run on the machine by the `sampler` or on stored
//! readings by a [`Past`]. Either way they fill a [`Timeline`]. A `lookup` joins the two, and from
//! that come the table, a [`View`], and one workload's [`Detail`].

mod cache;
mod charts;
pub mod clock;
mod columns;
mod detail;
mod events;
mod figures;
mod gaps;
mod identity;
mod listing;
mod lookup;
mod moment;
mod ooms;
mod past;
mod processes;
mod row;
mod runs;
mod sampler;
mod series;
mod status;
#[cfg(test)]
mod tests;
mod timeline;
mod view;

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use gaugelet_model::report::Reporter;
use gaugelet_util::text::hostname;

use self::cache::CachedPast;
pub use self::charts::{Chart, Line, Stroke};
pub use self::columns::{COLUMNS, Column, LIMITS, NOT_MEASURED};
pub use self::detail::{Detail, SPANS};
pub use self::events::{Event, EventKind};
pub use self::listing::{Listing, trouble_notice};
use self::lookup::Lookup;
pub use self::moment::Moment;
pub use self::past::{Past, Query, Search, Stored, TimelineBuilder, Times};
pub use self::processes::Processes;
pub use self::row::Row;
use self::sampler::Sampler;
pub use self::sampler::{StartSummary, WITH_PROCESSES};
pub use self::series::Series;
pub use self::status::Status;
pub use self::timeline::{Collected, Timeline};
pub use self::view::View;

/// The answer when [`Usage::detail`] has none.
pub const UNKNOWN_WORKLOAD: &str =
    "no workload has that uid, number or name; it may have ended before the history begins";

/// The seconds that the small charts in the page's table span, at most.
const TREND_SECONDS: f64 = 900.0;
/// How many samples those charts may take from the history, and how many for each.
const MAX_TREND_SAMPLES: usize = 6000;
const MAX_TREND_POINTS: usize = 90;

/// Its answers block on the history, so they are asked for off the runtime's threads.
pub struct Usage {
    source: Source,
    /// The history, or why there is none. A recording needs neither.
    past: Result<CachedPast, Option<String>>,
}

enum Source {
    Live(Box<Sampler>),
    /// All of a recording. For a replay of the history, the timeline is empty.
    Replay {
        label: String,
        timeline: Timeline,
    },
}

/// The small charts of some rows, in the order of those.
pub struct Trends {
    pub from: f64,
    pub to: f64,
    pub series: Vec<Series>,
}

impl Usage {
    pub fn live(
        reporter: Arc<dyn Reporter>,
        start_summary: StartSummary,
        interval: Duration,
        past: Result<Box<dyn Past>>,
    ) -> Usage {
        let source = Source::Live(Sampler::new(reporter, start_summary, interval).into());
        Usage { source, past: past.map(CachedPast::new).map_err(|why| Some(format!("{why:#}"))) }
    }

    pub fn of_recording(label: String, timeline: Timeline) -> Usage {
        Usage { source: Source::Replay { label, timeline }, past: Err(None) }
    }

    pub fn of_history(label: String, past: Box<dyn Past>) -> Usage {
        let source = Source::Replay { label, timeline: Timeline::default() };
        Usage { source, past: Ok(CachedPast::new(past)) }
    }

    fn sampler(&self) -> Option<&Sampler> {
        if let Source::Live(sampler) = &self.source { Some(sampler) } else { None }
    }

    /// Counts as a look, and so starts the sampling. Returns false if the first sample is overdue.
    pub async fn wait_for_figures(&self) -> bool {
        let Some(sampler) = self.sampler() else { return true };
        sampler.wait_for_figures().await
    }

    /// Samples whenever somebody looks.
    pub async fn run(&self) -> Infallible {
        let Some(sampler) = self.sampler() else { return std::future::pending().await };
        loop {
            sampler.serve_viewers().await;
            if let Ok(past) = &self.past {
                past.clear();
            }
        }
    }

    /// The label of what is replayed.
    pub fn replay(&self) -> Option<String> {
        match &self.source {
            Source::Live(sampler) => sampler.reporter.status().replay,
            Source::Replay { label, .. } => Some(label.clone()),
        }
    }

    fn lookup(&self, at: Option<f64>) -> Lookup<'_> {
        let seen = match &self.source {
            Source::Live(sampler) => sampler.seen(),
            Source::Replay { timeline, .. } => timeline.clone(),
        };
        Lookup::new(seen, self.past.as_ref().map_err(Clone::clone), at, self.replay().is_none())
    }

    /// Every workload at the last reading by `at`, which is in Unix seconds.
    pub fn view(&self, at: Option<f64>) -> View {
        let view = View::new(self.lookup(at));
        let sampler = self.sampler().filter(|_| view.moment.is_latest());
        let error = sampler.and_then(Sampler::error).or(view.error);
        View { host: hostname(), replay: self.replay(), error, ..view }
    }

    /// One workload over the `span` of seconds up to `at`. `id` is its `uid`, number or name.
    pub fn detail(&self, id: &str, at: Option<f64>, span: Option<f64>) -> Option<Detail> {
        let detail = Detail::new(self.lookup(at), id, span)?;
        if let Some(sampler) = self.sampler().filter(|_| detail.moment.is_latest()) {
            sampler.list_processes();
        }
        Some(detail)
    }

    pub fn trends(&self, view: &View, rows: &[&Row]) -> Trends {
        let to = view.moment.time;
        let mut lookup = self.lookup(Some(to));
        let window = [to - TREND_SECONDS, to];
        // The rows of a live table change at each refresh, so one answer about all serves better.
        let uids: HashSet<_> = rows.iter().map(|row| row.uid.as_str()).collect();
        let numbers = (!view.moment.is_now)
            .then(|| lookup.numbers([to, to], |workload| uids.contains(&*identity::uid(workload))));
        let live = view.workloads.iter().filter(|row| !row.status.ended);
        let count = numbers.as_ref().map_or_else(|| live.count(), |numbers| numbers.len());
        let points =
            (MAX_TREND_SAMPLES / count.max(1).next_power_of_two()).clamp(2, MAX_TREND_POINTS);
        let timeline = lookup.stretch(window, points, numbers);
        let from = timeline.earliest().unwrap_or(to).clamp(window[0], to - 20.0);
        let gaps: Vec<_> = timeline.gaps().collect();
        let runs = rows.iter().map(|row| Vec::from_iter(timeline.runs.get(&row.uid)));
        Trends {
            from,
            to,
            series: runs.map(|runs| Series::new(&runs, &gaps, [from, to])).collect(),
        }
    }
}
