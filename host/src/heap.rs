//! Giving freed memory back. glibc keeps what a burst of containers took, unless it lies at a heap's end.

use std::convert::Infallible;
use std::time::Duration;

const TRIM_EVERY: Duration = Duration::from_secs(30);

/// A collection that a crowd has grown keeps room for this many times what it still holds.
pub const MOST_ROOM: usize = 4;

pub async fn keep_trimming() -> Infallible {
    loop {
        #[cfg(target_env = "gnu")]
        #[allow(unsafe_code, reason = "no crate wraps this call")]
        // SAFETY: it takes no pointer, and locks each heap that it looks at.
        unsafe {
            libc::malloc_trim(0);
        }
        tokio::time::sleep(TRIM_EVERY).await;
    }
}
