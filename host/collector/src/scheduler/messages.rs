//! The events that the scheduler takes, and the orders that it gives.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use gaugelet_model::metrics::{Dropped, MetricSet};
use gaugelet_model::report::{Request, Triggers};
use gaugelet_model::snapshot::{Demand, Ended, Snapshot, TableName};
pub use gaugelet_sandbox::Collection;
use gaugelet_sandbox::Failure;
use gaugelet_util::text::{excerpt, printable};

/// Names a plugin, a subscriber or a waiter. No number is used twice.
pub type Id = u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Who {
    /// The subscribers, and every plugin but the internal ones.
    All,
    Plugin(Id),
}

pub enum Event {
    /// A `waiter` gets exactly one [`Order::Wake`], unless it is cancelled.
    Request {
        who: Who,
        request: Request,
        waiter: Option<Id>,
    },
    Cancelled(Id),
    /// An ended workload waits in the feed.
    Ending,
    /// The host is about to stop, so a stopped plugin with endings to take restarts at once.
    Stopping,
    /// The time that `Scheduler::next_alarm` gave has come.
    Alarm {
        now_reading: Option<TableName>,
    },
    /// The answer to [`Order::Read`].
    Read {
        snapshot: Arc<Snapshot>,
        ended: Option<Arc<Ended>>,
    },
    Loaded {
        id: Id,
        runs: Triggers,
        is_internal: bool,
        start: Start,
    },
    Plugin(Id, PluginEvent),
    Subscribed {
        id: Id,
        demand: Arc<Demand>,
        capacity: usize,
    },
    /// A subscriber wants this from the next read on.
    DemandChanged(Id, Arc<Demand>),
    /// A subscriber has taken a snapshot from its queue.
    Received(Id),
    /// A plugin or a subscriber has gone.
    Removed(Id),
}

pub enum PluginEvent {
    /// The answer to [`Order::Collect`].
    Collected {
        instance: InstanceInfo,
        duration: Duration,
        outcome: Result<(MetricSet, Dropped), Failure>,
    },
    /// The answer to [`Order::Restart`]. It also follows `RouteFailed`, unasked.
    Restarted(Start),
    /// A new version has been started, and waits to take over.
    ReplacementReady {
        runs: Triggers,
    },
    /// The answer to [`Order::Replace`].
    Replaced(Start),
    /// The running version is collected at this interval of its own, or else on requests and ticks.
    IntervalSet(Option<Duration>),
    RouteAnswered(InstanceInfo),
    RouteFailed(Failure),
    /// The memory budget has stopped the instance between calls.
    Evicted(Failure),
}

/// How the start of an instance went.
pub type Start = Result<InstanceInfo, Failure>;

/// What an instance subscribes to and holds, as of its last call.
#[derive(Clone, Default)]
pub struct InstanceInfo {
    pub demand: Arc<Demand>,
    pub memory_bytes: usize,
    pub labelled_workloads: usize,
}

pub enum Order {
    /// Read the machine for the demands `taking_part`, out of all those `loaded`.
    Read {
        taking_part: Vec<Arc<Demand>>,
        loaded: Vec<Arc<Demand>>,
        /// Nothing but endings has asked for it, so live workloads may keep their rows.
        is_for_endings: bool,
    },
    /// Call the plugin.
    Collect(Id, Collection),
    /// Put this in the subscriber's queue, which has room.
    Deliver(Id, Collection),
    Restart(Id),
    /// Let the plugin's replacement take over.
    Replace(Id),
    /// The wait is over. The `late` plugins were not ready within the request's timeout.
    Wake {
        waiter: Id,
        late: Vec<Id>,
    },
    Warn(Id, Warning),
}

#[derive(Debug, PartialEq)]
pub enum Warning {
    Late(Failure),
    CollectionFailed(Failure),
    Stopped {
        failure: Failure,
        restart_in: Option<Duration>,
    },
    DroppedSeries {
        invalid: u64,
        duplicate: u64,
        family: String,
        cause: String,
    },
    EndingsOverflow,
    /// With the workload's name.
    EndingGivenUp(String),
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Warning::Late(failure) => write!(f, "{failure}"),
            Warning::CollectionFailed(failure) => write!(f, "its collection failed: {failure}"),
            Warning::Stopped { failure, restart_in: Some(wait) } => {
                write!(f, "stopped: {failure}; it restarts in {wait:?}")
            }
            Warning::Stopped { failure, restart_in: None } => {
                write!(f, "stopped: {failure}; a replay restarts no plugin")
            }
            Warning::DroppedSeries { invalid, duplicate, family, cause } => write!(
                f,
                "dropped {invalid} invalid and {duplicate} duplicate series, as in `{family}`: \
                 {cause}; more are only counted"
            ),
            Warning::EndingsOverflow => write!(
                f,
                "too many ended workloads wait for it, so the oldest were dropped; \
                 more are only counted"
            ),
            Warning::EndingGivenUp(name) => write!(
                f,
                "it always fails on the ending of `{}`, which was dropped; more are only counted",
                printable(&excerpt(name))
            ),
        }
    }
}
