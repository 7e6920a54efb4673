//! A reusable buffer for reading open kernel files.

use std::borrow::Cow;
use std::fs::File;
use std::io;

/// Far above any kernel file. It bounds the harm of a captured tree that holds something else.
pub const MAX_FILE_BYTES: usize = 64 << 20;
pub const PAGE_BYTES: usize = 4096;

/// The kernel fills most of a page before it cuts a read short, so a read below this size is the last.
/// That saves the second system call that would find the end of the file.
const SHORT_READ_BYTES: usize = PAGE_BYTES / 2;
const INITIAL_BYTES: usize = 16 << 10;

pub struct Buffer(Vec<u8>);

impl Default for Buffer {
    fn default() -> Buffer {
        Buffer(vec![0; INITIAL_BYTES])
    }
}

impl Buffer {
    /// Frees the memory that a large file took.
    pub fn shrink(&mut self) {
        self.0.truncate(INITIAL_BYTES);
        self.0.shrink_to_fit();
    }

    /// Reads from offset 0, which makes the kernel generate the file's text again.
    pub fn read(&mut self, file: &File) -> io::Result<Cow<'_, str>> {
        let mut length = 0;
        loop {
            if self.0.len() - length < PAGE_BYTES {
                if length > MAX_FILE_BYTES {
                    return Err(io::ErrorKind::FileTooLarge.into());
                }
                self.0.resize(self.0.len() * 2, 0);
            }
            let count = rustix::io::pread(file, &mut self.0[length..], length as u64)?;
            length += count;
            if count < SHORT_READ_BYTES {
                break;
            }
        }
        let bytes = &self.0[..length];
        // The strict check is much faster than the lossy conversion.
        Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed))
    }
}
