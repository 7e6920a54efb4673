//! Pushing the metric sets, by remote write, by OTLP and into a textfile, and plugins' lines, to a
//! webhook and into a file.
//!
//! Each push turns a report into a `Round` of points, cuts the round into batches, and queues them
//! for each destination. Lines are cut into batches as they come. A task for each destination
//! delivers its queue, and the `keeper` stores the batches that have to wait.
//!
//! To add a protocol, implement [`Protocol`] and [`MetricProtocol`] in a file here, and give it a
//! key in the config.

mod backlog;
mod batch;
mod batching;
mod delivery;
mod destination;
mod endpoint;
mod keeper;
mod keeper_status;
mod labels;
mod line_file;
mod lines;
mod otlp;
mod own_metrics;
mod protocol;
mod pusher;
mod queue;
mod queue_file;
mod remote_write;
mod round;
mod sink;
mod start_times;
mod tally;
mod webhook;

pub use self::batching::BatchLimits;
pub use self::destination::{Target, TargetKind};
pub use self::endpoint::Endpoint;
pub use self::lines::LineSelection;
pub use self::otlp::Otlp;
pub use self::protocol::{MetricProtocol, Protocol};
pub use self::pusher::{Pusher, Sender, Settings, keep_queues};
pub use self::remote_write::RemoteWrite;
pub use self::tally::Tally;
pub use self::webhook::Webhook;
