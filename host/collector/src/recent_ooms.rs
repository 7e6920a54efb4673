//! The latest OOM events. `top` and the page start their plugin only when somebody looks, which is
//! usually after the kill.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gaugelet_model::snapshot::Workload;

const RETENTION: Duration = Duration::from_secs(600);
const MAX_EVENTS: usize = 1000;
/// Together these tell one container from another, since an event has no `container.id`.
const CONTAINER_KEYS: [&str; 4] =
    ["container.name", "container.created", "pod.namespace", "pod.name"];

#[derive(Clone)]
pub struct OomEvent {
    /// A workload of the kind `oom`, which has its victim's attributes.
    pub workload: Arc<Workload>,
    pub at: Instant,
}

/// The last event of each victim, oldest first. It is cheap to clone.
#[derive(Clone, Default)]
pub struct RecentOoms(Arc<Vec<OomEvent>>);

impl RecentOoms {
    /// Keeps the events among the workloads that have just `ended`.
    pub fn add(&mut self, ended: &[Arc<Workload>]) {
        let is_event = |workload: &&Arc<Workload>| workload.attribute("kind") == Some("oom");
        let newest: Vec<_> = ended.iter().rev().filter(is_event).take(MAX_EVENTS).collect();
        if newest.is_empty() {
            return;
        }
        let mut events = self.events();
        for workload in newest.into_iter().rev() {
            // An event counts all of its victim's kills, so it replaces the earlier one.
            events.retain(|earlier| !is_same_victim(&earlier.workload, workload));
            events.push(OomEvent { workload: workload.clone(), at: Instant::now() });
        }
        events.drain(..events.len().saturating_sub(MAX_EVENTS));
        self.0 = Arc::new(events);
    }

    pub fn events(&self) -> Vec<OomEvent> {
        self.0.iter().filter(|event| event.at.elapsed() < RETENTION).cloned().collect()
    }
}

fn is_same_victim(one: &Workload, other: &Workload) -> bool {
    let agree = |key: &str| one.attribute(key) == other.attribute(key);
    // A container that no collection saw has no path.
    match one.attribute("container.name") {
        Some(_) => CONTAINER_KEYS.into_iter().all(agree),
        None => agree("path"),
    }
}
