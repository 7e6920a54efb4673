//! Running plugins: one wasmtime store each, within limits, seeing only what they were granted.
//!
//! A [`Package`] is a plugin's bytes and manifest. The [`Engine`] compiles it, and with its [`PluginConfig`]
//! it becomes a [`PreparedPlugin`]. An [`Instance`] is started from that, and started again after a trap.

mod bindings;
mod budget;
mod cache;
mod call;
mod collection;
pub mod compiler;
mod config;
mod denials;
mod engine;
mod failure;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod imports;
mod instance;
mod labelling_host;
mod limits;
mod log;
mod log_cursor;
mod log_rate;
mod metrics_host;
mod package;
mod prepared;
#[cfg(test)]
mod properties;
mod rate;
mod readings;
mod shared;
mod state_file;
mod state_host;
mod state_store;
mod state_writer;
mod view;
mod wasi;

pub use budget::{Eviction, MemoryBudget};
pub use cache::Cache;
pub use collection::{Collection, Cursor};
pub use config::PluginConfig;
pub use denials::{Denials, Denied};
pub use engine::{Compiled, Engine};
pub use failure::{Failure, FailureKind};
pub use instance::{Instance, Reply};
pub use labelling_host::WorkloadLabels;
pub use limits::Limits;
pub use log_cursor::without_log_lines;
pub use log_rate::LogRate;
pub use package::{MANIFEST_SECTION, MAX_FILE_BYTES, Package, WIT_VERSION};
pub use prepared::{PreparedPlugin, Purpose};
pub use shared::Shared;
pub use state_store::{SavedIn, StateDir, StateStore};
