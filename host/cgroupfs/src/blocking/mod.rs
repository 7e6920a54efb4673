//! Reading files that may block, so that one which does costs only itself.
//!
//! A read that waits in the kernel cannot be interrupted. So a helper thread reads each batch of
//! files while the caller waits. If one file takes too long, the caller leaves that thread behind
//! and goes on with another. The file is not tried again until its read has returned.

mod helper;
mod stuck;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

pub use self::helper::Late;
use super::files::Buffer;
use gaugelet_model::health::Health;

/// A handover costs about as much as reading two files, so a crowd of single reads must not pay it.
const MAX_SINGLE_HANDOVERS: u32 = 256;

thread_local! {
    static SCOPE: RefCell<Option<Scope>> = const { RefCell::new(None) };
}

struct Scope {
    health: Health,
    handovers_left: u32,
}

/// While it lives, [`read_text`](super::files::read_text) on this thread gives up on a file that blocks.
pub struct Guard {
    outer: Option<Scope>,
}

/// A read that gave nothing in time. It has been counted and logged.
pub struct Blocked<T> {
    /// Where its result will come. `None` if it was not tried.
    pub late: Option<Late<T>>,
}

#[derive(Debug, thiserror::Error)]
#[error("it blocks, so it is left out until the read returns")]
struct BlockedError;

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
        let outcome = helper::run(&mut inputs, allowed, read, stuck::timeout());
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
    let scope = SCOPE.with_borrow_mut(|scope| {
        let scope = scope.as_mut()?;
        let may_hand_over = scope.handovers_left > 0;
        scope.handovers_left = scope.handovers_left.saturating_sub(1);
        Some((scope.health.clone(), may_hand_over))
    });
    let Some((health, may_hand_over)) = scope else { return read(path, 0) };
    if may_hand_over {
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
