//! Snapshots for something that is not a plugin, such as a recording or the history.

use std::sync::Arc;

use gaugelet_model::snapshot::{Demand, TableName, WorkloadId};
use tokio::sync::mpsc;

use crate::driver::{Driver, ReaderJob};
use crate::scheduler::{Collection, Event, Id};

/// Gets the snapshot of each tick, until it is dropped. While its queue is full it misses ticks,
/// and the workloads that end meanwhile come with its next snapshot.
pub struct Subscription {
    id: Id,
    driver: Arc<Driver>,
    queue: mpsc::Receiver<Collection>,
}

impl Subscription {
    pub(crate) fn new(driver: Arc<Driver>, demand: Demand, capacity: usize) -> Subscription {
        let (sender, queue) = mpsc::channel(capacity);
        let id = driver.add_subscriber(demand, sender);
        Subscription { id, driver, queue }
    }

    pub async fn next(&mut self) -> Collection {
        let collection = self.queue.recv().await.expect("the driver keeps the sender until drop");
        self.driver.handle(Event::Received(self.id));
        collection
    }

    /// Changes what is read for this subscriber, from the next tick on.
    pub fn set_demand(&self, demand: Demand) {
        self.driver.handle(Event::DemandChanged(self.id, Arc::new(demand)));
    }

    /// Asks for rows that are read only on request. They arrive in a later snapshot.
    pub fn request_rows(&self, rows: Vec<(TableName, WorkloadId)>) {
        self.driver.tell_reader(ReaderJob::Fetch(rows));
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.driver.remove(self.id);
    }
}
