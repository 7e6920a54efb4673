//! SQLite files that are private, versioned and set aside when damaged.
//!
//! One process writes a file through a [`Database`], which deals with the disk's faults. Any
//! process of the same user can read it meanwhile, through [`Format::open_read_only`].

mod database;
mod fault;
mod files;
mod format;
#[cfg(test)]
mod tests;

pub use self::database::Database;
pub use self::fault::{Damaged, FaultLog, is_damage};
pub use self::format::Format;
