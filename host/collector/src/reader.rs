//! The thread that reads the machine, and hands each snapshot to the plugins that wait for one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::recent_ooms::RecentOoms;
use super::worker::CollectJob;
use super::{MAX_COLLECTION_AGE, Plugin, Registry};
use gaugelet_model::snapshot::{Demand, Ended, Feed, TableName, Workload, WorkloadId};
use gaugelet_sandbox::Triggers;

/// The most ended workloads kept for a plugin that is not being called.
const MAX_ENDED: usize = 10_000;
const TIDY_AFTER: Duration = Duration::from_secs(5);

pub enum Order {
    /// Plugins, each with the reasons for its collection.
    Collect(Vec<(Arc<Plugin>, Triggers)>),
    /// Rows that a plugin asked for. They are started on at once, to be ready by its next collection.
    Fetch(Vec<(TableName, WorkloadId)>),
}

impl Order {
    fn is_only_for_requests(&self) -> bool {
        let Order::Collect(plugins) = self else { return false };
        plugins.iter().all(|(_, triggers)| !triggers.timer && !triggers.sample)
    }
}

#[derive(Clone, Default)]
pub struct Progress {
    pub collections: u64,
    pub workloads: Arc<[Arc<Workload>]>,
    pub recent_ooms: RecentOoms,
}

pub fn run(
    mut feed: impl Feed,
    registry: &Registry,
    orders: &Receiver<Order>,
    progress: &watch::Sender<Progress>,
) {
    let mut rest_until = Instant::now();
    loop {
        let first = match orders.recv_timeout(TIDY_AFTER) {
            Ok(order) => order,
            Err(RecvTimeoutError::Timeout) => {
                let plugins = registry.readers();
                let loaded = plugins.iter().filter_map(|plugin| plugin.status().demand);
                feed.keep_only(&loaded.collect::<Vec<_>>());
                feed.tidy();
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if first.is_only_for_requests() {
            thread::sleep(rest_until.saturating_duration_since(Instant::now()));
        }
        let mut taking_part = Vec::<(Arc<Plugin>, Triggers)>::new();
        for order in [first].into_iter().chain(orders.try_iter()) {
            match order {
                Order::Fetch(rows) => {
                    rows.iter().for_each(|(table, workload)| feed.request(table, *workload))
                }
                Order::Collect(plugins) => {
                    for (plugin, triggers) in plugins {
                        match taking_part.iter_mut().find(|(other, _)| Arc::ptr_eq(other, &plugin))
                        {
                            Some((_, merged)) => *merged = merged.and(triggers),
                            None => taking_part.push((plugin, triggers)),
                        }
                    }
                }
            }
        }
        if taking_part.is_empty() {
            continue;
        }
        let plugins = registry.readers();
        let demand_of = |plugin: &Plugin| plugin.status.borrow().demand.clone().unwrap_or_default();
        let loaded: Vec<_> = plugins.iter().map(|plugin| demand_of(plugin)).collect();
        let wanted: Vec<_> = taking_part.iter().map(|(plugin, _)| demand_of(plugin)).collect();
        feed.keep_only(&loaded);

        let read_at = Instant::now();
        let (snapshot, ended) = feed.read(Demand::of(&wanted, &loaded));
        // Each plugin's set has its own age, so requests could otherwise take turns at slow reads with no pause.
        if read_at.elapsed() > MAX_COLLECTION_AGE / 2 {
            rest_until = Instant::now() + read_at.elapsed().min(MAX_COLLECTION_AGE);
        }
        progress.send_modify(|progress| {
            progress.collections += 1;
            progress.workloads = snapshot.workloads.as_slice().into();
            if let Some(ended) = &ended {
                progress.recent_ooms.add(&ended.workloads);
            }
        });
        if let Some(ended) = ended.map(Arc::new) {
            plugins.iter().for_each(|plugin| plugin.pending_ended.lock().push(ended.clone()));
        }
        let snapshot = Arc::new(snapshot);
        for (plugin, triggers) in taking_part {
            let ended = std::mem::take(&mut *plugin.pending_ended.lock()).batches.into();
            if plugin
                .collections
                .send(CollectJob { snapshot: snapshot.clone(), ended, triggers, read_at })
                .is_err()
            {
                // It has been removed, and a request may be waiting for it still.
                plugin.status.send_modify(|status| status.awaited = Triggers::default());
            }
        }
    }
}

/// The ended workloads that one plugin has yet to hear of.
#[derive(Default)]
pub struct PendingEnded {
    batches: VecDeque<Arc<Ended>>,
    workloads: usize,
}

impl PendingEnded {
    fn push(&mut self, batch: Arc<Ended>) {
        self.workloads += batch.workloads.len();
        while self.workloads > MAX_ENDED
            && let Some(oldest) = self.batches.pop_front()
        {
            self.workloads -= oldest.workloads.len();
        }
        self.batches.push_back(batch);
    }
}
