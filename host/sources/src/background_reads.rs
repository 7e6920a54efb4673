//! Reads that can block for good, on threads of their own. A late result comes with a later call.
//!
//! `/proc/PID/environ` and `cmdline` wait on the process's memory lock, which a process stuck in I/O
//! may never release. A dead mount blocks `statfs`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use gaugelet_model::health::Health;
use parking_lot::{Condvar, Mutex, MutexGuard};

const MAX_WAIT: Duration = Duration::from_millis(250);
/// Slow reads go one at a time, until one has taken this long.
const MAX_SLOW_READ: Duration = Duration::from_secs(2);
/// A stuck read keeps its thread, and the next call goes on with another.
const MAX_THREADS: usize = 16;

type Read<T> = Box<dyn FnOnce() -> T + Send>;

/// Reads that each have a key `K` and give a `T`. A key that is being read is not started again.
pub struct BackgroundReads<K, T>(Arc<Pool<K, T>>);

struct Pool<K, T> {
    work: Mutex<Work<K, T>>,
    thread_ended: Condvar,
}

struct Work<K, T> {
    waiting: BTreeMap<K, Read<T>>,
    running: Vec<K>,
    done: Vec<(K, T)>,
    threads: usize,
    last_begun: Instant,
}

impl<K, T> Default for BackgroundReads<K, T> {
    fn default() -> Self {
        let work = Work {
            waiting: BTreeMap::new(),
            running: Vec::new(),
            done: Vec::new(),
            threads: 0,
            last_begun: Instant::now(),
        };
        BackgroundReads(Arc::new(Pool { work: Mutex::new(work), thread_ended: Condvar::new() }))
    }
}

impl<K: Ord + Clone + Send + 'static, T: Send + 'static> BackgroundReads<K, T> {
    /// Starts on reads that should be quick, waits briefly, and returns the results that are ready.
    pub fn run(
        &self,
        reads: impl IntoIterator<Item = (K, impl FnOnce() -> T + Send + 'static)>,
        health: &Health,
    ) -> Vec<(K, T)> {
        let mut work = self.0.work.lock();
        if work.threads < MAX_THREADS {
            work.queue(reads);
        }
        if self.add_thread(&mut work, Duration::ZERO, health)
            && self.0.thread_ended.wait_for(&mut work, MAX_WAIT).timed_out()
        {
            health.error("a read is slow or stuck; its result comes late or never");
        }
        std::mem::take(&mut work.done)
    }

    /// As [`run`](Self::run), for reads that are slow by nature. It is no fault if `wait` runs out.
    pub fn run_slow(
        &self,
        reads: impl IntoIterator<Item = (K, impl FnOnce() -> T + Send + 'static)>,
        wait: Duration,
        health: &Health,
    ) -> Vec<(K, T)> {
        let mut work = self.0.work.lock();
        work.queue(reads);
        if self.add_thread(&mut work, MAX_SLOW_READ, health) {
            self.0.thread_ended.wait_for(&mut work, wait);
        }
        std::mem::take(&mut work.done)
    }

    pub fn take_done(&self) -> Vec<(K, T)> {
        std::mem::take(&mut self.0.work.lock().done)
    }

    pub fn is_running(&self, key: &K) -> bool {
        self.0.work.lock().running.contains(key)
    }

    /// Starts a thread for the waiting reads, unless the newest running read is younger than
    /// `min_age` and so may get to them itself. Returns whether it started one.
    fn add_thread(&self, work: &mut Work<K, T>, min_age: Duration, health: &Health) -> bool {
        if work.threads == MAX_THREADS {
            health.error(format_args!("{MAX_THREADS} reads are stuck, so no more are started"));
            return false;
        }
        if work.waiting.is_empty() || (work.threads > 0 && work.last_begun.elapsed() < min_age) {
            return false;
        }
        let pool = self.0.clone();
        let builder = thread::Builder::new().name("slow-reads".to_owned());
        if let Err(error) = builder.spawn(move || pool.drain()) {
            health.error(format_args!("cannot start a thread: {error}"));
            return false;
        }
        work.threads += 1;
        true
    }
}

impl<K: Ord, T> Work<K, T> {
    fn queue(&mut self, reads: impl IntoIterator<Item = (K, impl FnOnce() -> T + Send + 'static)>) {
        for (key, read) in reads {
            if !self.running.contains(&key) {
                self.waiting.insert(key, Box::new(read));
            }
        }
    }
}

impl<K: Ord + Clone, T> Pool<K, T> {
    fn drain(&self) {
        let mut work = self.work.lock();
        while let Some((key, read)) = work.waiting.pop_first() {
            work.running.push(key.clone());
            work.last_begun = Instant::now();
            let result = MutexGuard::unlocked(&mut work, read);
            work.running.retain(|other| *other != key);
            work.done.push((key, result));
        }
        work.threads -= 1;
        self.thread_ended.notify_all();
    }
}
