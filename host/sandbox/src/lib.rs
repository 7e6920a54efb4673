//! Running plugins: one wasmtime store each, within limits, seeing only what they were granted.

mod budget;
mod cache;
pub mod compiler;
mod denials;
mod engine;
mod failure;
mod instance;
mod limits;
mod log;
mod log_rate;
mod metrics_host;
mod package;
mod prepared;
mod rate;
mod readings;
mod saving;
mod shared;
mod state_store;
mod view;
mod wasi;

pub use budget::{Eviction, MemoryBudget};
pub use cache::Cache;
pub use denials::{Denials, Denied};
pub use engine::{Compiled, Engine};
pub use failure::{Failure, FailureKind};
pub use gaugelet_manifest::Grants;
pub use instance::{Instance, Reply, Triggers};
pub use limits::Limits;
pub use log_rate::LogRate;
pub use package::{MANIFEST_SECTION, Package, WIT_VERSION};
pub use prepared::{PluginConfig, PreparedPlugin};
pub use shared::Shared;
pub use state_store::{SavedIn, StateDir, StateStore};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../wit",
        world: "plugin",
        imports: { default: trappable },
        exports: { default: async },
    });
}
