//! Telling plugins of OOM kills.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::layouts::Kind;
use super::{Inventory, Tracked};
use crate::ooms::{Ledger, kills_in};
use gaugelet_model::snapshot::{HierarchyName, Workload};
use gaugelet_util::heap::MAX_CAPACITY_FACTOR;

/// A runtime tells of a kill a moment after the cgroup has gone.
const GONE_REMEMBERED: Duration = Duration::from_secs(30);

impl Inventory {
    /// Each is a workload that ends as it appears.
    pub(super) fn oom_events(
        &mut self,
        mut gone: Vec<Tracked>,
        ledger: &Ledger,
    ) -> Vec<Arc<Workload>> {
        let remembered = gone
            .iter_mut()
            .filter(|tracked| tracked.container.is_some() || tracked.kind() <= Kind::Unit);
        self.recently_gone.extend(remembered.map(|tracked| {
            (tracked.lasting_key().to_owned(), (Instant::now(), tracked.publish()))
        }));
        let news = ledger.take_news(|key| {
            let live = self
                .workloads
                .iter_mut()
                .chain(&mut self.hidden)
                .find(|tracked| tracked.lasting_key() == key);
            live.map(Tracked::publish).or_else(|| Some(self.recently_gone.get(key)?.1.clone()))
        });
        self.recently_gone.retain(|_, (at, _)| at.elapsed() < GONE_REMEMBERED);
        self.recently_gone.shrink_to(MAX_CAPACITY_FACTOR * self.recently_gone.len());
        let events = news.into_iter().map(|attributes| {
            self.last_id += 1;
            Arc::new(Workload { id: self.last_id, attributes })
        });
        events.filter(|event| self.selection.filter.admits(event)).collect()
    }

    /// For each workload that is shown for the first time.
    pub(super) fn watch_for_ooms(&mut self) {
        let Some((v2, _)) = self.hierarchy(&HierarchyName::V2) else { return };
        for tracked in self.workloads.iter_mut().filter(|tracked| tracked.oom_watch.is_none()) {
            let own = tracked.directories[v2]
                .as_ref()
                .filter(|_| matches!(tracked.kind(), Kind::Container | Kind::Job | Kind::Unit));
            tracked.oom_watch = Some(own.and_then(|own| {
                self.oom_watcher.watch(tracked.id, tracked.lasting_key(), &own.location)
            }));
        }
        self.oom_watcher.known_up_to = self.last_id;
    }

    /// On v1 only the runtime tells of kills, and not of those before Gaugelet began.
    pub(super) fn count_earlier_ooms(&self, ledger: &Ledger) {
        let Some((memory, _)) = self.hierarchy(&HierarchyName::V1("memory".to_owned())) else {
            return;
        };
        for tracked in self.workloads.iter().filter(|tracked| tracked.container.is_some()) {
            if let Some(own) = &tracked.directories[memory] {
                ledger.begin_at(
                    tracked.lasting_key(),
                    kills_in(&own.location.join("memory.oom_control")),
                );
            }
        }
    }
}
