//! Fetching the end of one container's log.

use anyhow::{Result, ensure};

use super::client::{Client, TooLarge};
use super::log_frames::Deframer;

const LINES: u32 = 50;
const MAX_TAIL_BYTES: usize = 64 << 10;
/// Docker splits lines at 16 KiB, so a real reply is far smaller.
const MAX_REPLY_BYTES: usize = 16 << 20;

pub async fn fetch(client: &Client, id: &str) -> Result<String> {
    let path = format!("/containers/{id}/logs?stdout=true&stderr=true&tail={LINES}");
    let mut reply = client.get(&path).await?;
    let mut tail = Tail::default();
    let mut bytes = 0;
    while let Some(chunk) = reply.next_chunk().await? {
        bytes += chunk.len();
        ensure!(bytes <= MAX_REPLY_BYTES, TooLarge(MAX_REPLY_BYTES));
        tail.feed(&chunk);
    }
    Ok(tail.finish())
}

#[derive(Default)]
struct Tail {
    text: Vec<u8>,
    frames: Deframer,
}

impl Tail {
    fn feed(&mut self, input: &[u8]) {
        self.frames.feed(input, |piece| self.text.extend_from_slice(piece.text));
        // Trim only at twice the limit, because each trim moves all the text that is kept.
        if self.text.len() > 2 * MAX_TAIL_BYTES {
            self.text.drain(..self.text.len() - MAX_TAIL_BYTES);
        }
    }

    fn finish(self) -> String {
        let start = self.text.len().saturating_sub(MAX_TAIL_BYTES);
        String::from_utf8_lossy(&self.text[start..]).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_read_with_headers_or_without_however_it_is_split() {
        let cases = [
            ("\x01\0\0\0\0\0\0\x04out\n\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\x03err", "out\nerr"),
            ("a terminal's\r\nunfinished line", "a terminal's\r\nunfinished line"),
            ("short", "short"),
        ];
        for (sent, expected) in cases {
            for piece_bytes in 1..12 {
                let mut tail = Tail::default();
                sent.as_bytes().chunks(piece_bytes).for_each(|piece| tail.feed(piece));
                assert_eq!(tail.finish(), expected);
            }
        }
    }
}
