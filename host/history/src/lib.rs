//! Keeping snapshots and reports in SQLite, and reading them back. `docs/history-format.md`
//! describes the file.

mod codec;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod read;
pub mod reports;
mod schema;
#[cfg(test)]
mod tests;
mod write;

pub use self::read::{History, Query, Search, Span, StoredFrames, StoredWorkload};
pub use self::schema::FILE_NAME;
pub use self::write::{Retention, Writer};
