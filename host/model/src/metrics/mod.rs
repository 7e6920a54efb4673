//! Metric sets: validated, and published whole or not at all.

mod family;
mod filter;
mod labels;
mod owners;
mod set;

pub use family::{Family, Kind};
pub use filter::FamilyFilter;
pub use gaugelet_manifest::names::HOST_PREFIX;
pub use labels::LabelSet;
pub use owners::{Clash, Owners};
pub use set::{Dropped, Line, MetricSet, Samples, SeriesLabels};
