//! Turning metric sets into what clients read.

pub mod client;
mod figures;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod http;
pub mod json;
pub mod lines;
mod pem;
pub mod prometheus;
#[cfg(test)]
mod properties;
pub mod push;
pub mod reports;
mod secrets;
mod series;
pub mod summary;
pub mod text;
pub mod textfile;
pub mod top;
pub mod usage;

pub use self::series::format_number;
