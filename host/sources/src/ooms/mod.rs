//! Counting OOM kills as they happen. A cgroup's own count goes with it, often before any collection has read it.

mod counter;
mod counts;
mod ledger;

pub use self::counter::{KillCounter, Kills};
pub use self::counts::{own_group_kills, v1_kills};
pub use self::ledger::{OomLedger, ReportedBy};
