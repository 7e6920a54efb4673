//! Control groups, v1, v2 and both at once: finding the hierarchies, listing them, reading files.

pub mod blocking;
pub mod descriptors;
mod fetch;
pub mod files;
pub mod layout;
pub mod mounts;
pub mod namespace;
pub mod own_limit;
pub mod parse;
pub mod reader;
mod settings;
pub mod trees;
pub mod walk;
