//! `container_last_seen`, and the final CPU time that can stay beside it.
//!
//! Alerts such as `time() - container_last_seen > 60` need the series to outlive its container.
//! cAdvisor's does so by a side effect: Prometheus looks five minutes back for samples that carry a
//! timestamp. Ours carry none, so the series is kept here.

use std::collections::BTreeMap;
use std::time::Duration;

use gaugelet_sdk::{Family, Labels, Output, Result, Setup, Snapshot, Workload};

use crate::bounded::keep_highest;
use crate::figures::Sample;
use crate::identity::Identity;

/// Bounds the series that heavy churn can leave behind. The oldest go first.
const MAX_FROZEN: usize = 10_000;
/// Containers that no scrape saw alive have a bound of their own, so a burst of them pushes out no other.
const MAX_FROZEN_UNSEEN: usize = 1_000;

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
    was_seen_alive: bool,
    final_samples: Vec<Sample>,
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

    pub fn freeze(
        &mut self,
        snapshot: &Snapshot,
        ended: Workload<'_>,
        identity: &Identity,
        final_samples: Vec<Sample>,
    ) {
        // A busy machine makes and removes other cgroups all the time, and nobody misses those.
        if ended.is_new() && !identity.is_container {
            return;
        }
        let ended_at = ended.ended_at().unwrap_or_default();
        let remaining = self.keep_for.saturating_sub(snapshot.unix_time().saturating_sub(ended_at));
        let earlier_run = self.frozen.get(&identity.key);
        let frozen = Frozen {
            labels: identity.labels.clone(),
            seen_at: if ended.is_new() { ended_at } else { self.previous_collection },
            was_seen_alive: !ended.is_new() || earlier_run.is_some_and(|run| run.was_seen_alive),
            final_samples,
            expires_at: snapshot.monotonic_time() + remaining,
        };
        self.frozen.insert(identity.key.clone(), frozen);
    }

    pub fn report_live(&mut self, snapshot: &Snapshot, identity: &Identity, output: &mut Output) {
        // A restarted container takes its series back.
        if !self.frozen.is_empty() {
            self.frozen.remove(&identity.key);
        }
        output.set(self.family, &identity.labels, snapshot.unix_time().as_secs() as f64);
    }

    pub fn report_frozen(&mut self, snapshot: &Snapshot, output: &mut Output) {
        self.frozen.retain(|_, frozen| frozen.expires_at > snapshot.monotonic_time());
        for (was_seen_alive, max) in [(true, MAX_FROZEN), (false, MAX_FROZEN_UNSEEN)] {
            keep_highest(&mut self.frozen, max, |frozen| {
                (frozen.was_seen_alive == was_seen_alive).then_some(frozen.expires_at)
            });
        }
        for frozen in self.frozen.values() {
            output.set(self.family, &frozen.labels, frozen.seen_at.as_secs() as f64);
            for sample in &frozen.final_samples {
                output.set(sample.family, &sample.labels, sample.value);
            }
        }
        self.previous_collection = snapshot.unix_time();
    }
}
