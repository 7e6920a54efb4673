//! What every call to a runtime has in common.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_RETRY_WAIT: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
#[error("no answer in {0:?}")]
pub struct TimedOut(pub Duration);

pub async fn within_deadline<T>(call: impl Future<Output = T>) -> Result<T> {
    timeout(CALL_TIMEOUT, call).await.map_err(|_| TimedOut(CALL_TIMEOUT).into())
}

/// A Unix socket whose backlog is full refuses at once, where a TCP one would wait. The caller sets the deadline.
pub async fn connect_unix(socket: &Path) -> io::Result<UnixStream> {
    loop {
        match UnixStream::connect(socket).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                sleep(CONNECT_RETRY_WAIT).await
            }
            outcome => return outcome,
        }
    }
}
