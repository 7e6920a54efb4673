//! The log: one line a message, on stderr.

use std::fmt;
use std::io::{self, Write};
use std::time::SystemTime;

use parking_lot::Mutex;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use gaugelet_util::stderr;
use gaugelet_util::text::printable;

/// While the log is diverted, its last line.
static DIVERTED: Mutex<Option<String>> = Mutex::new(None);

pub fn start(level: Level) {
    // Libraries stay out: at `debug` some would log whole Docker replies, secrets included.
    // A target is a prefix, so this takes in each of the host's crates.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer()
        .event_format(OneLine)
        .with_writer(|| Destination)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(ours).with(lines).init();
}

/// Keeps the log off a terminal that is being drawn on, for as long as it lives.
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

struct Destination;

impl Write for Destination {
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

/// Messages quote containers and plugins, so all of them are escaped here.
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
