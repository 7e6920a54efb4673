//! What is wrong with a workload, if anything.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use gaugelet_model::snapshot::{Workload, unix_nanos};

/// A container that has run for this long is over its restarts.
const STABLE_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Status {
    /// It is listed only because it had an OOM kill a short while ago.
    pub ended: bool,
    /// Its runtime says that its health check fails.
    pub unhealthy: bool,
    /// How often it has been restarted, if the last time was recent.
    pub restarts: Option<u64>,
    /// Known only for a recent kill.
    pub seconds_since_oom_kill: Option<u64>,
}

impl Status {
    pub(super) fn of_live(workload: &Workload) -> Status {
        let number = |name| workload.attribute(name)?.parse::<u64>().ok();
        let now = Duration::from_nanos(unix_nanos());
        let is_young = number("container.started")
            .is_some_and(|started| now.saturating_sub(Duration::from_secs(started)) < STABLE_AFTER);
        Status {
            unhealthy: workload.attribute("container.health") == Some("unhealthy")
                && workload.attribute("container.stale").is_none(),
            restarts: number("container.restarts").filter(|count| *count > 0 && is_young),
            ..Status::default()
        }
    }

    /// A word for each trouble, the gravest first.
    pub(super) fn words(&self, oom_kills: Option<f64>) -> Vec<String> {
        let words = [
            oom_kills.filter(|kills| *kills > 0.0).map(|kills| format!("OOM:{kills:.0}")),
            self.ended.then(|| "ended".to_owned()),
            self.unhealthy.then(|| "unhealthy".to_owned()),
            self.restarts.map(|count| format!("restarts:{count}")),
        ];
        words.into_iter().flatten().collect()
    }
}
