//! Readings saved in a file, and any stored readings played back in place of the machine.

mod allowance;
mod cell;
mod checks;
mod format;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod missing;
mod parsing;
mod player;
#[cfg(test)]
mod properties;
mod reader;
mod redactor;
mod stored_files;
mod tables;
#[cfg(test)]
mod tests;
mod writer;

pub use gaugelet_cgroupfs::file_rows::stored_key;

pub use self::missing::end_missing;
pub use self::player::Player;
pub use self::reader::Reader;
pub use self::redactor::Redactor;
pub use self::stored_files::stored_table;
pub use self::tables::{
    check_tables, every_key, everything, lacking_grant, open_files, parse_table, requested_tables,
};
pub use self::writer::Writer;

/// The only column that is kept of a cgroup file. Any key can be parsed from this text later.
pub const WHOLE_TEXT: &str = "#text";
