//! Every workload at one moment: the JSON of `/api/v1/usage`, which `top` reads back.

use gaugelet_model::snapshot::attribute;
use serde::{Deserialize, Serialize};

use super::clock::{self, DAY, HOUR};
use super::columns::COLUMNS;
use super::figures::Figures;
use super::gaps;
use super::lookup::Lookup;
use super::moment::Moment;
use super::past::Search;
use super::row::Row;
use super::runs::Runs;
use super::status::Status;
use super::timeline::{Reading, Timeline};

/// How long an ended workload stays in the table, in seconds, and how long an OOM kill does.
const ENDINGS_SHOWN_FOR: f64 = HOUR;
pub const KILLS_SHOWN_FOR: f64 = DAY;
/// Of each of the two.
const MAX_FOUND: usize = 1000;

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct View {
    pub host: String,
    /// The recording's label.
    pub replay: Option<String>,
    /// Why there are no figures.
    pub error: Option<String>,
    #[serde(default)]
    pub moment: Moment,
    pub workloads: Vec<Row>,
}

impl View {
    pub(super) fn new(mut lookup: Lookup<'_>) -> View {
        let asked = lookup.moment.time;
        let mut timeline = if lookup.has_seen(asked) {
            lookup.seen.clone()
        } else {
            lookup.stored_by(asked, None)
        };
        let before = timeline.readings_by(asked);
        lookup.moment.interval = gaps::interval(before).or(gaps::interval(&timeline.readings));
        let reading = before.last().copied().filter(|_| !timeline.is_gap_until(asked));
        let error = reading.is_none().then(|| why_no_reading(before.last(), &lookup.moment));
        lookup.moment.time = reading.map_or(asked, |reading| reading.time);
        add_endings(&mut lookup, &mut timeline);

        let mut workloads = Vec::new();
        for mut runs in timeline.all_runs(lookup.moment.horizon()).into_values() {
            runs.kills.retain(|kill| lookup.moment.time - kill.time < KILLS_SHOWN_FOR);
            workloads.extend(rows(&runs, reading.as_ref(), &lookup.moment));
        }
        for row in &mut workloads {
            row.id = lookup.seen.runs.get(&row.uid).map_or(0, |run| run.workload.id);
        }
        workloads.sort_by_cached_key(|row| (row.status.ended, row.id, row.path.clone()));
        View { error, moment: lookup.moment, workloads, ..View::default() }
    }

    /// The whole machine's CPU and memory, in words.
    pub fn totals(&self) -> String {
        let root = self.workloads.iter().find(|row| row.kind == "root");
        let columns = COLUMNS.iter().filter(|column| ["cpu", "memory"].contains(&column.key));
        let known = columns.filter_map(|column| root?.describe(column));
        known.collect::<Vec<_>>().join(", ")
    }
}

fn why_no_reading(before: Option<&Reading>, moment: &Moment) -> String {
    match (before, moment.earliest) {
        (Some(last), _) => {
            let last = clock::short(last.time, moment.time);
            format!("nothing was recorded at this time; the last reading before it is from {last}")
        }
        (None, Some(earliest)) if moment.time < earliest => {
            format!("nothing was recorded before {}", clock::full(earliest))
        }
        (None, _) => "there is no reading".to_owned(),
    }
}

/// OOM kills have searches of their own, so that no number of other endings crowds them out.
fn add_endings(lookup: &mut Lookup<'_>, timeline: &mut Timeline) {
    let time = lookup.moment.time;
    for (attribute, shown_for) in [
        (None, ENDINGS_SHOWN_FOR),
        (Some(("kind", "oom")), KILLS_SHOWN_FOR),
        (Some((attribute::EXIT_REASON, "oom")), KILLS_SHOWN_FOR),
    ] {
        let attributes =
            attribute.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        let found = lookup.search(Search {
            attributes: attributes.collect(),
            from: Some(time - shown_for),
            to: Some(time),
            only_ended: true,
            limit: MAX_FOUND,
        });
        timeline.add_found(&found.value);
    }
}

/// A row for each of the `runs` that was live at the reading, or else one for the last that ended.
fn rows(runs: &Runs<'_>, reading: Option<&Reading>, moment: &Moment) -> Vec<Row> {
    let time = moment.time;
    let samples = runs.runs.iter().filter_map(|run| run.sample_at(reading?));
    let live: Vec<_> = samples
        .map(|sample| {
            let status = Status::of_live(&sample.workload, time);
            Row::new(&sample.workload, sample.figures, status, runs, time)
        })
        .collect();
    if !live.is_empty() {
        return live;
    }
    let ending = runs.runs.iter().rev().find_map(|run| run.ending_by(moment.horizon()));
    let (workload, ended_at) = match (ending, runs.kills.last()) {
        (Some(ending), kill) if kill.is_some() || time - ending.time < ENDINGS_SHOWN_FOR => {
            (&ending.workload, ending.time)
        }
        // With no reading, nothing says that the victim has gone.
        (None, Some(kill)) if reading.is_some() => (&kill.workload, kill.time),
        _ => return Vec::new(),
    };
    let status = Status::of_ended(workload, ended_at, time);
    vec![Row::new(workload, Figures::default(), status, runs, time)]
}
