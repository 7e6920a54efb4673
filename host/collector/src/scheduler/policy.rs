//! The figures and settings behind the scheduler's rules.

use std::time::Duration;

/// A collection is fresh for this long, which bounds the load from any number of clients.
pub const MAX_COLLECTION_AGE: Duration = Duration::from_millis(500);
/// How long a request waits for a plugin that ran out of time on its last try.
pub const STALLING_TIMEOUT: Duration = Duration::from_millis(250);
/// The least time between two of a plugin's collections for endings, which bounds a storm's load.
pub const ENDING_PAUSE: Duration = Duration::from_millis(200);
/// The longest wait before a plugin or a route is tried again.
pub const MAX_BACKOFF: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Policy {
    /// How long a request waits before a plugin counts as late. With `None`, none ever does.
    pub request_deadline: Option<Duration>,
    /// A replay must give the same output each time, whoever asks and however fast the machine is.
    /// So scrapes start no collection, and a stopped plugin is not restarted.
    pub is_replay: bool,
}
