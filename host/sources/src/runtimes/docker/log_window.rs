//! The last entries of a container's log, each with its time.
//!
//! ```text
//! 2026-01-01T00:00:00.123456789Z listening on :80
//! ```
//!
//! An entry is a line, or a part of one: Docker splits a line at 16 KiB, and stamps each part.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::client::Reply;
use super::engine::Engine;
use super::log_frames::{Deframer, Piece};
use crate::runtimes::container::ContainerInfo;

const ENGINE_ERROR: u8 = 3;
const MAX_STAMP_BYTES: usize = 40;
/// Far above what an engine puts in one entry.
const MAX_ENTRY_BYTES: usize = 256 << 10;

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub time: Timestamp,
    pub is_stderr: bool,
    /// Without its newline. `None` if there was no room for it.
    pub text: Option<Vec<u8>>,
    pub ends_line: bool,
}

pub struct Window {
    /// Oldest first.
    pub entries: VecDeque<Entry>,
    max_entries: usize,
    max_bytes: usize,
    bytes: usize,
    /// How many of the oldest entries have lost their text.
    emptied: usize,
    /// The entry that is arriving, with its stamp.
    unfinished: Vec<u8>,
    stream: u8,
}

/// A reply with a log's entries.
pub struct LogReply {
    reply: Reply,
    frames: Deframer,
}

impl Engine {
    /// The containers that were running when the engine last said, each with its id.
    pub fn running(&self) -> Vec<(String, Arc<ContainerInfo>)> {
        self.catalog.select(ContainerInfo::was_running)
    }

    pub fn is_running(&self, id: &str) -> bool {
        self.catalog.get(id).is_some_and(|info| info.was_running())
    }

    /// Whether the container is this engine's, or was until a moment ago.
    pub fn has_had(&self, id: &str) -> bool {
        self.catalog.last_known(id).0.is_some()
    }

    /// Asks for a log's last `count` entries. With `follow`, new ones come until the container stops.
    pub async fn open_log(&self, id: &str, count: usize, follow: bool) -> Result<LogReply> {
        let query = format!("stdout=true&stderr=true&timestamps=true&tail={count}&follow={follow}");
        let reply = self.client.get(&format!("/containers/{id}/logs?{query}")).await?;
        Ok(LogReply { reply, frames: Deframer::default() })
    }
}

impl LogReply {
    /// Adds the next chunk to `window`. Returns false at the reply's end.
    pub async fn read_into(&mut self, window: &mut Window) -> Result<bool> {
        let Some(chunk) = self.reply.next_chunk().await? else {
            window.finish_entry()?;
            return Ok(false);
        };
        window.feed(&mut self.frames, &chunk)?;
        Ok(true)
    }
}

impl Window {
    /// Keeps the last `max_entries`, and the last `max_bytes` of their text.
    pub fn new(max_entries: usize, max_bytes: usize) -> Window {
        Window {
            entries: VecDeque::new(),
            max_entries,
            max_bytes,
            bytes: 0,
            emptied: 0,
            unfinished: Vec::new(),
            stream: 0,
        }
    }

    /// Whether it begins where the log does, as far as the engine still has it.
    pub fn is_whole(&self) -> bool {
        self.entries.len() < self.max_entries
    }

    fn feed(&mut self, frames: &mut Deframer, chunk: &[u8]) -> Result<()> {
        // A terminal's log has no frames, but the engine sends each entry as a chunk of its own.
        if frames.is_plain() && split_stamp(chunk).is_some() {
            self.finish_entry()?;
        }
        let mut outcome = Ok(());
        frames.feed(chunk, |piece| {
            if outcome.is_ok() {
                outcome = self.take(piece);
            }
        });
        outcome
    }

    fn take(&mut self, piece: Piece<'_>) -> Result<()> {
        if piece.stream == ENGINE_ERROR {
            bail!("the engine cannot read the log");
        }
        if piece.begins_frame {
            self.finish_entry()?;
        }
        self.stream = piece.stream;
        for text in piece.text.split_inclusive(|byte| *byte == b'\n') {
            self.unfinished.extend_from_slice(text);
            if self.unfinished.len() > MAX_ENTRY_BYTES {
                bail!("an entry of the log is over {MAX_ENTRY_BYTES} bytes");
            }
            if text.ends_with(b"\n") {
                self.finish_entry()?;
            }
        }
        Ok(())
    }

