//! The worker threads that read batches of files. The caller waits for as long as its worker makes progress.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::buffer::Buffer;

/// A timeout is waited out in this many steps, so that a pause of the whole process uses up only one.
const STEPS: u32 = 5;
const STACK_BYTES: usize = 256 << 10;
/// A collection reads on up to two threads. A worker that was started for a rare third read ends after it.
const MAX_IDLE: usize = 2;

static IDLE: Mutex<Vec<Worker>> = Mutex::new(Vec::new());

type Job = Box<dyn FnOnce(&mut Buffer) + Send>;

/// The thread ends once the worker is dropped and its job has returned.
struct Worker {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
}

/// The result of a read that nobody waits for any more.
pub struct LateResult<T>(Arc<Mutex<Option<T>>>);

pub struct Outcome<T> {
    pub done: Vec<T>,
    /// The next read, if it timed out.
    pub stall: Option<Stall<T>>,
}

pub struct Stall<T> {
    pub thread: JoinHandle<()>,
    pub late: LateResult<T>,
}

struct Shared<I, T> {
    batch: Mutex<Batch<I, T>>,
    finished: Condvar,
}

struct Batch<I, T> {
    waiting: VecDeque<I>,
    done: Vec<T>,
    is_reading: bool,
    /// Set when the caller gives up.
    late: Option<LateResult<T>>,
}

impl<T> LateResult<T> {
    pub fn take(&self) -> Option<T> {
        self.0.lock().take()
    }
}

impl Worker {
    fn idle_or_new() -> Option<Worker> {
        if let Some(worker) = IDLE.lock().pop() {
            return Some(worker);
        }
        let (jobs, received) = channel::<Job>();
        let builder = thread::Builder::new().name("files".to_owned()).stack_size(STACK_BYTES);
        let thread = builder.spawn(move || {
            let mut buffer = Buffer::default();
            for job in received {
                job(&mut buffer);
                buffer.shrink();
            }
        });
        Some(Worker { jobs, thread: thread.ok()? })
    }

    fn release(self) {
        let mut idle = IDLE.lock();
        if idle.len() < MAX_IDLE {
            idle.push(self);
        }
    }
}

/// Reads the first `count` of `inputs`, and stops at a read that takes over `timeout`. The rest stay in `inputs`.
pub fn run<I: Send + 'static, T: Send + 'static>(
    inputs: &mut VecDeque<I>,
    count: usize,
    read: fn(I, &mut Buffer) -> T,
    timeout: Duration,
) -> Outcome<T> {
    if count == 0 {
        return Outcome { done: Vec::new(), stall: None };
    }
    let Some(worker) = Worker::idle_or_new() else {
        // If no thread can be started, a risk of blocking is better than no readings.
        let mut buffer = Buffer::default();
        let done = inputs.drain(..count).map(|input| read(input, &mut buffer)).collect();
        return Outcome { done, stall: None };
    };
    let batch = Batch {
        waiting: std::mem::take(inputs),
        done: Vec::with_capacity(count),
        is_reading: false,
        late: None,
    };
    let shared = Arc::new(Shared { batch: Mutex::new(batch), finished: Condvar::new() });
    let for_worker = shared.clone();
    let job = Box::new(move |buffer: &mut Buffer| for_worker.read(count, read, buffer));
    worker.jobs.send(job).expect("an idle worker waits for jobs");

    let mut batch = shared.wait(count, timeout);
    *inputs = std::mem::take(&mut batch.waiting);
    let done = std::mem::take(&mut batch.done);
    if done.len() == count {
        worker.release();
        return Outcome { done, stall: None };
    }
    let result = Arc::new(Mutex::new(None));
    batch.late = Some(LateResult(result.clone()));
    Outcome { done, stall: Some(Stall { thread: worker.thread, late: LateResult(result) }) }
}

impl<I, T> Shared<I, T> {
    fn read(&self, count: usize, read: fn(I, &mut Buffer) -> T, buffer: &mut Buffer) {
        let mut batch = self.batch.lock();
        while batch.done.len() < count
            && let Some(input) = batch.waiting.pop_front()
        {
            batch.is_reading = true;
            let result = MutexGuard::unlocked(&mut batch, || read(input, buffer));
            if let Some(late) = &batch.late {
                *late.0.lock() = Some(result);
                return;
            }
            batch.done.push(result);
        }
        drop(batch);
        self.finished.notify_one();
    }

    /// Returns when `count` reads are done, or one has taken `timeout`.
    fn wait(&self, count: usize, timeout: Duration) -> MutexGuard<'_, Batch<I, T>> {
        let mut batch = self.batch.lock();
        let mut idle_steps = 0;
        while batch.done.len() < count && idle_steps < STEPS {
            let before = batch.done.len();
            self.finished.wait_for(&mut batch, timeout / STEPS);
            let is_stalled = batch.is_reading && batch.done.len() == before;
            idle_steps = if is_stalled { idle_steps + 1 } else { 0 };
        }
        batch
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn a_burst_of_concurrent_reads_leaves_no_extra_threads() {
        const READS: usize = MAX_IDLE + 3;
        let all_reading = Arc::new(Barrier::new(READS));
        thread::scope(|scope| {
            for _ in 0..READS {
                scope.spawn(|| {
                    let mut inputs = VecDeque::from([all_reading.clone()]);
                    let outcome = run(&mut inputs, 1, |all, _| all.wait(), Duration::from_secs(60));
                    assert_eq!(outcome.done.len(), 1);
                });
            }
        });
        assert!(IDLE.lock().len() <= MAX_IDLE);
    }
}
