//! One workload at one moment, and what is wrong with it.

use std::collections::BTreeMap;

use gaugelet_model::snapshot::{Workload, WorkloadId};
use serde::{Deserialize, Serialize};

use super::columns::{Column, DETAILS, LIMITS};
use super::figures::{Figures, OOM_KILLS};
use super::moment::Moment;
use super::runs::Runs;
use super::status::Status;
use super::{clock, identity};

/// The share of time spent waiting from which a workload is in trouble. Any wait for memory means
/// reclaim or swapping, while a busy workload often waits for the others.
const HIGH_PRESSURES: [(&str, &str, f64); 3] = [
    ("pressure:memory", "memory_pressure_ratio", 0.1),
    ("pressure:io", "io_pressure_ratio", 0.5),
    ("pressure:cpu", "cpu_pressure_ratio", 0.5),
];

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Row {
    /// Its number in this process, or 0 if it is known only from the history.
    pub id: WorkloadId,
    /// Names it in links, also after the daemon has restarted.
    #[serde(default)]
    pub uid: String,
    pub name: String,
    pub kind: String,
    pub path: String,
    pub image: Option<String>,
    pub figures: BTreeMap<String, f64>,
    #[serde(default)]
    pub status: Status,
}

impl Row {
    /// `runs` are this workload's and its earlier ones, and `time` is the moment shown.
    pub(super) fn new(
        workload: &Workload,
        figures: Figures,
        mut status: Status,
        runs: &Runs<'_>,
        time: f64,
    ) -> Row {
        let mut figures = figures.to_map();
        if let Some(last) = runs.kills.last() {
            // A cgroup's own count goes with it, and a kill often ends it.
            let count = figures.entry(OOM_KILLS.to_owned()).or_default();
            *count = count.max(runs.kill_count());
            status.seconds_since_oom_kill = Some((time - last.time) as u64);
        }
        Row {
            id: 0,
            uid: identity::uid(workload),
            name: identity::name(workload),
            kind: identity::kind(workload).to_owned(),
            path: identity::path(workload).to_owned(),
            image: workload.attribute("container.image").map(str::to_owned),
            figures,
            status,
        }
    }

    pub fn get(&self, column: &Column) -> Option<f64> {
        self.figures.get(column.figure).copied()
    }

    fn oom_kills(&self) -> Option<f64> {
        self.figures.get(OOM_KILLS).copied().filter(|kills| *kills > 0.0)
    }

    fn high_pressure(&self) -> Option<&'static str> {
        let mut pressures = HIGH_PRESSURES.iter().filter(|_| !self.status.ended);
        let high = pressures.find(|(_, figure, least)| self.figures.get(*figure) >= Some(least));
        high.map(|(word, ..)| *word)
    }

    /// A word for each trouble, the gravest first, and for having ended.
    pub fn words(&self) -> Vec<String> {
        let Status { ended, unhealthy, restarts, .. } = self.status;
        let words = [
            self.oom_kills().map(|kills| format!("OOM:{kills:.0}")),
            ended.then(|| "ended".to_owned()),
            unhealthy.then(|| "unhealthy".to_owned()),
            restarts.map(|count| format!("restarts:{count}")),
            self.high_pressure().map(str::to_owned),
        ];
        words.into_iter().flatten().collect()
    }

    pub fn is_in_trouble(&self) -> bool {
        self.gravity().is_some() || self.high_pressure().is_some()
    }

    /// The smallest is the gravest. Pressure has none, since it comes and goes by the second.
    pub(super) fn gravity(&self) -> Option<(u8, u64)> {
        match self.status {
            Status { seconds_since_oom_kill: Some(age), .. } => Some((0, age)),
            Status { unhealthy: true, .. } => Some((1, 0)),
            Status { restarts: Some(count), .. } => Some((2, u64::MAX - count)),
            _ => self.oom_kills().map(|_| (3, 0)),
        }
    }

    /// How and when it ended, as in `exited with 1 at 03:00:05, 10 min ago`.
    pub fn ending(&self, moment: &Moment) -> Option<String> {
        Some(format!(
            "{} at {}",
            self.status.exit(),
            moment.describe_earlier(self.status.ended_at?)
        ))
    }

    /// The line of text above the charts in the workload's view.
    pub fn facts(&self, moment: &Moment) -> String {
        let status = &self.status;
        let mut facts = vec![self.kind.clone()];
        facts.extend(self.image.clone());
        facts.extend(self.ending(moment));
        facts.extend(status.started_at.map(|started| match status.ended_at {
            Some(ended) => format!("ran for {}", clock::duration(ended - started)),
            None => format!("up for {}", clock::duration(moment.time - started)),
        }));
        facts.extend(status.health.clone());
        facts.extend(status.total_restarts.map(|count| format!("Restarts {count}")));
        facts.extend(LIMITS.iter().chain(&DETAILS).filter_map(|column| self.describe(column)));
        facts.join(" · ")
    }

    /// As in `Memory 1.5G`.
    pub(super) fn describe(&self, column: &Column) -> Option<String> {
        Some(format!("{} {}", column.title, column.format(self.get(column)?)))
    }
}
