//! Taking the frames off a log as an engine sends it.
//!
//! The log of a container with a terminal is plain text. Any other log is a series of frames, each with a header
//! of 8 bytes: the stream's number, three zeros and the frame's length.

const HEADER_BYTES: usize = 8;
const STDOUT: u8 = 1;

/// Some of a log's text.
pub struct Piece<'a> {
    /// 1 for stdout or a terminal, 2 for stderr, and 3 for the engine's own error.
    pub stream: u8,
    pub begins_frame: bool,
    pub text: &'a [u8],
}

#[derive(Default)]
pub struct Deframer {
    header: Vec<u8>,
    stream: u8,
    /// The bytes that are still to come in the current frame.
    remaining: usize,
    is_plain: bool,
}

impl Deframer {
    /// Whether the log has turned out to have no frames.
    pub fn is_plain(&self) -> bool {
        self.is_plain
    }

    pub fn feed(&mut self, mut input: &[u8], mut take: impl FnMut(Piece<'_>)) {
        while let Some(first) = input.first() {
            if self.is_plain {
                return take(Piece { stream: STDOUT, begins_frame: false, text: input });
            }
            if self.remaining > 0 {
                let (text, rest) = input.split_at(self.remaining.min(input.len()));
                let begins_frame = !self.header.is_empty();
                take(Piece { stream: self.stream, begins_frame, text });
                self.header.clear();
                self.remaining -= text.len();
                input = rest;
                continue;
            }
            if self.header.len() == HEADER_BYTES {
                // The last frame was empty.
                self.header.clear();
            }
            self.header.push(*first);
            match self.header[..] {
                [stream @ 0..=3, 0, 0, 0, a, b, c, d] => {
                    self.stream = stream;
                    self.remaining = u32::from_be_bytes([a, b, c, d]) as usize;
                }
                [0..=3] | [0..=3, 0] | [0..=3, 0, 0] | [0..=3, 0, 0, 0, ..] => {}
                // These bytes are not a header, so the whole log is plain text.
                _ => {
                    self.is_plain = true;
                    self.header.pop();
                    take(Piece { stream: STDOUT, begins_frame: false, text: &self.header });
                    continue;
                }
            }
            input = &input[1..];
        }
    }
}
