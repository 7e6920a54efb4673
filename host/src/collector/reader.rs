//! The thread that reads the machine, and hands each snapshot to the plugins that wait for one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use parking_lot::Mutex;

use super::plugin::Plugin;
use super::worker::CollectJob;
use crate::sandbox::Reasons;
use crate::snapshot::{Demand, Ended, TableName, Workload, WorkloadId};
use crate::sources::Sources;

/// The most ended workloads kept for a plugin that is not being called.
const MOST_ENDED: usize = 10_000;

pub enum Order {
    /// Plugins by index, each with the reasons for its collection.
    Collect(Vec<(usize, Reasons)>),
    /// Rows that a plugin asked for. They are started on at once, to be ready by its next collection.
    Fetch(Vec<(TableName, WorkloadId)>),
}

#[derive(Clone, Default)]
pub struct Progress {
    pub collections: u64,
    pub workloads: Arc<[Arc<Workload>]>,
}

pub fn run(
    mut sources: Sources,
    plugins: &[Plugin],
    orders: &Receiver<Order>,
    progress: &Mutex<Progress>,
) {
    let mut untold: Vec<Untold> = plugins.iter().map(|_| Untold::default()).collect();
    while let Ok(first) = orders.recv() {
        let mut taking_part = BTreeMap::<usize, Reasons>::new();
        for order in [first].into_iter().chain(orders.try_iter()) {
            match order {
                Order::Fetch(rows) => {
                    rows.iter().for_each(|(table, workload)| sources.request(table, *workload))
                }
                Order::Collect(plugins) => {
                    for (index, reasons) in plugins {
                        let merged = taking_part.entry(index).or_default();
                        *merged = merged.and(reasons);
                    }
                }
            }
        }
        if taking_part.is_empty() {
            continue;
        }
        let demands: Vec<_> = plugins
            .iter()
            .map(|plugin| plugin.status.borrow().demand.clone().unwrap_or_default())
            .collect();
        let loaded: Vec<&Demand> = demands.iter().map(Arc::as_ref).collect();
        let wanted: Vec<&Demand> = taking_part.keys().map(|index| loaded[*index]).collect();

        let read_at = Instant::now();
        let (snapshot, ended) = sources.read(Demand::of(&wanted, &loaded));
        {
            let mut progress = progress.lock();
            progress.collections += 1;
            progress.workloads = snapshot.workloads.as_slice().into();
        }
        if let Some(ended) = ended.map(Arc::new) {
            untold.iter_mut().for_each(|queue| queue.push(ended.clone()));
        }
        let snapshot = Arc::new(snapshot);
        for (index, reasons) in taking_part {
            let ended = std::mem::take(&mut untold[index]).batches.into();
            if plugins[index]
                .collections
                .send(CollectJob { snapshot: snapshot.clone(), ended, reasons, read_at })
                .is_err()
            {
                tracing::error!("the thread of plugin {} has ended", plugins[index].name());
            }
        }
    }
}

/// The ended workloads that one plugin has yet to hear of.
#[derive(Default)]
struct Untold {
    batches: VecDeque<Arc<Ended>>,
    workloads: usize,
}

impl Untold {
    fn push(&mut self, batch: Arc<Ended>) {
        self.workloads += batch.workloads.len();
        while self.workloads > MOST_ENDED
            && let Some(oldest) = self.batches.pop_front()
        {
            self.workloads -= oldest.workloads.len();
        }
        self.batches.push_back(batch);
    }
}
