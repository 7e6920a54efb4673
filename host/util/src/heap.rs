//! Giving freed memory back to the kernel. Left to itself, glibc keeps what a burst of containers
//! took, unless that memory lies at the end of a heap. `docs/decisions.md` says why no other
//! allocator is used.

use std::convert::Infallible;
use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

/// Shrink a `Vec` or a map when its capacity is over this many times its length.
pub const MAX_CAPACITY_FACTOR: usize = 4;

const TRIM_INTERVAL: Duration = Duration::from_secs(30);
const TUNABLES_VARIABLE: &str = "GLIBC_TUNABLES";
/// No thread cache, because each cached chunk pins a page. One arena, because trimming shrinks only
/// the first.
const TUNABLES: &str = "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1";
/// Marks the restarted process. glibc clears its own variable for a binary with file capabilities,
/// which would otherwise restart for ever.
const RESTARTED_VARIABLE: &str = "GAUGELET_RESTARTED";

/// Executes this program again with [`TUNABLES`], which glibc takes only from the environment. Returns
/// if that has been done, if the operator has set tunables, or if the `exec` fails.
pub fn restart_tuned() {
    let is_set = |name| env::var_os(name).is_some();
    if cfg!(not(target_env = "gnu")) || is_set(TUNABLES_VARIABLE) || is_set(RESTARTED_VARIABLE) {
        return;
    }
    let mut arguments = env::args_os();
    let Some(name) = arguments.next() else { return };
    let Ok(program) = env::current_exe() else { return };
    let error = Command::new(program)
        .arg0(name)
        .args(arguments)
        .env(TUNABLES_VARIABLE, TUNABLES)
        .env(RESTARTED_VARIABLE, "1")
        .exec();
    tracing::debug!("the allocator keeps its defaults: {error}");
}

/// Gives the heap's free pages back to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code, reason = "no crate wraps this call")]
    // SAFETY: the call takes no pointer, and locks each heap that it looks at.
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
