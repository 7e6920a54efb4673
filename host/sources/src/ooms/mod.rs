//! Counting OOM kills as they happen. A cgroup's own count goes with it, often before any collection has read it.

mod counts;
mod ledger;
mod listener;

pub use self::counts::v1_kills;
pub use self::ledger::{OomLedger, ReportedBy};
pub use self::listener::OomListener;
