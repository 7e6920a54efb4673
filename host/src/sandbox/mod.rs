//! Running plugins: one wasmtime store each, within limits, seeing only what they were granted.

mod cache;
mod engine;
mod failure;
mod grants;
mod instance;
mod limits;
mod log;
pub mod manifest;
mod package;
mod readings;
mod recorder;
pub mod settings;
mod view;

pub use cache::Cache;
pub use engine::{Compiled, Engine};
pub use failure::{Failure, Reason};
pub use grants::Grants;
pub use instance::{Blueprint, Instance, Reasons, Reply};
pub use limits::Limits;
pub use package::Package;

mod bindings {
    wasmtime::component::bindgen!({
        path: "../wit",
        world: "plugin",
        imports: { default: trappable },
        exports: { default: async },
    });
}
