//! Running collections. The `scheduler` decides what happens and when, and the `driver` passes its
//! orders to the `reader` thread and to each plugin's `worker` thread.

mod collector;
mod driver;
mod internal;
mod labelling;
mod own_metrics;
mod plugin;
mod reader;
mod recent_endings;
mod registry;
mod scheduler;
mod subscription;
mod worker;

pub use self::collector::Collector;
pub use self::driver::ReaderQueue;
pub use self::plugin::{Plugin, RouteError};
pub use self::registry::{LoadError, Registry, Settings};
pub use self::scheduler::{Collection, Results};
pub use self::subscription::Subscription;
pub use self::worker::{Declarations, LineSink};
