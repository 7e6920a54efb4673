//! The rows of workloads that end: which files the watcher reads, and what becomes of its texts.

mod rows;
mod vanishing;
mod wanted;

pub use self::rows::rows;
pub use self::vanishing::Vanishing;
pub use self::wanted::wanted_files;
