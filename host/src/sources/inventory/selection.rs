//! Which workloads are read: those that the operator's filter admits, up to a cap.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::layouts::Kind;
use super::tracked::Tracked;
use crate::snapshot::Filter;

#[derive(Clone)]
pub struct Selection {
    pub filter: Filter,
    pub cap: usize,
    /// How many the filter, and the cap, left out of the last collection.
    left_out: Arc<[AtomicUsize; 2]>,
}

impl Selection {
    pub fn new(filter: Filter, cap: usize) -> Selection {
        Selection { filter, cap, left_out: Arc::default() }
    }

    pub fn left_out(&self) -> [(&'static str, usize); 2] {
        [("filter", 0), ("cap", 1)]
            .map(|(reason, index)| (reason, self.left_out[index].load(Ordering::Relaxed)))
    }

    /// Whether a cgroup that is not known yet may be one to hide.
    pub(super) fn may_hide(&self) -> bool {
        self.filter != Filter::default() || self.left_out().iter().any(|(_, count)| *count > 0)
    }

    /// Sets each one's `is_hidden`. The root always stays, for it stands for the host.
    pub(super) fn apply(&self, all: &mut [Tracked]) {
        let is_filtered = self.filter != Filter::default();
        for tracked in all.iter_mut() {
            tracked.is_hidden =
                is_filtered && !tracked.is_root() && !self.filter.admits(&tracked.publish());
        }
        let count = all.len();
        let mut admitted: Vec<_> = all.iter_mut().filter(|tracked| !tracked.is_hidden).collect();
        let excess = admitted.len().saturating_sub(self.cap);
        self.left_out[0].store(count - admitted.len(), Ordering::Relaxed);
        if self.left_out[1].swap(excess, Ordering::Relaxed) == 0 && excess > 0 {
            tracing::warn!(
                "{excess} cgroups are over max_workloads ({}) and are not read; containers and jobs are kept first",
                self.cap
            );
        }
        if excess > 0 {
            // Among equals the older stays, so that the choice holds still.
            admitted.sort_by_cached_key(|tracked| {
                let (kind, is_inside) = (tracked.kind(), tracked.recognised.is_inside_container);
                (!tracked.is_root(), kind > Kind::Job, is_inside, kind, tracked.id)
            });
            admitted[self.cap..].iter_mut().for_each(|tracked| tracked.is_hidden = true);
        }
    }
}
