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
#![cfg_attr(captures_output, feature(internal_output_capture))]
#![cfg_attr(captures_output, allow(internal_features, reason = "`build.rs` has tried it out"))]

pub mod block_io;
#[cfg(target_family = "wasm")]
#[doc(hidden)]
pub mod component;
mod container_log;
pub mod cpu;
mod exit;
pub mod families;
pub mod gpu;
mod http;
mod labels;
pub mod log;
mod lookups;
pub mod machine;
pub mod memory;
pub mod network;
mod output;
mod per_workload;
pub mod pressure;
#[cfg(target_family = "wasm")]
mod printing;
pub mod process_tree;
mod quantity;
mod rate;
mod reading;
mod runtime;
mod setup;
mod snapshot;
pub mod state;
pub mod tasks;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
mod workload;

pub use container_log::{ContainerLog, Missed};
pub use exit::{Exit, ExitReason};
pub use http::{Request, Response};
pub use labels::Labels;
pub use output::{Buckets, Family, Histogram, Output, Summary, WorkloadLabel};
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
    /// the next success. After an error, as after a trap, the same [ended](Snapshot::ended)
    /// workloads and [log lines](ContainerLog) come again, so count them after all that can fail.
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

            type Exported = $crate::component::Exported<$plugin>;
            $crate::component::bindings::export_guest!(Exported with_types_in $crate::component::bindings);
        };

        // Keeps the plugin in use when its crate is checked or tested natively.
        const _: fn() = || _ = <$plugin as $crate::Plugin>::configure;
    };
}

#[cfg(target_family = "wasm")]
use component as host;
#[cfg(not(target_family = "wasm"))]
use testing::host;
