//! What the wrapper tells the command line while it runs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use gaugelet_sources::run::TargetHandle;

pub enum Event<'a> {
    /// The command is about to start, with this pid.
    Starting(u32),
    /// This signal arrived, and has been passed on to the command.
    Signal(i32),
    FirstSample(&'a TargetHandle),
    /// The target has not appeared after this long.
    Overdue(Duration),
    /// The watch ended before the target appeared.
    NeverFound,
}

/// If a listener fails before the command has started, the command does not start.
pub type Listener = Arc<dyn Fn(Event<'_>) -> Result<()> + Send + Sync>;
