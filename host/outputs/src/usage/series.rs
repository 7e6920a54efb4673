//! A workload's figures over time, over all its runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::columns::COLUMNS;
use super::figures::{CPU_LIMIT, Figures, MEMORY_LIMIT, MEMORY_PEAK, RATES};
use super::identity;
use super::timeline::Run;

/// A recording can have far more readings than a chart has room for.
const MAX_POINTS: usize = 1500;

/// Each list has a value for each of `times`. A missing value breaks the line.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Series {
    /// In Unix seconds, oldest first.
    #[serde(default)]
    pub times: Vec<f64>,
    pub figures: BTreeMap<String, Vec<Option<f32>>>,
}

impl Series {
    pub(super) fn new(runs: &[&Run], gaps: &[[f64; 2]], [from, to]: [f64; 2]) -> Series {
        let is_shown = |time: f64| (from..=to).contains(&time);
        let samples = runs.iter().flat_map(|run| &run.samples);
        let stride = samples.filter(|sample| is_shown(sample.time)).count() / MAX_POINTS + 1;
        let mut points = Vec::new();
        for run in runs {
            points.extend(points_of(run, stride));
        }
        let inner_gaps = gaps.iter().filter(|[start, end]| from < *start && *end < to);
        points.extend(inner_gaps.map(|[start, end]| ((start + end) / 2.0, Figures::default())));
        points.retain(|(time, _)| is_shown(*time));
        points.sort_by(|(one, _), (other, _)| one.total_cmp(other));

        let mut figures = BTreeMap::new();
        let columns = COLUMNS.iter().map(|column| column.figure);
        for name in columns.chain(RATES).chain([CPU_LIMIT, MEMORY_LIMIT, MEMORY_PEAK]) {
            let value = |(_, figures): &(f64, Figures)| Some(figures.get(name)? as f32);
            figures.entry(name.to_owned()).or_insert_with(|| points.iter().map(value).collect());
        }
        Series { times: points.iter().map(|(time, _)| *time).collect(), figures }
    }

    /// The unbroken stretches of one figure, as times and values.
    pub fn stretches(&self, figure: &str) -> Vec<Vec<(f64, f64)>> {
        let values = self.figures.get(figure).into_iter().flatten();
        let points = self.times.iter().zip(values);
        let points = points.map(|(time, value)| Some((*time, f64::from((*value)?))));
        let points: Vec<_> = points.collect();
        let stretches = points.split(Option::is_none).filter(|stretch| !stretch.is_empty());
        stretches.map(|stretch| stretch.iter().flatten().copied().collect()).collect()
    }
}

fn points_of(run: &Run, stride: usize) -> Vec<(f64, Figures)> {
    // The kernel's peak has no time of its own, so it is shown once, at the end.
    let samples = run.samples.iter().rev().step_by(stride).rev();
    let samples = samples.map(|one| (one.time, one.figures.only(|name| name != MEMORY_PEAK)));
    let mut points: Vec<_> = samples.collect();
    let Some(ending) = &run.ending else { return points };
    points.retain(|(time, _)| *time < ending.time);
    if points.is_empty() {
        // The last rates of a run that no reading saw are averages over its whole life.
        points.push((run.began(), ending.figures.only(|name| name != MEMORY_PEAK)));
    }
    // In a reading that is not final, the peak is only that up to the last sample.
    let is_final = identity::is_final(&ending.workload);
    points.push((ending.time, ending.figures.only(|name| is_final || name != MEMORY_PEAK)));
    // This keeps its lines from joining those of the next run.
    points.push((ending.time, Figures::default()));
    points
}
