//! Disk space. A dead mount blocks whoever asks about it, so all of the asking is done apart.

mod filesystems;
mod layer;
mod temp;
mod usage;

pub use self::temp::TempSpace;
pub use self::usage::DiskUsage;
