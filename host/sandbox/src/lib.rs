//! Running plugins: one wasmtime store each, within limits, seeing only what they were granted.

mod blueprint;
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
mod package;
mod rate;
mod readings;
mod recorder;
mod saving;
mod shared;
mod shelf;
mod view;
mod wasi;

pub use blueprint::{Blueprint, Terms};
pub use budget::{Budget, Eviction};
pub use cache::Cache;
pub use denials::{Denials, Denied};
pub use engine::{Compiled, Engine};
pub use failure::{Failure, Reason};
pub use gaugelet_manifest::Grants;
pub use instance::{Instance, Reasons, Reply};
pub use limits::Limits;
pub use log_rate::LogRate;
pub use package::{MANIFEST_SECTION, Package, WIT_VERSION};
pub use shared::Shared;
pub use shelf::{SavedIn, Shelf, Shelves};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../../wit",
        world: "plugin",
        imports: { default: trappable },
        exports: { default: async },
    });
}
