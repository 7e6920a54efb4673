//! Small helpers that several crates of the host share.

pub mod backoff;
pub mod heap;
pub mod lock;
pub mod panics;
pub mod stages;
pub mod stderr;
pub mod text;
pub mod time;
