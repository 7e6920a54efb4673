//! Readings saved in a file, and played back in place of the machine.

mod allowance;
mod cell;
mod format;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod player;
#[cfg(test)]
mod properties;
mod reader;
mod tables;
mod writer;

pub use self::player::Player;
pub use self::reader::Reader;
pub use self::tables::{check_tables, everything, requested_tables};
pub use self::writer::Writer;

/// The only column that is kept of a cgroup file. Any key can be parsed from this text later.
const WHOLE_TEXT: &str = "#text";
