//! Plugins' text lines, written out as they come.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use gaugelet_model::metrics::Line;
use gaugelet_util::stderr;
use gaugelet_util::text::printable;
use parking_lot::Mutex;

/// The stream of lines that programs read. Every other stream is for people.
pub const DATA_STREAM: &str = "data";
/// How many notices are logged from one plugin in one collection.
const MAX_LOGGED: usize = 100;

/// Sends the lines that are for people to the log.
pub fn log_notices(plugin: &str, lines: &[Line]) {
    let mut notices = lines.iter().filter(|line| line.stream != DATA_STREAM);
    for line in notices.by_ref().take(MAX_LOGGED) {
        tracing::info!("{plugin}: {}", line.text);
    }
    let more = notices.count();
    if more > 0 {
        tracing::info!("{plugin}: {more} more notices are not logged");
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
    /// Set at the first failed write to `file`, so that the failure is logged once.
    pub has_failed: AtomicBool,
}

impl LineWriter {
    pub fn write(&self, plugin: &str, lines: &[Line]) {
        let mut data = String::new();
        let mut notices = String::new();
        for line in lines {
            let text = printable(&line.text);
            if line.stream == DATA_STREAM {
                data.extend([&text, "\n"]);
            } else {
                // The indent makes notices stand out for people, and makes line parsers skip them.
                notices.extend(["  ", &text, "\n"]);
            }
        }
        if !data.is_empty() {
            self.writers.lock().insert(plugin.to_owned());
            self.write_data(&data);
        }
        if self.notices_on_stderr {
            to_stderr(&notices);
        }
    }

    pub fn write_data(&self, text: &str) {
        if let Some(mut file) = self.file.as_ref() {
            if let Err(error) = file.write_all(text.as_bytes())
                && !self.has_failed.swap(true, Ordering::Relaxed)
            {
                tracing::warn!("cannot write to the output file: {error}");
            }
        } else if self.data_on_stderr {
            to_stderr(text);
        }
    }
}
