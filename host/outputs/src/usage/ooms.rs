//! Adding recent OOM kills to the rows. A cgroup's own count goes with it, and a kill often ends it.

use std::collections::{BTreeMap, HashMap};

use gaugelet_model::report::OomEvent;

use super::columns::OOM_KILLS;
use super::status::Status;
use super::view::Row;

/// All the recent kills of one container or cgroup, over its restarts.
struct Victim {
    row: Row,
    kills: f64,
    seconds_since_last: u64,
}

/// Adds each victim's kills to its row if it runs again, and otherwise adds a row for it.
pub fn add(rows: &mut Vec<Row>, events: &[OomEvent]) {
    if events.is_empty() {
        return;
    }
    let mut victims = HashMap::<String, Victim>::new();
    for event in events {
        let row = Row::new(&event.workload, &BTreeMap::new());
        let kills = event.workload.attribute("oom.kills").and_then(|kills| kills.parse().ok());
        let key = identity(&row).to_owned();
        // Kubernetes makes a new container for each restart, and each has a count of its own.
        let earlier = victims.get(&key).map_or(0.0, |victim| victim.kills);
        let kills = earlier + kills.unwrap_or(0.0);
        let seconds_since_last = event.at.elapsed().as_secs();
        victims.insert(key, Victim { row, kills, seconds_since_last });
    }
    for row in rows.iter_mut() {
        if let Some(victim) = victims.remove(identity(row)) {
            mark(row, victim.kills, victim.seconds_since_last);
        }
    }
    let live = rows.len();
    for Victim { mut row, kills, seconds_since_last } in victims.into_values() {
        row.status = Status { ended: true, ..Status::default() };
        mark(&mut row, kills, seconds_since_last);
        rows.push(row);
    }
    rows[live..].sort_by_key(|row| row.id);
}

/// What stays the same through a restart.
fn identity(row: &Row) -> &str {
    // A container that no runtime names is shown by its id, which an event lacks.
    if row.kind == "container" && row.image.is_some() { &row.name } else { &row.path }
}

fn mark(row: &mut Row, kills: f64, seconds_since_last: u64) {
    let count = row.figures.entry(OOM_KILLS.to_owned()).or_default();
    *count = count.max(kills);
    row.status.seconds_since_oom_kill = Some(seconds_since_last);
}
