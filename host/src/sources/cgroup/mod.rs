//! Control groups, v1, v2 and both at once: finding the hierarchies, listing them, reading files.

mod fetch;
pub mod layout;
pub mod mounts;
pub mod namespace;
pub mod own_limit;
pub mod parse;
pub mod reader;
mod settings;
pub mod trees;
pub mod walk;
