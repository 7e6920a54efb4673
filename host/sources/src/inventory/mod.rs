//! The live workloads: which there are, what they are called, and where to read them.
//!
//! The [`Tracker`] brings the [`Inventory`] up to date at the start of a collection. Sources only read it.

mod description;
mod discovery;
mod endings;
mod environment;
mod fair;
mod identity;
mod inspection;
mod join;
pub(crate) mod layouts;
mod matching;
mod members;
mod naming;
mod net_namespace;
mod network_owners;
mod oom_events;
mod outcomes;
mod run_target;
mod selection;
mod state;
mod subtree;
mod tracked;
mod tracker;
mod uid;
mod users;
mod visibility;
pub mod watcher;
mod weight;

pub use self::endings::Ending;
pub use self::fair::{Claim, fit, limit_tenants};
pub use self::join::{Join, has_hosts_pids};
pub use self::layouts::container_id;
pub use self::net_namespace::{MAX_EXAMINED_PIDS, Namespace};
pub use self::outcomes::Outcomes;
pub use self::selection::Selection;
pub use self::state::Inventory;
pub use self::subtree::{Subtree, SubtreeBudget};
pub use self::tracked::Tracked;
pub use self::tracker::Tracker;
