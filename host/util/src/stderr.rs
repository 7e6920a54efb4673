//! Writing to stderr through a queue and a thread, so that a pipe or a terminal that nobody reads
//! blocks only that thread.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::fs::{FileType, fstat};

const MAX_QUEUED_BYTES: usize = 1 << 20;
/// A caller waits this long for its text to be written, which keeps it in order with stdout.
const WRITE_TIMEOUT: Duration = Duration::from_millis(100);
/// At exit, queued text gets this long to be written.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const STACK_BYTES: usize = 128 << 10;

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    texts: VecDeque::new(),
    bytes: 0,
    has_writer: false,
    is_writing: false,
    is_behind: false,
    dropped_lines: 0,
});
static ADDED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

struct Queue {
    texts: VecDeque<Vec<u8>>,
    bytes: usize,
    has_writer: bool,
    is_writing: bool,
    /// A write has timed out, so callers do not wait until the queue has emptied.
    is_behind: bool,
    dropped_lines: u64,
}

impl Queue {
    fn is_busy(&self) -> bool {
        self.is_writing || !self.texts.is_empty()
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        let text = self.texts.pop_front()?;
        self.bytes -= text.len();
        Some(text)
    }
}

/// Starts the writing thread, unless stderr is a file. Until then writes are direct, because `run`
/// must fork before any thread starts.
pub fn start_writer() {
    let is_file = fstat(io::stderr())
        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile);
    let mut queue = QUEUE.lock();
    if !is_file && !queue.has_writer {
        let builder = thread::Builder::new().name("stderr".to_owned()).stack_size(STACK_BYTES);
        queue.has_writer = builder.spawn(run_writer).is_ok();
    }
}

/// Writes whole lines. A full queue drops its oldest text, so that a summary or a last error survives.
pub fn write(text: &[u8]) {
    if text.is_empty() {
        return;
    }
    let mut queue = QUEUE.lock();
    if !queue.has_writer {
        drop(queue);
        return write_directly(text);
    }
    while queue.bytes + text.len() > MAX_QUEUED_BYTES
        && let Some(oldest) = queue.pop()
    {
        queue.dropped_lines += oldest.iter().filter(|byte| **byte == b'\n').count() as u64;
    }
    queue.bytes += text.len();
    queue.texts.push_back(text.to_vec());
    ADDED.notify_one();
    if !queue.is_behind {
        WRITTEN.wait_while_for(&mut queue, |queue| queue.is_busy(), WRITE_TIMEOUT);
        queue.is_behind = queue.is_busy();
    }
}

pub fn dropped_lines() -> u64 {
    QUEUE.lock().dropped_lines
}

/// Waits up to `timeout` for everything to be written, and returns whether it was.
pub fn flush(timeout: Duration) -> bool {
    let mut queue = QUEUE.lock();
    WRITTEN.wait_while_for(&mut queue, |queue| queue.is_busy(), timeout);
    !queue.is_busy()
}

pub fn flush_at_exit() {
    flush(EXIT_TIMEOUT);
}

fn run_writer() {
    let mut queue = QUEUE.lock();
    let mut reported = 0;
    loop {
        let Some(text) = queue.pop() else {
            queue.is_behind = false;
            WRITTEN.notify_all();
            ADDED.wait(&mut queue);
            continue;
        };
        let dropped = queue.dropped_lines - reported;
        reported = queue.dropped_lines;
        queue.is_writing = true;
        MutexGuard::unlocked(&mut queue, || {
            if dropped > 0 {
                let note = format!("gaugelet: stderr was not read, so {dropped} lines are lost\n");
                write_directly(note.as_bytes());
            }
            write_directly(&text);
        });
        queue.is_writing = false;
    }
}

/// Uses one write, so that the text is not mixed with another process's. An error has nowhere to go.
fn write_directly(text: &[u8]) {
    drop(io::stderr().write_all(text));
}
