//! The thread that keeps the queue file in step with the queues, so that they survive a restart.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gaugelet_database::{Database, FaultLog};

use super::backlog::Backlog;
use super::keeper_status::KeeperStatus;
use super::queue::Queue;
use super::queue_file::{self, FORMAT, Found};

const CONSEQUENCE: &str = "pushing goes on, but a restart loses what is queued";
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// How often the batches of destinations that have left the config are looked at.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

struct Keeper {
    path: PathBuf,
    database: Database,
    /// Each queue, with its receiver's id in the file.
    queues: Vec<(String, Arc<Queue>)>,
    /// The generation of the database that the queues' rows are in.
    generation: Option<u64>,
    is_restored: bool,
    next_expiry: Instant,
}

/// This is called even with no queue, because the file may hold batches that must expire.
pub fn start(state_dir: &Path, queues: Vec<(String, Arc<Queue>)>) -> Result<()> {
    let path = state_dir.join(queue_file::NAME);
    let hangs = FaultLog::new(format!("{} {}", FORMAT.name, path.display()), CONSEQUENCE);
    let status = Arc::new(KeeperStatus::new(hangs));
    for (_, queue) in &queues {
        queue.entrust_to(status.clone());
    }
    let keeper = Keeper {
        database: Database::new(path.clone(), &FORMAT, CONSEQUENCE),
        path,
        queues,
        generation: None,
        is_restored: false,
        next_expiry: Instant::now(),
    };
    let thread = thread::Builder::new().name("queue-file".into());
    thread.spawn(move || keeper.run(&status)).context("cannot start the queue file's thread")?;
    Ok(())
}

impl Keeper {
    fn run(mut self, status: &KeeperStatus) {
        while !self.queues.is_empty() || self.path.exists() {
            let next_step = status.watch(|| self.step());
            if let Some(deadline) = next_step {
                status.sleep_until(deadline);
            } else {
                // Delivery must not wait for a file that cannot be read.
                self.queues.iter().for_each(|(_, queue)| queue.restore(Default::default()));
                thread::sleep(RETRY_INTERVAL);
            }
        }
    }

    /// Returns when the next step is due, or `None` after a fault.
    fn step(&mut self) -> Option<Instant> {
        let generation = self.database.open()?;
        if !self.is_restored {
            if self.restore().is_none() {
                // A damaged file has been set aside, and the batches go into a new one at once.
                return self.is_restored.then(Instant::now);
            }
        } else if self.generation != Some(generation) {
            self.begin_again()?;
        }
        self.generation = Some(generation);
        self.store()?;
        if self.next_expiry <= Instant::now() {
            self.expire()?;
        }
        let storing_times = self.queues.iter().filter_map(|(_, queue)| queue.storing_time());
        storing_times.chain([self.next_expiry]).min()
    }

    /// Gives the queues their stored batches, or those that can still be read from a damaged file.
    fn restore(&mut self) -> Option<()> {
        let mut found = Found::new(self.receivers());
        let set_aside_before = self.database.last_set_aside().map(Path::to_owned);
        let outcome = self.database.with(|connection| found.read(connection));
        if outcome.is_none() && self.database.last_set_aside() == set_aside_before.as_deref() {
            return None;
        }
        self.is_restored = true;
        for (receiver, queue) in &self.queues {
            queue.restore(found.take(receiver));
        }
        if found.unclaimed > 0 {
            tracing::warn!(
                "{} {}: {} samples or lines wait for a destination that was changed or removed; they go to no other, and are deleted when a day old",
                FORMAT.name,
                self.path.display(),
                found.unclaimed
            );
        }
        outcome
    }

    /// The file was damaged, removed or replaced. The queues still have every batch.
    fn begin_again(&mut self) -> Option<()> {
        self.queues.iter().for_each(|(_, queue)| queue.with_backlog(Backlog::forget_rows));
        let receivers = self.receivers();
        self.database.write(|transaction| queue_file::delete_all(transaction, &receivers))
    }

    fn expire(&mut self) -> Option<()> {
        let receivers = self.receivers();
        self.database.with(|connection| queue_file::expire_others(connection, &receivers))?;
        self.next_expiry = Instant::now() + EXPIRY_INTERVAL;
        Some(())
    }

    fn store(&mut self) -> Option<()> {
        for (receiver, queue) in &self.queues {
            let is_due = queue.storing_time().is_some_and(|time| time <= Instant::now());
            let changes = queue.with_backlog(|backlog| backlog.changes(is_due));
            if changes.obsolete_rows.is_empty() && changes.unstored.is_empty() {
                continue;
            }
            let rows = self.database.write(|file| queue_file::apply(file, receiver, &changes))?;
            let has_drained = queue.with_backlog(|backlog| {
                backlog.commit(&changes, &rows);
                backlog.stored().bytes == 0
            });
            if has_drained {
                self.database.with(|connection| queue_file::shrink(connection))?;
            }
        }
        Some(())
    }

    fn receivers(&self) -> Vec<String> {
        self.queues.iter().map(|(receiver, _)| receiver.clone()).collect()
    }
}
