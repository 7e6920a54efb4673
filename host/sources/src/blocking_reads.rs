//! Reads that can block for good, run on threads of their own.
//!
//! `/proc/PID/environ` and `cmdline` wait on the process's memory lock, which a process stuck in I/O
//! may never release. A dead mount blocks `statfs`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use gaugelet_model::health::Health;

const MAX_WAIT: Duration = Duration::from_millis(250);
const MAX_TURN: Duration = Duration::from_secs(2);
/// A stuck read keeps its thread, and the next call goes on with another.
const MAX_THREADS: usize = 16;

type Read<T> = Box<dyn FnOnce() -> T + Send>;

/// Reads that each have a key `K` and give a `T`.
pub struct BlockingReads<K, T>(Arc<(Mutex<Work<K, T>>, Condvar)>);

struct Work<K, T> {
    waiting: BTreeMap<K, Read<T>>,
    under_way: Vec<K>,
    done: Vec<(K, T)>,
    threads: usize,
    last_begun: Instant,
}

impl<K, T> Default for BlockingReads<K, T> {
    fn default() -> Self {
        let work = Work {
            waiting: BTreeMap::new(),
            under_way: Vec::new(),
            done: Vec::new(),
            threads: 0,
            last_begun: Instant::now(),
        };
        BlockingReads(Arc::new((Mutex::new(work), Condvar::new())))
    }
}

impl<K: Ord + Clone + Send + 'static, T: Send + 'static> BlockingReads<K, T> {
    /// Starts on `reads`, and returns the results that are ready soon. A late one comes with a later call.
    pub fn run(
        &self,
        reads: impl IntoIterator<Item = (K, impl FnOnce() -> T + Send + 'static)>,
        health: &Health,
    ) -> Vec<(K, T)> {
        let (results, is_late) = self.start(reads, MAX_WAIT, Duration::ZERO, health);
        if is_late {
            health.error("a read is slow or stuck; its result comes late or never");
        }
        results
    }

    /// For reads that are slow by nature. It waits only `wait`, and they go one by one unless one takes long.
    pub fn run_unhurried(
        &self,
        reads: impl IntoIterator<Item = (K, impl FnOnce() -> T + Send + 'static)>,
        wait: Duration,
        health: &Health,
    ) -> Vec<(K, T)> {
        self.start(reads, wait, MAX_TURN, health).0
    }

    pub fn take_done(&self) -> Vec<(K, T)> {
        std::mem::take(&mut self.0.0.lock().done)
    }

    pub fn is_under_way(&self, key: &K) -> bool {
        self.0.0.lock().under_way.contains(key)
    }

    /// Another thread starts if the last read to begin has had its `turn`. Also says whether the wait ran out.
    fn start(
        &self,
        reads: impl IntoIterator<Item = (K, impl FnOnce() -> T + Send + 'static)>,
        wait: Duration,
        turn: Duration,
        health: &Health,
    ) -> (Vec<(K, T)>, bool) {
        let (work, finished) = &*self.0;
        let (mut work, mut is_late) = (work.lock(), false);
        for (key, read) in reads {
            if !work.under_way.contains(&key) && (work.threads < MAX_THREADS || !turn.is_zero()) {
                work.waiting.insert(key, Box::new(read));
            }
        }
        if work.threads == MAX_THREADS {
            health.error(format_args!("{MAX_THREADS} reads are stuck, so no more are started"));
        } else if !work.waiting.is_empty()
            && (work.threads == 0 || work.last_begun.elapsed() >= turn)
        {
            let shared = self.0.clone();
            match thread::Builder::new().name("slow-reads".to_owned()).spawn(move || drain(&shared))
            {
                Ok(_) => {
                    work.threads += 1;
                    is_late = finished.wait_for(&mut work, wait).timed_out();
                }
                Err(error) => health.error(format_args!("cannot start a thread: {error}")),
            }
        }
        (std::mem::take(&mut work.done), is_late)
    }
}

fn drain<K: Ord + Clone, T>((work, finished): &(Mutex<Work<K, T>>, Condvar)) {
    let mut work = work.lock();
    while let Some((key, read)) = work.waiting.pop_first() {
        work.under_way.push(key.clone());
        work.last_begun = Instant::now();
        let result = MutexGuard::unlocked(&mut work, read);
        work.under_way.retain(|other| *other != key);
        work.done.push((key, result));
    }
    work.threads -= 1;
    finished.notify_all();
}
