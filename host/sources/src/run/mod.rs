//! The one workload that `run` measures instead of the whole machine.

mod engine_client;
mod handle;
mod nested_kills;
mod process_tree;
mod target;

pub use self::engine_client::EngineClient;
pub use self::handle::TargetHandle;
pub use self::nested_kills::{NestedKills, nested_cgroups};
pub use self::process_tree::{ProcessTree, ProcessUsage};
pub use self::target::{Origin, RunTarget};
