//! The thread that reads the machine, or a recording, when the scheduler says so.

use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use gaugelet_model::snapshot::{Demand, Feed, Workload};
use parking_lot::Mutex;

use crate::driver::{Driver, ReaderJob, ReaderQueue};
use crate::recent_endings::RecentEndings;
use crate::scheduler::{Event, Scheduler};

/// After this long with no job, the feed releases what ended workloads and removed plugins hold.
const TIDY_INTERVAL: Duration = Duration::from_secs(5);

/// What the reads so far have found.
#[derive(Default)]
pub struct Progress {
    pub collections: u64,
    pub workloads: Arc<[Arc<Workload>]>,
    pub recent_endings: RecentEndings,
}

pub struct Reader {
    pub feed: Box<dyn Feed>,
    pub driver: Arc<Driver>,
    pub progress: Arc<Mutex<Progress>>,
}

impl Reader {
    pub fn run(mut self, ReaderQueue(jobs): ReaderQueue) {
        // The feed's threads may outlive the collector, and must not keep its plugins.
        let driver = Arc::downgrade(&self.driver);
        self.feed.signal_endings(Arc::new(move || {
            if let Some(driver) = driver.upgrade() {
                driver.handle(Event::Ending);
            }
        }));
        loop {
            match jobs.recv_timeout(TIDY_INTERVAL) {
                Ok(ReaderJob::Read { taking_part, loaded, is_for_endings }) => {
                    self.read(&taking_part, &loaded, is_for_endings);
                }
                Ok(ReaderJob::Fetch(rows)) => {
                    for (table, workload) in rows {
                        self.feed.request(&table, workload);
                    }
                }
                Ok(ReaderJob::StopHoldingEndings) => self.feed.stop_holding_endings(),
                Ok(ReaderJob::Stop(hand_back)) => return drop(hand_back.send(self.feed)),
                Err(RecvTimeoutError::Timeout) => {
                    self.feed.keep_only(&self.driver.inspect(Scheduler::demands));
                    self.feed.tidy();
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn read(&mut self, taking_part: &[Arc<Demand>], loaded: &[Arc<Demand>], is_for_endings: bool) {
        self.feed.keep_only(loaded);
        let demand = Demand::of(taking_part, loaded);
        let (snapshot, ended) =
            if is_for_endings { self.feed.read_endings(demand) } else { self.feed.read(demand) };
        {
            let mut progress = self.progress.lock();
            progress.collections += 1;
            progress.workloads = snapshot.workloads.as_slice().into();
            if let Some(ended) = &ended {
                progress.recent_endings.add(ended);
            }
        }
        let snapshot = Arc::new(snapshot);
        self.driver.handle(Event::Read { snapshot, ended: ended.map(Arc::new) });
    }
}
