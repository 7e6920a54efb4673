//! How a workload is doing, or how it ended.

use gaugelet_model::snapshot::{Workload, attribute};
use serde::{Deserialize, Serialize};

use super::clock::HOUR;
use super::identity;

/// Once a container has run for this many seconds, its restarts no longer count as trouble.
const STABLE_AFTER: f64 = HOUR;

/// Times are in Unix seconds.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Status {
    pub ended: bool,
    /// The runtime says that the container's health check fails.
    pub unhealthy: bool,
    /// How often the container has been restarted, if the last time was recent.
    pub restarts: Option<u64>,
    /// Counted back from the moment shown.
    pub seconds_since_oom_kill: Option<u64>,
    /// The runtime's own word.
    pub health: Option<String>,
    pub total_restarts: Option<u64>,
    pub started_at: Option<f64>,
    pub ended_at: Option<f64>,
    pub exit_code: Option<i64>,
    pub exit_signal: Option<i64>,
    pub exit_reason: Option<String>,
}

impl Status {
    pub(super) fn of_live(workload: &Workload, time: f64) -> Status {
        let started_at = identity::started_at(workload);
        let is_young = started_at.is_some_and(|started| time - started < STABLE_AFTER);
        let total_restarts = total_restarts(workload);
        let is_current = workload.attribute("container.stale").is_none();
        let health = workload.attribute("container.health").filter(|_| is_current);
        Status {
            unhealthy: health == Some("unhealthy"),
            restarts: total_restarts.filter(|count| is_young && *count > 0),
            health: health.map(str::to_owned),
            total_restarts,
            started_at,
            ..Status::default()
        }
    }

    /// `time` is the moment shown. Between the runs of a crash loop, a container still has its restarts.
    pub(super) fn of_ended(workload: &Workload, ended_at: f64, time: f64) -> Status {
        let number = |name| workload.attribute(name)?.parse().ok();
        let exit_reason = workload.attribute(attribute::EXIT_REASON);
        let is_crash = exit_reason.is_some_and(|reason| ["error", "oom"].contains(&reason));
        let live = Status::of_live(workload, time);
        Status {
            ended: true,
            restarts: live.restarts.filter(|_| is_crash),
            total_restarts: live.total_restarts,
            started_at: live.started_at,
            ended_at: Some(ended_at),
            exit_code: number(attribute::EXIT_CODE),
            exit_signal: number(attribute::EXIT_SIGNAL),
            exit_reason: exit_reason.map(str::to_owned),
            ..Status::default()
        }
    }

    /// How it ended, as in `exited with 1`.
    pub fn exit(&self) -> String {
        match (self.exit_reason.as_deref(), self.exit_signal, self.exit_code) {
            (Some("oom"), ..) => "OOM-killed".to_owned(),
            (_, Some(signal), _) => format!("killed by signal {signal}"),
            (_, None, Some(code)) => format!("exited with {code}"),
            (_, None, None) => "ended".to_owned(),
        }
    }
}

fn total_restarts(workload: &Workload) -> Option<u64> {
    workload.attribute("container.restarts")?.parse().ok()
}
