//! Reading the machine. Nothing here knows of the sandbox or of any output.
//!
//! `feed` makes each snapshot: it updates the `inventory` of workloads, and then has a `runner` read
//! each source in `tables`. `source` says what a source is, and `endings` gives ended workloads their rows.

mod background_reads;
pub mod diagnosis;
mod endings;
mod feed;
mod file_reads;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod gpu;
mod inventory;
mod known_files;
mod monitor;
mod ooms;
mod processes;
#[cfg(test)]
mod properties;
pub mod run;
mod runner;
pub mod runtimes;
mod source;
mod tables;

pub use self::feed::Sources;
pub use self::inventory::{Selection, container_id};
pub use self::monitor::Monitor;
pub use self::tables::catalogue;
