//! Giving freed memory back. glibc keeps what a burst of containers took, unless it lies at a heap's end.

use std::convert::Infallible;
use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

const TRIM_INTERVAL: Duration = Duration::from_secs(30);

/// A collection that a crowd has grown keeps room for this many times what it still holds.
pub const MAX_CAPACITY_FACTOR: usize = 4;

/// Each chunk in a thread's cache pins a page, and trimming reaches the end of the first arena only.
const TUNABLES: (&str, &str) =
    ("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1");
/// glibc wipes its own variable for a binary with file capabilities, which would then restart for ever.
const RESTARTED: &str = "GAUGELET_RESTARTED";

/// Runs this program anew with the allocator set for a long life, since glibc takes that only from the
/// environment. Returns if it has been, if the operator has tunables of their own, or if it cannot.
pub fn restart_tuned() {
    let is_set = |name| env::var_os(name).is_some();
    if cfg!(not(target_env = "gnu")) || is_set(TUNABLES.0) || is_set(RESTARTED) {
        return;
    }
    let mut arguments = env::args_os();
    if let (Ok(program), Some(name)) = (env::current_exe(), arguments.next()) {
        let error = Command::new(program)
            .arg0(name)
            .args(arguments)
            .envs([TUNABLES, (RESTARTED, "1")])
            .exec();
        tracing::debug!("the allocator keeps its defaults: {error}");
    }
}

pub fn trim() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code, reason = "no crate wraps this call")]
    // SAFETY: it takes no pointer, and locks each heap that it looks at.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub async fn keep_trimming() -> Infallible {
    loop {
        trim();
        tokio::time::sleep(TRIM_INTERVAL).await;
    }
}
