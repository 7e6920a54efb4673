//! The signals that stop a long-running command.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Starts to listen at once, and returns a future that ends at the first SIGTERM or SIGINT.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
