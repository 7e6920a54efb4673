//! What the tests share: the binary, real cgroups and runtimes, doubles, and readers of output.

pub mod binary;
pub mod browser;
pub mod certificates;
pub mod cgroups;
mod common;
pub mod cpu_trace;
pub mod docker;
pub mod engine_double;
pub mod guests;
pub mod history;
pub mod jobs;
pub mod machine;
pub mod needs;
pub mod nvml;
pub mod prometheus;
pub mod reader;
pub mod receiver_double;
pub mod registry;
pub mod runtimes;
pub mod scrape;
pub mod scripted_engine;
pub mod systemd;
pub mod terminal;
pub mod tree;

pub use self::common::*;
