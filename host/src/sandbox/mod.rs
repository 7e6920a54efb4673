//! Running plugins: one wasmtime store each, within limits, seeing only what they were granted.

mod blueprint;
mod cache;
pub mod compiler;
mod denials;
mod engine;
mod failure;
mod instance;
mod limits;
mod log;
mod package;
mod readings;
mod recorder;
mod saving;
mod shelf;
mod view;
mod wasi;

pub use blueprint::{Blueprint, Terms};
pub use cache::Cache;
pub use denials::{Denials, Denied};
pub use engine::{Compiled, Engine};
pub use failure::{Failure, Reason};
pub use gaugelet_manifest::Grants;
pub use instance::{Instance, Reasons, Reply};
pub use limits::Limits;
pub use package::{MANIFEST_SECTION, Package, WIT_VERSION};
pub use shelf::{Shelf, Shelves};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../wit",
        world: "plugin",
        imports: { default: trappable },
        exports: { default: async },
    });
}
