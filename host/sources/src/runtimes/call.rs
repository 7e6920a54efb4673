//! The timeout and the connection retry that every call to a runtime has.

use std::io;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_RETRY_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
#[error("no answer in {0:?}")]
pub struct TimedOut(pub Duration);

pub async fn with_timeout<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(CALL_TIMEOUT, call).await.map_err(|_| TimedOut(CALL_TIMEOUT))?
}

/// Repeats `connect` while a Unix socket's backlog is full, because such a socket refuses at once where a TCP
/// socket would wait. The caller sets the timeout.
pub async fn connect_with_retry<T, E, F>(connect: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T, E>>,
    E: Into<anyhow::Error>,
{
    loop {
        match connect().await.map_err(Into::into) {
            Err(error) if io_error_kind(&error) == Some(io::ErrorKind::WouldBlock) => {}
            outcome => return outcome,
        }
        sleep(CONNECT_RETRY_INTERVAL).await;
    }
}

pub fn io_error_kind(error: &anyhow::Error) -> Option<io::ErrorKind> {
    error.root_cause().downcast_ref().map(io::Error::kind)
}
