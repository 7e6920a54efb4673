//! The starts, restarts, OOM kills and ends that a workload's charts mark.

use serde::{Deserialize, Serialize};

use super::identity;
use super::runs::Runs;
use super::status::Status;

/// A crash loop has far more than anyone reads. The newest are kept.
const MAX_EVENTS: usize = 200;

#[derive(Clone, Deserialize, Serialize)]
pub struct Event {
    /// In Unix seconds.
    pub time: f64,
    pub kind: EventKind,
    /// As in `exited with 1`.
    pub text: String,
}

/// Where two marks would meet, the greater one is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Start,
    End,
    Restart,
    OomKill,
}

impl EventKind {
    pub fn label(self) -> &'static str {
        match self {
            EventKind::Start => "start",
            EventKind::End => "end",
            EventKind::Restart => "restart",
            EventKind::OomKill => "OOM kill",
        }
    }
}

/// Oldest first.
pub(super) fn events(runs: &Runs<'_>, [from, to]: [f64; 2]) -> Vec<Event> {
    let mut events = Vec::new();
    let mut add = |time, kind, text: &str| events.push(Event { time, kind, text: text.to_owned() });
    for kill in &runs.kills {
        // A kill can be noticed after the end that it caused.
        let ending = runs.victim(kill).and_then(|run| run.ending_by(kill.time));
        add(ending.map_or(kill.time, |ending| ending.time), EventKind::OomKill, "OOM kill");
    }
    for (index, run) in runs.runs.iter().enumerate() {
        // A run's ending may count the restart that follows it.
        let next = if run.ending.is_some() { 1.0 } else { 0.0 };
        let restarts = identity::number(&run.workload, "container.restarts");
        match identity::started_at(&run.workload) {
            Some(time) if index > 0 || restarts > Some(next) => {
                add(time, EventKind::Restart, "restarted");
            }
            Some(time) => add(time, EventKind::Start, "started"),
            None => {}
        }
        if let Some(ending) = &run.ending {
            let status = Status::of_ended(&ending.workload, ending.time, to);
            let is_oom_exit = identity::is_oom_exit(&ending.workload);
            let text = if is_oom_exit { "ended by the OOM kill".to_owned() } else { status.exit() };
            add(ending.time, EventKind::End, &text);
        }
    }
    events.retain(|event| (from..=to).contains(&event.time));
    events.sort_by(|one, other| one.time.total_cmp(&other.time));
    events.split_off(events.len().saturating_sub(MAX_EVENTS))
}
