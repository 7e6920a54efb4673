//! The latest OOM events. `top` and the page start their plugin only when somebody looks, which is
//! usually after the kill.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::report::OomEvent;
use gaugelet_model::snapshot::Workload;

const RETENTION: Duration = Duration::from_secs(600);
const MAX_EVENTS: usize = 1000;
/// Together these tell one container from another, since an event has no `container.id`.
const CONTAINER_KEYS: [&str; 4] =
    ["container.name", "container.created", "pod.namespace", "pod.name"];

/// The last event of each victim, oldest first.
#[derive(Default)]
pub struct RecentOoms(Vec<OomEvent>);

impl RecentOoms {
    /// Keeps the events among the workloads that have just `ended`.
    pub fn add(&mut self, ended: &[Arc<Workload>], now: Instant) {
        let is_event = |workload: &&Arc<Workload>| workload.attribute("kind") == Some("oom");
        let newest: Vec<_> = ended.iter().rev().filter(is_event).take(MAX_EVENTS).collect();
        self.0.retain(|event| is_recent(event, now));
        for workload in newest.into_iter().rev() {
            // An event counts all of its victim's kills, so it replaces the earlier one.
            self.0.retain(|earlier| !is_same_victim(&earlier.workload, workload));
            self.0.push(OomEvent { workload: workload.clone(), at: now });
        }
        self.0.drain(..self.0.len().saturating_sub(MAX_EVENTS));
    }

    pub fn events(&self, now: Instant) -> Vec<OomEvent> {
        self.0.iter().filter(|event| is_recent(event, now)).cloned().collect()
    }
}

fn is_recent(event: &OomEvent, now: Instant) -> bool {
    now.saturating_duration_since(event.at) < RETENTION
}

fn is_same_victim(one: &Workload, other: &Workload) -> bool {
    let agree = |key: &str| one.attribute(key) == other.attribute(key);
    // A container that no collection saw has no path.
    match one.attribute("container.name") {
        Some(_) => CONTAINER_KEYS.into_iter().all(agree),
        None => agree("path"),
    }
}
