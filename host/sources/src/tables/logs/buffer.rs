//! The latest lines of one container's log, and a count of all before them.

use std::sync::Arc;

use gaugelet_model::snapshot::Cell;

use crate::runtimes::docker::Entry;

pub const MAX_BYTES: usize = 1 << 20;
/// A longer line is given as several.
const MAX_LINE_BYTES: usize = 64 << 10;

pub struct Buffer {
    /// Tells this log from any other, in the history too.
    id: u64,
    /// Each ends with a newline. Snapshots share the text, so a change copies it.
    lines: Arc<String>,
    /// How many lines came before `lines`.
    earlier_lines: u64,
    gaps: u64,
    /// The line that stdout has begun, and the one that stderr has.
    unfinished: [Unfinished; 2],
    /// How much of `lines` was there already at the last [`Buffer::age`].
    old_bytes: usize,
}

#[derive(Default)]
struct Unfinished {
    text: Vec<u8>,
    has_lost_text: bool,
}

impl Buffer {
    pub fn new(id: u64) -> Buffer {
        let (lines, unfinished) = Default::default();
        Buffer { id, lines, earlier_lines: 0, gaps: 0, unfinished, old_bytes: 0 }
    }

    /// The sandbox turns these totals into what is new for each plugin.
    pub fn cells(&self) -> [(&'static str, Cell); 4] {
        [
            ("log_id", Cell::Unsigned(self.id)),
            ("lines", Cell::Text(self.lines.clone())),
            ("missed_lines", Cell::Unsigned(self.earlier_lines)),
            ("gaps", Cell::Unsigned(self.gaps)),
        ]
    }

    pub fn has_gaps(&self) -> bool {
        self.gaps > 0
    }

    pub fn bytes(&self) -> usize {
        self.lines.len() + self.unfinished.iter().map(|line| line.text.len()).sum::<usize>()
    }

    pub fn add<'a>(&mut self, entries: impl Iterator<Item = &'a Entry>) {
        for entry in entries {
            let stream = usize::from(entry.is_stderr);
            let line = &mut self.unfinished[stream];
            match &entry.text {
                Some(text) => line.text.extend_from_slice(text),
                None => line.has_lost_text = true,
            }
            if entry.ends_line || line.text.len() >= MAX_LINE_BYTES {
                self.end_line(stream);
            }
        }
        self.keep_last(MAX_BYTES);
    }

    /// Notes that an unknown number of lines may be lost here.
    pub fn add_gap(&mut self) {
        self.end_unfinished_lines();
        self.gaps += 1;
    }

    /// For when no more of these lines will come.
    pub fn end_unfinished_lines(&mut self) {
        for stream in 0..self.unfinished.len() {
            let line = &self.unfinished[stream];
            if line.has_lost_text || !line.text.is_empty() {
                self.end_line(stream);
            }
        }
    }

    /// Drops the lines that were there at the last call.
    pub fn age(&mut self) {
        self.keep_last(self.lines.len() - self.old_bytes);
        self.old_bytes = self.lines.len();
    }

    /// Drops the oldest lines until no more than `bytes` are left.
    pub fn keep_last(&mut self, bytes: usize) {
        let excess = self.lines.len().saturating_sub(bytes);
        let mut dropped = 0;
        for line in self.lines.split_inclusive('\n') {
            if dropped >= excess {
                break;
            }
            dropped += line.len();
            self.earlier_lines += 1;
        }
        if dropped > 0 || self.lines.capacity() > self.lines.len() {
            self.lines = Arc::new(self.lines[dropped..].to_owned());
            self.old_bytes = self.old_bytes.saturating_sub(dropped);
        }
    }

    fn end_line(&mut self, stream: usize) {
        let line = std::mem::take(&mut self.unfinished[stream]);
        if line.has_lost_text {
            // Lines are counted from the front, so the earlier ones must go too.
            self.keep_last(0);
            self.earlier_lines += 1;
            return;
        }
        // A terminal ends its lines with both characters.
        let text = line.text.strip_suffix(b"\r").unwrap_or(&line.text);
        let lines = Arc::make_mut(&mut self.lines);
        lines.push_str(&String::from_utf8_lossy(text));
        lines.push('\n');
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    /// `!` begins an entry of stderr, `$` ends a line, and `?` is text that was lost.
    fn add(buffer: &mut Buffer, entries: &[&str]) {
        for entry in entries {
            let text = entry.trim_matches(['!', '$']);
            let entry = Entry {
                time: Timestamp::UNIX_EPOCH,
                is_stderr: entry.starts_with('!'),
                text: (text != "?").then(|| text.into()),
                ends_line: entry.ends_with('$'),
            };
            buffer.add([&entry].into_iter());
        }
    }

    #[test]
    fn parts_are_joined_within_their_stream() {
        let mut buffer = Buffer::new(0);
        add(&mut buffer, &["a", "!error$", "b\r$", "$", "!last"]);
        assert_eq!(*buffer.lines, "error\nab\n\n");
        buffer.end_unfinished_lines();
        assert_eq!(*buffer.lines, "error\nab\n\nlast\n");
    }

    #[test]
    fn a_line_without_end_is_given_in_parts_within_the_bound() {
        let mut buffer = Buffer::new(0);
        add(&mut buffer, &["x".repeat(16 << 10).as_str(); 400]);
        assert!(buffer.bytes() <= MAX_BYTES);
        assert_eq!(buffer.earlier_lines + buffer.lines.lines().count() as u64, 100);
    }

    #[test]
    fn lines_that_are_lost_or_old_are_counted() {
        let mut buffer = Buffer::new(0);
        add(&mut buffer, &["1$", "?$", "?", "3$", "4$"]);
        assert_eq!((buffer.earlier_lines, buffer.lines.as_str()), (3, "4\n"));
        buffer.age();
        add(&mut buffer, &["5$"]);
        buffer.age();
        assert_eq!((buffer.earlier_lines, buffer.lines.as_str()), (4, "5\n"));
    }
}
