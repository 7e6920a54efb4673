//! Write Gaugelet plugins in Rust: implement [`Plugin`], and name the type in [`export!`].
//!
//! ```no_run
//! use gaugelet_sdk::{Family, Measure, NoSettings, Output, Plugin, Result, Setup, Snapshot, memory};
//!
//! struct WorkingSet {
//!     bytes: Measure,
//!     family: Family,
//! }
//!
//! impl Plugin for WorkingSet {
//!     type Settings = NoSettings;
//!
//!     fn configure(_: NoSettings, setup: &mut Setup) -> Result<Self> {
//!         Ok(WorkingSet {
//!             bytes: setup.measure(&memory::WORKING_SET)?,
//!             family: setup.gauge("site_working_set_bytes", "Memory in active use.")?,
//!         })
//!     }
//!
//!     fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()> {
//!         for workload in snapshot.workloads() {
//!             output.set(self.family, workload.labels(), workload.get(&self.bytes));
//!         }
//!         Ok(())
//!     }
//! }
//!
//! gaugelet_sdk::export!(WorkingSet);
//! ```
#![warn(missing_docs)]

pub mod block_io;
pub mod cpu;
pub mod families;
mod http;
mod labels;
pub mod log;
pub mod machine;
pub mod memory;
mod output;
mod per_workload;
pub mod process_tree;
mod quantity;
mod rate;
mod reading;
mod runtime;
mod setup;
mod snapshot;
pub mod tasks;
mod workload;

pub use http::{Request, Response};
pub use labels::Labels;
pub use output::{Family, Histogram, Output};
pub use per_workload::PerWorkload;
pub use quantity::{Measure, Quantity};
pub use rate::Rate;
pub use reading::{ColumnType, Readable, Reading, Row, Value};
pub use setup::Setup;
pub use snapshot::Snapshot;
pub use workload::{Watch, Workload};

/// Any error. Its text reaches the operator.
pub type Error = Box<dyn std::error::Error>;

/// What a plugin's fallible methods return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The [`Plugin::Settings`] of a plugin that has none.
#[derive(serde::Deserialize)]
pub struct NoSettings {}

/// A plugin. One value lives from [`configure`](Plugin::configure) until the host stops it.
pub trait Plugin: Sized + 'static {
    /// The settings that `plugin.toml` declares, with their defaults filled in.
    type Settings: serde::de::DeserializeOwned;

    /// Subscribes to readings and declares metric families. An error refuses the settings.
    fn configure(settings: Self::Settings, setup: &mut Setup) -> Result<Self>;

    /// Turns one collection into a whole metric set. An error withdraws the plugin's series until
    /// the next success.
    fn collect(&mut self, snapshot: &Snapshot, output: &mut Output) -> Result<()>;

    /// Answers a GET on one of the routes in `plugin.toml`.
    fn respond(&mut self, request: &Request) -> Response {
        Response::text(404, &format!("{} is not served", request.path()))
    }
}

/// Makes a [`Plugin`] the one that this crate exports, and embeds the `plugin.toml` that lies beside
/// its `Cargo.toml`.
#[macro_export]
macro_rules! export {
    ($plugin:ty) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            const TEXT: &[u8] = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/plugin.toml"));
            #[used]
            #[unsafe(link_section = "gaugelet:manifest")]
            static MANIFEST: [u8; TEXT.len()] = *TEXT.first_chunk().unwrap();

            type Exported = $crate::__private::Exported<$plugin>;
            $crate::__private::bindings::export_guest!(Exported with_types_in $crate::__private::bindings);
        };

        // Keeps the plugin in use when its crate is checked or tested natively.
        #[cfg(not(target_family = "wasm"))]
        #[doc(hidden)]
        pub fn __gaugelet_export() -> impl $crate::__private::bindings::exports::gaugelet::plugin::guest::Guest {
            $crate::__private::Exported::<$plugin>::default()
        }
    };
}

/// What [`export!`] expands to. It is no part of the SDK's stable interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::runtime::Exported;

    #[allow(unsafe_code, reason = "generated code that speaks the component ABI")]
    pub mod bindings {
        wit_bindgen::generate!({
            path: "../wit",
            world: "plugin",
            pub_export_macro: true,
            export_macro_name: "export_guest",
        });
    }
}

use __private::bindings::gaugelet::plugin as host;
