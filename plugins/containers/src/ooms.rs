//! `container_oom_events_total`, which goes on through a restart and stays for a while after the end.
//! The kernel's count goes with the cgroup, and an OOM kill is often what ends that.

use std::collections::BTreeMap;
use std::time::Duration;

use gaugelet_sdk::{Family, Labels, Output, Result, Setup, Snapshot, Workload};

use crate::identity::Identity;
use crate::oom_count::OomCount;

const MAX_KEPT: usize = 10_000;

pub struct Ooms {
    family: Family,
    count: OomCount,
    keep_for: Duration,
    /// By [`Identity::key`], for those that have had a kill.
    earlier: BTreeMap<String, Earlier>,
}

struct Earlier {
    labels: Labels,
    /// The last readings of its cgroups that have ended.
    of_ended: f64,
    /// What the host has seen happen, which overlaps with those and with the live one's.
    of_events: f64,
    expires_at: Duration,
    is_live: bool,
}

impl Ooms {
    pub fn new(setup: &mut Setup, keep_for: Duration) -> Result<Ooms> {
        let family = setup.counter(
            "container_oom_events_total",
            "Kills for want of memory, of one process or of a whole cgroup.",
        )?;
        Ok(Ooms { family, count: OomCount::new(setup)?, keep_for, earlier: BTreeMap::new() })
    }

    pub fn note_ended(&mut self, snapshot: &Snapshot, ended: Workload<'_>, identity: &Identity) {
        let last_read = self.count.of(ended).unwrap_or(0.0);
        let events = ended.oom_kills().unwrap_or(0) as f64;
        if last_read + events > 0.0
            && (self.earlier.len() < MAX_KEPT || self.earlier.contains_key(&identity.key))
        {
            let new = || Earlier {
                labels: identity.labels.clone(),
                of_ended: 0.0,
                of_events: 0.0,
                expires_at: Duration::ZERO,
                is_live: false,
            };
            let earlier = self.earlier.entry(identity.key.clone()).or_insert_with(new);
            earlier.of_ended += last_read;
            earlier.of_events = earlier.of_events.max(events);
            earlier.expires_at = snapshot.monotonic_time() + self.keep_for;
        }
    }

    pub fn report_live(
        &mut self,
        workload: Workload<'_>,
        identity: &Identity,
        output: &mut Output,
    ) {
        let now = self.count.of(workload);
        let total = self.earlier.get_mut(&identity.key).map(|earlier| {
            earlier.is_live = true;
            earlier.of_events.max(earlier.of_ended + now.unwrap_or(0.0))
        });
        output.set(self.family, &identity.labels, total.or(now));
    }

    pub fn report_gone(&mut self, snapshot: &Snapshot, output: &mut Output) {
        let now = snapshot.monotonic_time();
        self.earlier.retain(|_, earlier| {
            if std::mem::take(&mut earlier.is_live) {
                earlier.expires_at = now + self.keep_for;
                return true;
            }
            let is_kept = earlier.expires_at > now;
            output.set(
                self.family,
                &earlier.labels,
                is_kept.then_some(earlier.of_events.max(earlier.of_ended)),
            );
            is_kept
        });
    }
}
