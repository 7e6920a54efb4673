//! Plugins' text lines, written out as they come.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use gaugelet_model::metrics::Line;
use gaugelet_util::stderr;
use gaugelet_util::text::printable;

/// The stream of lines that programs read. Every other stream is for people.
pub const DATA_STREAM: &str = "data";
/// From one plugin in one collection.
const MAX_LOGGED: usize = 100;

/// Sends the lines that are for people to the log.
pub fn log_notices(plugin: &str, lines: &[Line]) {
    let mut notices = lines.iter().filter(|line| line.stream != DATA_STREAM);
    notices.by_ref().take(MAX_LOGGED).for_each(|line| tracing::info!("{plugin}: {}", line.text));
    match notices.count() {
        0 => {}
        more => tracing::info!("{plugin}: {more} more notices are not logged"),
    }
}

pub fn to_stderr(text: &str) {
    stderr::write(text.as_bytes());
}

#[derive(Default)]
pub struct LineWriter {
    /// Takes the data lines in place of stderr.
    pub file: Option<File>,
    pub data_on_stderr: bool,
    pub notices_on_stderr: bool,
    /// The plugins that have written a data line.
    pub writers: Mutex<BTreeSet<String>>,
    pub has_failed: AtomicBool,
}

impl LineWriter {
    pub fn write(&self, plugin: &str, lines: &[Line]) {
        let (data, notices): (Vec<_>, Vec<_>) =
            lines.iter().partition(|line| line.stream == DATA_STREAM);
        let text = |lines: Vec<&Line>, indent: &str| {
            lines
                .iter()
                .map(|line| format!("{indent}{}\n", printable(&line.text)))
                .collect::<String>()
        };
        if !data.is_empty() {
            self.writers.lock().insert(plugin.to_owned());
            self.write_data(&text(data, ""));
        }
        if self.notices_on_stderr {
            // Indented, which sets them apart for people and makes line parsers pass over them.
            to_stderr(&text(notices, "  "));
        }
    }

    pub fn write_data(&self, text: &str) {
        match self.file.as_ref().map(|mut file| file.write_all(text.as_bytes())) {
            Some(Err(error)) if !self.has_failed.swap(true, Ordering::Relaxed) => {
                tracing::warn!("cannot write to the output file: {error}")
            }
            None if self.data_on_stderr => to_stderr(text),
            _ => {}
        }
    }
}
