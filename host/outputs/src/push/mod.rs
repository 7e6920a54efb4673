//! Pushing the metric sets: by remote write, by OTLP, and into a file.
//!
//! Each push turns a report into a `Round` of points, cuts the round into batches, and queues them
//! for each destination. A task for each destination delivers its queue.
//!
//! To add a protocol, implement [`Protocol`] in a file here, and give it a key in the config.

mod batching;
mod delivery;
mod destination;
mod endpoint;
mod labels;
mod otlp;
mod own_metrics;
mod protocol;
mod pusher;
mod queue;
mod remote_write;
mod round;
mod sink;
mod start_times;

pub use self::batching::BatchLimits;
pub use self::destination::Target;
pub use self::endpoint::Endpoint;
pub use self::otlp::Otlp;
pub use self::protocol::Protocol;
pub use self::pusher::{Pusher, Sender, Settings};
pub use self::queue::Tally;
pub use self::remote_write::RemoteWrite;
