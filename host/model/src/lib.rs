//! Snapshots and metric sets: the data that the stages hand on.

pub mod health;
pub mod metrics;
pub mod snapshot;
