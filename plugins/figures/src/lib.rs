//! What a workload has used in all, and its peaks. The plugins `summary` and `report` share this, so that
//! a key means the same in `run`'s summary and in a report.

mod figure;
pub mod gpu;
mod meter;
mod peaks;
pub mod storage;
pub mod traffic;

pub use crate::figure::{Definition, Figure, Figures, SUMMARY, higher};
pub use crate::meter::{Meter, Tally};
