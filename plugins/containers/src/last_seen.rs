//! `container_last_seen`.
//!
//! Alerts such as `time() - container_last_seen > 60` need the series to outlive its container.
//! cAdvisor's does so by a side effect: Prometheus looks five minutes back for samples that carry a
//! timestamp. Ours carry none, so the series is kept here.

use std::collections::BTreeMap;
use std::time::Duration;

use gaugelet_sdk::{Family, Labels, Output, Result, Setup, Snapshot, Workload};

use crate::identity::Identity;

/// Bounds the series that heavy churn can leave behind. The oldest go first.
const MAX_FROZEN: usize = 10_000;

pub struct LastSeen {
    family: Family,
    keep_for: Duration,
    previous_collection: Duration,
    /// By [`Identity::key`].
    frozen: BTreeMap<String, Frozen>,
}

struct Frozen {
    labels: Labels,
    seen_at: Duration,
    /// On the monotonic clock.
    expires_at: Duration,
}

impl LastSeen {
    pub fn new(setup: &mut Setup, keep_for: Duration) -> Result<LastSeen> {
        let family = setup.gauge("container_last_seen", "When it was last seen, in Unix time.")?;
        Ok(LastSeen {
            family,
            keep_for,
            previous_collection: Duration::ZERO,
            frozen: BTreeMap::new(),
        })
    }

    pub fn freeze(&mut self, snapshot: &Snapshot, ended: Workload<'_>, identity: &Identity) {
        let ended_at = ended.ended_at().unwrap_or_default();
        let seen_at = if ended.is_new() { ended_at } else { self.previous_collection };
        let remaining = self.keep_for.saturating_sub(snapshot.unix_time().saturating_sub(ended_at));
        let expires_at = snapshot.monotonic_time() + remaining;
        self.frozen.insert(
            identity.key.clone(),
            Frozen { labels: identity.labels.clone(), seen_at, expires_at },
        );
    }

    pub fn report_live(&mut self, snapshot: &Snapshot, identity: &Identity, output: &mut Output) {
        // A restarted container takes its series back.
        if !self.frozen.is_empty() {
            self.frozen.remove(&identity.key);
        }
        output.set(self.family, &identity.labels, snapshot.unix_time().as_secs() as f64);
    }

    pub fn report_frozen(&mut self, snapshot: &Snapshot, output: &mut Output) {
        let mut cutoff = snapshot.monotonic_time();
        if let Some(excess) = self.frozen.len().checked_sub(MAX_FROZEN + 1) {
            let mut expiries: Vec<_> =
                self.frozen.values().map(|frozen| frozen.expires_at).collect();
            cutoff = cutoff.max(*expiries.select_nth_unstable(excess).1);
        }
        self.frozen.retain(|_, frozen| frozen.expires_at > cutoff);
        for frozen in self.frozen.values() {
            output.set(self.family, &frozen.labels, frozen.seen_at.as_secs() as f64);
        }
        self.previous_collection = snapshot.unix_time();
    }
}
