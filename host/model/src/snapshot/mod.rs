//! What the sources read in one collection: read-only, and shared by every plugin taking part.

pub mod attribute;
mod catalogue;
mod clock;
mod demand;
mod feed;
mod filter;
mod restarting;
mod table;
mod table_name;
mod workload;

pub use catalogue::{Access, Catalogue, Fill, TableNameError, TableSpec};
pub use clock::{monotonic_nanos, unix_nanos};
pub use demand::Demand;
pub use feed::{Ended, EndingSignal, Feed, FeedStatus, Frame, Frames, Snapshot, Tables};
pub use filter::Filter;
pub use gaugelet_manifest::files::FileTable;
pub use gaugelet_manifest::is_sensitive;
pub use restarting::admitted_restarts;
pub use table::{Cell, Marks, Table};
pub use table_name::{HierarchyName, RESTARTING_TABLE, TableName, is_bare_name};
pub use workload::{MACHINE, Workload, WorkloadId};
