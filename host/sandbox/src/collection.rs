//! What a call of `collect` is given, and what a plugin has been given so far.

use std::sync::Arc;
use std::time::Instant;

use gaugelet_model::report::Triggers;
use gaugelet_model::snapshot::{Ended, Snapshot, Workload, WorkloadId};

use crate::log_cursor::LogCursor;

/// One read of the machine, as one plugin or subscriber gets it.
pub struct Collection {
    pub snapshot: Arc<Snapshot>,
    /// The workloads that have ended and that the receiver has yet to take, oldest first.
    pub ended: Vec<Arc<Ended>>,
    /// The sorted ids of the ended workloads that a plugin gets only in a later collection.
    pub held_back: Vec<WorkloadId>,
    pub triggers: Triggers,
    /// When the read began.
    pub read_at: Instant,
}

/// How far a plugin has got. It outlasts each instance, so that a trap loses and repeats nothing.
#[derive(Default)]
pub struct Cursor {
    /// The workloads that it has seen live and whose endings it has yet to take, sorted by id.
    pub(crate) live: Vec<Arc<Workload>>,
    /// As of the last call that succeeded.
    pub(crate) logs: LogCursor,
}
