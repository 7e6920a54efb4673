//! What a command's processes used, ended ones included, where `gaugelet run` started it. These stand
//! in for what its cgroup cannot tell. They need the table `process:tree`.

use crate::Quantity;

const fn tree(key: &'static str) -> Quantity {
    Quantity::raw("process:tree", key)
}

/// CPU time used in user mode, in seconds.
pub const USER_SECONDS: Quantity = tree("user_usec").per(1e6);

/// CPU time used in the kernel, in seconds.
pub const SYSTEM_SECONDS: Quantity = tree("system_usec").per(1e6);

/// Anonymous memory of the live processes, in bytes. A page that several share counts for each.
pub const ANONYMOUS: Quantity = tree("anon_bytes");

/// The highest RSS that any one ended process reached, in bytes. Mapped files count.
pub const LARGEST_RSS: Quantity = tree("largest_rss_bytes");

/// Page faults that needed I/O.
pub const MAJOR_FAULTS: Quantity = tree("major_faults");

/// Bytes read from storage.
pub const READ_BYTES: Quantity = tree("read_bytes");

/// Bytes written to storage, or to the page cache on their way there.
pub const WRITTEN_BYTES: Quantity = tree("write_bytes");
