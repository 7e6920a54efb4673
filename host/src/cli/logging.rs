//! The log: one line for each message, on stderr.

use std::fmt;
use std::io::{self, Write};
use std::time::SystemTime;

use gaugelet_util::stderr;
use gaugelet_util::text::printable;
use parking_lot::Mutex;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

/// The last line of the log while a [`Diversion`] exists, and otherwise `None`.
static DIVERTED: Mutex<Option<String>> = Mutex::new(None);

pub fn start(level: Level) {
    // Libraries' messages are left out, because at `debug` some log whole replies, secrets included.
    // A target is a prefix, so this one matches all of the host's crates.
    let own_crates = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer()
        .event_format(OneLine)
        .with_writer(|| LogWriter)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(own_crates).with(lines).init();
}

/// Keeps the log off stderr until it is dropped, so that the log does not disturb `top`'s screen.
pub struct Diversion(());

pub fn divert() -> Diversion {
    *DIVERTED.lock() = Some(String::new());
    Diversion(())
}

impl Diversion {
    pub fn last_line(&self) -> Option<String> {
        DIVERTED.lock().clone().filter(|line| !line.is_empty())
    }
}

impl Drop for Diversion {
    fn drop(&mut self) {
        *DIVERTED.lock() = None;
    }
}

/// Writes each line to stderr, or to [`DIVERTED`].
struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some(last) = &mut *DIVERTED.lock() {
            *last = String::from_utf8_lossy(line).trim_end().to_owned();
            return Ok(line.len());
        }
        stderr::write(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Formats a message with its control characters escaped, since it may quote a container or a plugin.
struct OneLine;

impl<S, N> FormatEvent<S, N> for OneLine
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        writeln!(writer, "{time} {:5} {}", event.metadata().level(), printable(&message))
    }
}
