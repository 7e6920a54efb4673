//! A plugin's log messages and standard output, tagged with its name and kept within its limits.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError};

use crate::bindings::gaugelet::plugin::logging::{Host, Level};
use crate::failure::{Failure, FailureKind};
use crate::log_rate::{LINE_OVERHEAD, LogRate};

#[derive(Clone)]
pub struct Log(Arc<Mutex<LogState>>);

struct LogState {
    tag: String,
    limit: usize,
    call_bytes: usize,
    rate: Arc<LogRate>,
    unfinished_line: Vec<u8>,
    last_error: Option<String>,
}

impl Log {
    pub fn new(tag: String, limit: usize, rate: Arc<LogRate>) -> Log {
        Log(Arc::new(Mutex::new(LogState {
            tag,
            limit,
            call_bytes: 0,
            rate,
            unfinished_line: Vec::new(),
            last_error: None,
        })))
    }

    /// Returns the last error logged in the call, which after a trap is the message of a panic.
    pub fn end_call(&self) -> Option<String> {
        let mut log = self.0.lock();
        log.flush();
        log.call_bytes = 0;
        log.last_error.take()
    }

    fn print(&self, bytes: &[u8]) -> Result<(), Failure> {
        let mut log = self.0.lock();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let ends_line = piece.ends_with(b"\n");
            log.count(piece.len() + if ends_line { LINE_OVERHEAD } else { 0 })?;
            log.unfinished_line.extend_from_slice(piece);
            if ends_line {
                log.flush();
            }
        }
        Ok(())
    }
}

impl LogState {
    fn count(&mut self, bytes: usize) -> Result<(), Failure> {
        self.call_bytes += bytes;
        if self.call_bytes > self.limit {
            return Err(FailureKind::Log
                .because(format!("over its log limit of {} bytes a call", self.limit)));
        }
        Ok(())
    }

    fn flush(&mut self) {
        let line = std::mem::take(&mut self.unfinished_line);
        if !line.trim_ascii().is_empty() {
            self.write(Level::Info, &String::from_utf8_lossy(line.trim_ascii_end()));
        }
    }

    fn write(&self, level: Level, message: &str) {
        // A message that the log level hides takes nothing from the rate.
        let is_shown = match level {
            Level::Error => tracing::enabled!(tracing::Level::ERROR),
            Level::Warn => tracing::enabled!(tracing::Level::WARN),
            Level::Info => tracing::enabled!(tracing::Level::INFO),
            Level::Debug => tracing::enabled!(tracing::Level::DEBUG),
        };
        if !is_shown {
            return;
        }
        let line = format!("{}: {message}", self.tag);
        if !self.rate.admits(&line) {
            return;
        }
        match level {
            Level::Error => tracing::error!("{line}"),
            Level::Warn => tracing::warn!("{line}"),
            Level::Info => tracing::info!("{line}"),
            Level::Debug => tracing::debug!("{line}"),
        }
    }
}

impl Host for Log {
    fn log(&mut self, level: Level, message: String) -> wasmtime::Result<()> {
        let mut log = self.0.lock();
        log.count(message.len() + LINE_OVERHEAD)?;
        log.write(level, &message);
        if level == Level::Error {
            log.last_error = Some(message);
        }
        Ok(())
    }
}

impl IsTerminal for Log {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Log {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

impl OutputStream for Log {
    fn write(&mut self, bytes: Bytes) -> Result<(), StreamError> {
        self.print(&bytes).map_err(|failure| StreamError::Trap(failure.into()))
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        Ok(())
    }

    fn check_write(&mut self) -> Result<usize, StreamError> {
        Ok(64 << 10)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Log {
    async fn ready(&mut self) {}
}

impl AsyncWrite for Log {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(self.print(bytes).map(|()| bytes.len()).map_err(io::Error::other))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