    fn finish_entry(&mut self) -> Result<()> {
        if self.unfinished.is_empty() {
            return Ok(());
        }
        // The message has none of the log's text, which may be secret.
        let Some((time, text)) = split_stamp(&self.unfinished) else {
            bail!("an entry of the log has no timestamp");
        };
        let line = text.strip_suffix(b"\n");
        let entry = Entry {
            time,
            is_stderr: self.stream == 2,
            text: Some(line.unwrap_or(text).to_vec()),
            ends_line: line.is_some(),
        };
        self.unfinished.clear();
        self.push(entry);
        Ok(())
    }

    pub fn push(&mut self, entry: Entry) {
        let length = |text: Option<Vec<u8>>| text.map_or(0, |text| text.len());
        self.bytes += entry.text.as_ref().map_or(0, Vec::len);
        self.entries.push_back(entry);
        if self.entries.len() > self.max_entries {
            self.bytes -= length(self.entries.pop_front().and_then(|oldest| oldest.text));
            self.emptied = self.emptied.saturating_sub(1);
        }
        while self.bytes > self.max_bytes {
            self.bytes -= length(self.entries[self.emptied].text.take());
            self.emptied += 1;
        }
    }
}

/// An entry's time, and the text after it.
fn split_stamp(entry: &[u8]) -> Option<(Timestamp, &[u8])> {
    let space = entry.iter().take(MAX_STAMP_BYTES).position(|byte| *byte == b' ')?;
    let time = str::from_utf8(&entry[..space]).ok()?.parse().ok()?;
    Some((time, &entry[space + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAMP: &str = "2026-01-01T00:00:00.000000001Z";

    fn texts(window: &Window) -> Vec<String> {
        let describe = |entry: &Entry| {
            let text = entry.text.as_ref().map_or("?".into(), |text| String::from_utf8_lossy(text));
            format!(
                "{}{text}{}",
                ["", "!"][entry.is_stderr as usize],
                ["", "$"][entry.ends_line as usize]
            )
        };
        window.entries.iter().map(describe).collect()
    }

    fn read<'a>(mut window: Window, chunks: impl Iterator<Item = &'a [u8]>) -> Result<Vec<String>> {
        let mut frames = Deframer::default();
        for chunk in chunks {
            window.feed(&mut frames, chunk)?;
        }
        window.finish_entry()?;
        Ok(texts(&window))
    }

    fn framed(entries: &[(u8, &str)]) -> Vec<u8> {
        let frame = |(stream, text): &(u8, &str)| {
            let text = format!("{STAMP} {text}");
            [&[*stream, 0, 0, 0], &(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()
        };
        entries.iter().flat_map(frame).collect()
    }

    #[test]
    fn frames_give_their_entries_however_they_are_split() {
        let sent = framed(&[(1, "part"), (2, "error\n"), (1, "\n"), (1, "last")]);
        for size in 1..50 {
            let entries = read(Window::new(9, 99), sent.chunks(size)).unwrap();
            assert_eq!(entries, ["part", "!error$", "$", "last"]);
        }
    }

    #[test]
    fn a_terminals_entries_end_at_a_newline_or_at_the_next_stamp() {
        let sent = [format!("{STAMP} a\r\n{STAMP} pa"), "rt".to_owned(), format!("{STAMP} b\r\n")];
        let entries = read(Window::new(9, 99), sent.iter().map(String::as_bytes)).unwrap();
        assert_eq!(entries, ["a\r$", "part", "b\r$"]);
    }

    #[test]
    fn the_oldest_entries_lose_their_text_and_then_their_place() {
        let sent = framed(&[(1, "11\n"), (1, "22\n"), (1, "33\n"), (1, "44\n")]);
        assert_eq!(read(Window::new(3, 5), sent.chunks(9)).unwrap(), ["?$", "33$", "44$"]);
    }

    #[test]
    fn a_reply_that_is_no_log_is_an_error() {
        for sent in [b"no stamp\n".to_vec(), framed(&[(3, "oops\n")]), vec![b'x'; 1 << 20]] {
            assert!(read(Window::new(9, 99), sent.chunks(4096)).is_err());
        }
    }
}
