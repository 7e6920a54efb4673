//! What a panic does to the daemon. With a dead thread it would answer its probes and never collect
//! again, so it exits, and whatever supervises it starts a new one.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::task::Poll;
use std::{process, thread};

use crate::outputs::stderr;

/// `EX_SOFTWARE` of `sysexits.h`.
const EXIT_STATUS: i32 = 70;

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug, thiserror::Error)]
#[error("the host panicked while it served the call")]
pub struct Panicked;

/// Makes a panic end the process, unless it is in [`contain`] or in a task, such as one client's connection.
pub fn exit_on_panic() {
    panic::set_hook(Box::new(|panic| {
        let thread = thread::current();
        let name = thread.name().unwrap_or_default();
        if IS_CONTAINED.get() || tokio::task::try_id().is_some() {
            return tracing::error!("thread `{name}` {panic}");
        }
        tracing::error!("thread `{name}` {panic}; the daemon cannot go on without it");
        stderr::flush_at_exit();
        process::exit(EXIT_STATUS);
    }));
}

/// For work on a plugin's behalf, where a panic must cost only that plugin. What `work` was
/// changing may be left half done, so the caller drops it.
pub async fn contain<T>(work: impl Future<Output = T>) -> Result<T, Panicked> {
    let mut work = pin!(work);
    poll_fn(|context| {
        let was_contained = IS_CONTAINED.replace(true);
        let polled = panic::catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context)));
        IS_CONTAINED.set(was_contained);
        polled.map_or(Poll::Ready(Err(Panicked)), |poll| poll.map(Ok))
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::env;
    use std::process::Command;

    use super::*;

    const IN_CHILD: &str = "GAUGELET_TEST_PANICS";

    fn fail() {
        panic!("on purpose");
    }

    /// No input is known to make the daemon panic, so the test runs itself again as a process that does.
    #[test]
    fn only_a_panic_that_kills_a_thread_ends_the_process() {
        if env::var_os(IN_CHILD).is_some() {
            exit_on_panic();
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            assert!(runtime.block_on(contain(async { fail() })).is_err());
            assert!(runtime.block_on(runtime.spawn(async { fail() })).is_err());
            println!("it went on");
            drop(thread::spawn(fail).join());
            return;
        }
        let name = "panics::tests::only_a_panic_that_kills_a_thread_ends_the_process";
        let mut command = Command::new(env::current_exe().unwrap());
        let child = command.args(["--exact", name, "--nocapture"]).env(IN_CHILD, "1").output();
        let child = child.unwrap();
        assert!(String::from_utf8_lossy(&child.stdout).contains("it went on"));
        assert_eq!(child.status.code(), Some(EXIT_STATUS));
    }
}
