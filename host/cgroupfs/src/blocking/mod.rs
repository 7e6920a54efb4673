//! Reading files that may block, so that a blocked file loses only its own data.
//!
//! A read that waits in the kernel cannot be interrupted. So a worker thread reads each batch of
//! files while the caller waits. If one file takes too long, the caller leaves that thread behind
//! and goes on with another. The file is not tried again until its read has returned.

mod stuck;
mod worker;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

use gaugelet_model::health::Health;

use self::stuck::BlockedError;
pub use self::worker::LateResult;
use crate::buffer::Buffer;

/// A handover costs about as much as reading two files, so only this many single reads under one guard pay for it.
const MAX_SINGLE_HANDOVERS: u32 = 256;

thread_local! {
    static SCOPE: RefCell<Option<Scope>> = const { RefCell::new(None) };
}

#[derive(Clone)]
struct Scope {
    health: Health,
    handovers_left: u32,
}

/// While a guard lives, [`read_text`](crate::files::read_text) on this thread gives up on a file that blocks.
pub struct Guard {
    outer: Option<Scope>,
}

/// A read that gave nothing in time. It has been counted and logged.
pub struct Blocked<T> {
    /// Where the result will arrive. `None` if the read was not started.
    pub late: Option<LateResult<T>>,
}

impl Guard {
    /// Blocked reads are charged to `health`.
    pub fn new(health: &Health) -> Guard {
        let scope = Scope { health: health.clone(), handovers_left: MAX_SINGLE_HANDOVERS };
        Guard { outer: SCOPE.replace(Some(scope)) }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        SCOPE.set(self.outer.take());
    }
}

/// The error that stands for a [`Blocked`] read.
pub fn error() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, BlockedError)
}

/// Whether the error stands for a [`Blocked`] read, which needs no further report.
pub fn is_blocked(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<BlockedError>())
}

/// Calls `read` on each input in turn. `path_of` names the file of the input at an index, and is
/// called only while some read is blocked.
pub fn read_each<I: Send + 'static, T: Send + 'static>(
    inputs: Vec<I>,
    path_of: impl Fn(usize) -> PathBuf,
    read: fn(I, &mut Buffer) -> T,
    health: &Health,
) -> Vec<Result<T, Blocked<T>>> {
    let mut results = Vec::with_capacity(inputs.len());
    let mut inputs = VecDeque::from(inputs);
    while !inputs.is_empty() {
        let next = results.len();
        let refusal = stuck::first_refusal((next..next + inputs.len()).map(&path_of), health);
        let allowed = refusal.as_ref().map_or(inputs.len(), |refusal| refusal.position);
        let outcome = worker::run(&mut inputs, allowed, read, stuck::timeout());
        results.extend(outcome.done.into_iter().map(Ok));
        if let Some(stall) = outcome.stall {
            let path = path_of(results.len());
            health.error(stuck::Reason::Blocked(path.clone()));
            stuck::add(path, health.clone(), stall.thread);
            results.push(Err(Blocked { late: Some(stall.late) }));
        } else if let Some(refusal) = refusal {
            health.error(refusal.reason);
            inputs.pop_front();
            results.push(Err(Blocked { late: None }));
        }
    }
    results
}

/// Reads one file in the way that this thread's [`Guard`] asks for. `read` takes flags for `open`.
pub(super) fn read_one(
    path: &Path,
    read: fn(&Path, i32) -> io::Result<String>,
) -> io::Result<String> {
    let Some(Scope { health, handovers_left }) = SCOPE.with_borrow(Clone::clone) else {
        return read(path, 0);
    };
    if handovers_left > 0 {
        SCOPE.set(Some(Scope { health: health.clone(), handovers_left: handovers_left - 1 }));
        let inputs = vec![(path.to_owned(), read)];
        let mut results =
            read_each(inputs, |_| path.to_owned(), |(path, read), _| read(&path, 0), &health);
        return results.remove(0).unwrap_or_else(|_| Err(error()));
    }
    match stuck::first_refusal([path], &health) {
        Some(refusal) => {
            health.error(refusal.reason);
            Err(error())
        }
        None => read(path, libc::O_NONBLOCK),
    }
}
