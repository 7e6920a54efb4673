//! Reads that can block for good, run on threads of their own.
//!
//! `/proc/PID/environ` and `cmdline` wait on the process's memory lock, which a process stuck in I/O
//! may never release. A dead mount blocks `statfs`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::health::Health;

const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// A stuck read keeps its thread, and the next call goes on with another.
const MOST_THREADS: usize = 16;

type Read<T> = Box<dyn FnOnce() -> T + Send>;

/// Reads that each have a key `K` and give a `T`.
pub struct Apart<K, T>(Arc<(Mutex<Work<K, T>>, Condvar)>);

struct Work<K, T> {
    waiting: BTreeMap<K, Read<T>>,
    under_way: Vec<K>,
    done: Vec<(K, T)>,
    threads: usize,
}

impl<K, T> Default for Apart<K, T> {
    fn default() -> Self {
        let work =
            Work { waiting: BTreeMap::new(), under_way: Vec::new(), done: Vec::new(), threads: 0 };
        Apart(Arc::new((Mutex::new(work), Condvar::new())))
    }
}

impl<K: Ord + Clone + Send + 'static, T: Send + 'static> Apart<K, T> {
    /// Starts on `reads`, and returns the results that are ready soon. A late one comes with a later call.
    pub fn run(
        &self,
        reads: impl IntoIterator<Item = (K, impl FnOnce() -> T + Send + 'static)>,
        health: &Health,
    ) -> Vec<(K, T)> {
        let (work, finished) = &*self.0;
        let mut work = work.lock();
        if work.threads == MOST_THREADS {
            health.error(format_args!("{MOST_THREADS} reads are stuck, so no more are started"));
            return std::mem::take(&mut work.done);
        }
        for (key, read) in reads {
            if !work.under_way.contains(&key) {
                work.waiting.insert(key, Box::new(read));
            }
        }
        if !work.waiting.is_empty() {
            let shared = self.0.clone();
            match thread::Builder::new().name("apart".to_owned()).spawn(move || drain(&shared)) {
                Ok(_) => {
                    work.threads += 1;
                    if finished.wait_for(&mut work, LONGEST_WAIT).timed_out() {
                        health.error("a read is slow or stuck; its result comes late or never");
                    }
                }
                Err(error) => health.error(format_args!("cannot start a thread: {error}")),
            }
        }
        std::mem::take(&mut work.done)
    }
}

fn drain<K: Ord + Clone, T>((work, finished): &(Mutex<Work<K, T>>, Condvar)) {
    let mut work = work.lock();
    while let Some((key, read)) = work.waiting.pop_first() {
        work.under_way.push(key.clone());
        let result = MutexGuard::unlocked(&mut work, read);
        work.under_way.retain(|other| *other != key);
        work.done.push((key, result));
    }
    work.threads -= 1;
    finished.notify_all();
}
