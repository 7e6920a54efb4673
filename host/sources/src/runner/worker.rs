//! The thread that sources are read on. A read that waits in the kernel cannot be interrupted, so
//! a thread that overruns is left behind, and the next job starts another.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

/// A deadline is waited out in this many steps, so that a pause of the whole process uses up only one.
const STEPS: u32 = 5;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Worker {
    jobs: Option<Sender<Job>>,
}

pub enum Outcome<T> {
    Done(T),
    /// The result will arrive here if the job ever returns.
    Overdue(Receiver<T>),
}

impl Worker {
    pub fn run<T: Send + 'static>(
        &mut self,
        job: impl FnOnce() -> T + Send + 'static,
        deadline: Duration,
    ) -> Outcome<T> {
        let Some(jobs) = self.jobs.take().or_else(start_thread) else {
            // With no thread to be had, a risk of blocking is better than no readings.
            return Outcome::Done(job());
        };
        let (sender, result) = channel();
        jobs.send(Box::new(move || drop(sender.send(job()))))
            .expect("an idle worker waits for jobs");
        for _ in 0..STEPS {
            match result.recv_timeout(deadline / STEPS) {
                Ok(done) => {
                    self.jobs = Some(jobs);
                    return Outcome::Done(done);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => panic!("a source has panicked"),
            }
        }
        Outcome::Overdue(result)
    }
}

/// The thread ends once the sender is dropped and its job has returned.
fn start_thread() -> Option<Sender<Job>> {
    let (sender, jobs) = channel::<Job>();
    let work = move || jobs.into_iter().for_each(|job| job());
    thread::Builder::new().name("sources".to_owned()).spawn(work).ok()?;
    Some(sender)
}
