//! What outputs ask of the collector, and what they get back.

mod metrics;
mod reporter;
mod request;
mod status;

pub use self::metrics::{Report, Scope, own_family};
pub use self::reporter::{BoxFuture, InternalPlugin, Reporter, RouteReply};
pub use self::request::{MaxAge, Request, Triggers, Wait};
pub use self::status::{Ending, HostStatus, PluginStatus};
