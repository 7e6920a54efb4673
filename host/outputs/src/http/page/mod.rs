//! The page at `/`. It is complete without its script, which only keeps it up to date.
//!
//! maud escapes all text. Text from containers and plugins also goes through `printable`, which
//! makes control characters visible.

mod chart;
mod detail;
mod document;
mod health;
mod query;
mod sparkline;
mod time_bar;
mod workloads;

pub use self::document::{POLICY, render};
pub use self::query::Query;
