//! What was last learned from a workload's processes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use gaugelet_cgroupfs::directory::Directory;

use super::net_namespace::{Namespace, PinnedNamespace};

#[derive(Clone)]
pub struct Members {
    /// The first few processes.
    pub pids: Vec<u32>,
    pub namespace: Option<Namespace>,
    /// The workload has no process in `namespace`, and holds it on behalf of its pod.
    pub borrows_namespace: bool,
    pub pinned: Option<PinnedNamespace>,
    pub elsewhere: Vec<Elsewhere>,
    pub first_seen: Instant,
    pub next_refresh: Instant,
    /// Atomic, because a source sets it through a shared reference.
    is_outdated: Arc<AtomicBool>,
}

/// A container's cgroup in a hierarchy where its path differs from the container's own.
#[derive(Clone)]
pub struct Elsewhere {
    pub hierarchy: usize,
    pub directory: Directory,
    pub shared: bool,
}

impl Default for Members {
    fn default() -> Members {
        let now = Instant::now();
        let members = Members::up_to_date(now, now);
        members.mark_outdated();
        members
    }
}

impl Members {
    pub fn up_to_date(first_seen: Instant, next_refresh: Instant) -> Members {
        Members {
            pids: Vec::new(),
            namespace: None,
            borrows_namespace: false,
            pinned: None,
            elsewhere: Vec::new(),
            first_seen,
            next_refresh,
            is_outdated: Arc::default(),
        }
    }

    pub fn mark_outdated(&self) {
        self.is_outdated.store(true, Ordering::Relaxed);
    }

    /// Whether the workload is new, or is known to have changed.
    pub fn is_outdated(&self) -> bool {
        self.is_outdated.load(Ordering::Relaxed)
    }
}
