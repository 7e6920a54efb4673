//! Making one call into a plugin, within its time limit.

use std::time::{Duration, Instant};

use gaugelet_util::panics;
use tokio::time::timeout_at;
use wasmtime::{Engine, Store, UpdateDeadline, WasmBacktrace};

use crate::budget::{Account, Eviction};
use crate::failure::{Failure, FailureKind};
use crate::imports::Imports;
use crate::prepared::PreparedPlugin;

/// Arguments are copied before they can be charged, so one call may pass only an eighth of the budget.
const CALLS_IN_BUDGET: usize = 8;
const EPOCH_INTERVAL: Duration = Duration::from_millis(10);
/// The Rust SDK logs a panic as an error with this prefix, just before it traps.
const PANIC_PREFIX: &str = "panicked";
const LIBRARY_PREFIXES: [&str; 5] = ["core::", "std::", "alloc::", "dlmalloc::", "__rust"];
/// wasmtime keeps the type of this error private, so the message is the only way to recognise it.
const HOSTCALL_FUEL_MESSAGE: &str = "too much data is being copied";

/// Runs guest code for at most `limit`, or until the instance is evicted.
///
/// An epoch deadline stops a guest that computes, and a timeout stops one that waits in a WASI call.
pub async fn call<T>(
    store: &mut Store<Imports>,
    prepared: &PreparedPlugin,
    account: &Account,
    limit: Duration,
    guest: impl AsyncFnOnce(&mut Store<Imports>) -> wasmtime::Result<T>,
) -> Result<T, Failure> {
    account.enforce()?;
    store.set_hostcall_fuel(max_passed_bytes(prepared));
    let deadline = Instant::now() + limit;
    let over_time = move || FailureKind::Time.because(format!("over its time limit of {limit:?}"));
    // All plugins share the epoch, so a tick only makes each of them check its own deadline.
    store.set_epoch_deadline(1);
    let eviction = account.eviction.clone();
    store.epoch_deadline_callback(move |_| match eviction.cause() {
        Some(cause) => Err(cause.into()),
        None if Instant::now() >= deadline => Err(over_time().into()),
        None => Ok(UpdateDeadline::Continue(1)),
    });
    let ticker =
        tokio::spawn(tick_when_overdue(store.engine().clone(), deadline, account.eviction.clone()));
    let contained = async { panics::contain(guest(store)).await? };
    let outcome = tokio::select! {
        biased;
        outcome = timeout_at(deadline.into(), contained) => outcome,
        cause = account.eviction.clone().wait() => Ok(Err(cause.into())),
    };
    ticker.abort();
    let last_logged_error = store.data().log.end_call();
    outcome.map_err(|_| over_time())?.map_err(|error| to_failure(&error, last_logged_error))
}

/// The most that the plugin may pass in one call. A list can name the same bytes many times, and each would be copied.
fn max_passed_bytes(prepared: &PreparedPlugin) -> usize {
    let limit = prepared.config.limits.memory;
    if prepared.is_trusted {
        return limit;
    }
    limit.min(prepared.shared.budget.size() / CALLS_IN_BUDGET)
}

/// The epoch advances only once a call has to stop, so an idle daemon never wakes for it. It then keeps
/// advancing, because the first tick can be lost in a race with the deadline's callback.
async fn tick_when_overdue(engine: Engine, deadline: Instant, eviction: Eviction) {
    drop(timeout_at(deadline.into(), eviction.wait()).await);
    loop {
        engine.increment_epoch();
        tokio::time::sleep(EPOCH_INTERVAL).await;
    }
}

fn to_failure(error: &wasmtime::Error, last_logged_error: Option<String>) -> Failure {
    if let Some(failure) = error.downcast_ref::<Failure>() {
        return failure.clone();
    }
    let cause = error.root_cause().to_string();
    if cause.starts_with(HOSTCALL_FUEL_MESSAGE) {
        return FailureKind::Memory.because(
            "it passed the host more in one call than its memory limit, or than an eighth of the memory budget",
        );
    }
    let panic = last_logged_error.filter(|message| message.starts_with(PANIC_PREFIX));
    FailureKind::Trap.because(match (panic, trapping_function(error)) {
        (Some(panic), _) => panic,
        (None, Some(function)) => format!("{cause}, in `{function}`"),
        (None, None) => cause,
    })
}

/// The innermost function that is not of Rust's standard library, if the plugin has kept the names.
fn trapping_function(error: &wasmtime::Error) -> Option<String> {
    let frames = error.downcast_ref::<WasmBacktrace>()?.frames().iter();
    let names = frames.filter_map(|frame| frame.func_name());
    let names: Vec<_> = names.map(|name| format!("{:#}", rustc_demangle::demangle(name))).collect();
    let is_own = |name: &&String| {
        let name = name.trim_start_matches('<');
        !LIBRARY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    names.iter().find(is_own).or(names.first()).cloned()
}
