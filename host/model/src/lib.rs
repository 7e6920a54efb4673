//! Snapshots, metric sets and reports: the data that the stages hand on.

pub mod health;
pub mod metrics;
pub mod report;
pub mod snapshot;
