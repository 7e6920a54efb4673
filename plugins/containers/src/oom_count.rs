//! How many times the OOM killer has struck in one cgroup and those beneath it.
//!
//! The kernel counts killed processes, and kills of whole cgroups, but not how many processes those
//! took. So the kills of single processes are told apart by when, or else by where, they happened.

use gaugelet_sdk::{Measure, PerWorkload, Quantity, Result, Setup, Workload, machine, memory};

/// v2's root has no `memory.events`.
const KILLS: Quantity = Quantity::first_of(&[memory::OOM_KILLS, machine::OOM_KILLS.for_root()]);

pub struct OomCount {
    measures: Measures,
    /// For the cgroups that have had a kill.
    tallies: PerWorkload<Option<Tally>>,
}

struct Measures {
    kills: Measure,
    group_kills: Measure,
    is_group: Measure,
    events: Measure,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    kills: f64,
    group_kills: f64,
    events: f64,
}

impl OomCount {
    pub fn new(setup: &mut Setup) -> Result<OomCount> {
        let measures = Measures {
            kills: setup.measure(&KILLS)?,
            group_kills: setup.measure(&memory::OOM_GROUP_KILLS)?,
            is_group: setup.measure(&memory::OOM_GROUP)?,
            events: setup.measure(&memory::OOM_EVENTS)?,
        };
        Ok(OomCount { measures, tallies: PerWorkload::default() })
    }

    pub fn of(&mut self, workload: Workload<'_>) -> Option<f64> {
        let kills = workload.get(&self.measures.kills)?;
        if kills == 0.0 {
            return Some(0.0);
        }
        let tally = self.tallies.entry(workload, || None);
        let now = match *tally {
            Some(before) if kills >= before.kills => self.measures.after(before, workload, kills),
            _ => self.measures.at_first_sight(workload),
        };
        *tally = Some(now);
        Some(now.events)
    }
}

impl Measures {
    fn after(&self, before: Tally, workload: Workload<'_>, kills: f64) -> Tally {
        let group_kills = self.group_kills(workload);
        let events = match self.events_of_group(workload) {
            Some(events) => events.max(before.events),
            None if kills == before.kills => before.events,
            None => {
                before.events + events_in(kills - before.kills, group_kills - before.group_kills)
            }
        };
        Tally { kills, group_kills, events }
    }

    /// Each child accounts for its own share of the kills, and the rest are judged together.
    fn at_first_sight(&self, workload: Workload<'_>) -> Tally {
        let kills = workload.get(&self.kills).unwrap_or(0.0);
        if kills == 0.0 {
            return Tally::default();
        }
        let group_kills = self.group_kills(workload);
        if let Some(events) = self.events_of_group(workload) {
            return Tally { kills, group_kills, events };
        }
        let mut beneath = Tally::default();
        for child in workload.children().map(|child| self.at_first_sight(child)) {
            beneath.kills += child.kills;
            beneath.group_kills += child.group_kills;
            beneath.events += child.events;
        }
        // v1's counts, and v2's under `memory_localevents`, leave out the cgroups beneath.
        if beneath.kills > kills {
            beneath = Tally::default();
        }
        let rest = events_in(kills - beneath.kills, group_kills - beneath.group_kills);
        Tally { kills, group_kills, events: beneath.events + rest }
    }

    fn events_of_group(&self, workload: Workload<'_>) -> Option<f64> {
        if workload.get(&self.is_group) == Some(1.0) { workload.get(&self.events) } else { None }
    }

    fn group_kills(&self, workload: Workload<'_>) -> f64 {
        match workload.get(&self.group_kills) {
            None if workload.is_root() => {
                workload.children().filter_map(|child| child.get(&self.group_kills)).sum()
            }
            own => own.unwrap_or(0.0),
        }
    }
}

/// Where a whole cgroup was killed, the processes that were killed beside it are taken for its own.
fn events_in(kills: f64, group_kills: f64) -> f64 {
    if group_kills > 0.0 { group_kills.min(kills) } else { kills }
}
