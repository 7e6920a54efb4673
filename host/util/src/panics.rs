//! What a panic does to the daemon. With a dead thread the daemon would pass its health checks and
//! never collect again, so it exits, and its supervisor restarts it.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::task::Poll;
use std::{process, thread};

use crate::stderr;

/// `EX_SOFTWARE` of `sysexits.h`.
const EXIT_STATUS: i32 = 70;

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
}

tokio::task_local! {
    static IS_ESSENTIAL: ();
}

#[derive(Debug, thiserror::Error)]
#[error("the host panicked while it served the call")]
pub struct Panicked;

/// Makes a panic end the process, unless the panic is inside [`contain`] or in a task that is not
/// [`essential`], such as one client's connection.
pub fn exit_on_panic() {
    panic::set_hook(Box::new(|panic| {
        let thread = thread::current();
        let name = thread.name().unwrap_or_default();
        let is_expendable_task = tokio::task::try_id().is_some() && IS_ESSENTIAL.try_get().is_err();
        if IS_CONTAINED.get() || is_expendable_task {
            tracing::error!("thread `{name}` {panic}");
            return;
        }
        tracing::error!("thread `{name}` {panic}; Gaugelet cannot go on without it");
        stderr::flush_at_exit();
        process::exit(EXIT_STATUS);
    }));
}

/// Marks a task that nothing would restart, such as following a runtime. A panic in it ends the process.
pub fn essential<F: Future>(task: F) -> impl Future<Output = F::Output> {
    IS_ESSENTIAL.scope((), task)
}

/// Turns a panic in `work` into an error, so that a panic in a plugin's call costs only that plugin.
/// The caller must then drop whatever `work` was changing, since it may be inconsistent.
pub async fn contain<T>(work: impl Future<Output = T>) -> Result<T, Panicked> {
    let mut work = pin!(work);
    poll_fn(|context| {
        let was_contained = IS_CONTAINED.replace(true);
        let polled = panic::catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context)));
        IS_CONTAINED.set(was_contained);
        match polled {
            Ok(poll) => poll.map(Ok),
            Err(_) => Poll::Ready(Err(Panicked)),
        }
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
        if let Some(victim) = env::var_os(IN_CHILD) {
            exit_on_panic();
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            assert!(runtime.block_on(contain(async { fail() })).is_err());
            assert!(runtime.block_on(runtime.spawn(async { fail() })).is_err());
            println!("it went on");
            if victim == "task" {
                drop(runtime.block_on(runtime.spawn(essential(async { fail() }))));
            } else {
                drop(thread::spawn(fail).join());
            }
            return;
        }
        let name = "panics::tests::only_a_panic_that_kills_a_thread_ends_the_process";
        for victim in ["thread", "task"] {
            let mut command = Command::new(env::current_exe().unwrap());
            command.args(["--exact", name, "--nocapture"]).env(IN_CHILD, victim);
            let child = command.output().unwrap();
            assert!(String::from_utf8_lossy(&child.stdout).contains("it went on"));
            assert_eq!(child.status.code(), Some(EXIT_STATUS), "{victim}");
        }
    }
}
