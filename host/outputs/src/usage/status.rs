//! What is wrong with a workload, if anything.

use std::time::Duration;

use gaugelet_model::snapshot::{Workload, unix_nanos};
use serde::{Deserialize, Serialize};

/// Once a container has run for this long, its restarts are no longer shown.
const STABLE_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Status {
    /// The workload is gone, and is listed only because it had an OOM kill a short while ago.
    pub ended: bool,
    /// The runtime says that the container's health check fails.
    pub unhealthy: bool,
    /// How often the container has been restarted, if the last time was recent.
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
        let restarts = number("container.restarts").unwrap_or(0);
        Status {
            unhealthy: workload.attribute("container.health") == Some("unhealthy")
                && workload.attribute("container.stale").is_none(),
            restarts: if is_young && restarts > 0 { Some(restarts) } else { None },
            ..Status::default()
        }
    }

    /// A word for each trouble, the gravest first.
    pub(super) fn words(&self, oom_kills: Option<f64>) -> Vec<String> {
        let mut words = Vec::new();
        if let Some(kills) = oom_kills.filter(|kills| *kills > 0.0) {
            words.push(format!("OOM:{kills:.0}"));
        }
        if self.ended {
            words.push("ended".to_owned());
        }
        if self.unhealthy {
            words.push("unhealthy".to_owned());
        }
        if let Some(count) = self.restarts {
            words.push(format!("restarts:{count}"));
        }
        words
    }
}
