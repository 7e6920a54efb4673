//! Control groups, v1, v2 and both at once: finding the hierarchies, listing them, reading files.
//! `confined` and `file_rows` read the files that plugins ask for outside the cgroups.

pub mod blocking;
mod buffer;
pub mod changes;
pub mod confined;
pub mod descriptors;
pub mod directory;
mod fetch;
pub mod file_rows;
pub mod files;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod hierarchy;
pub mod inotify;
pub mod layout;
pub mod limit_files;
mod membership;
pub mod mounts;
mod namespace;
pub mod own_limit;
pub mod parse;
pub mod process;
#[cfg(test)]
mod properties;
pub mod reader;
mod table_read;
pub mod trees;
pub mod walk;
