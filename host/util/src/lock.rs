//! Advisory file locks. Anyone who can read a file can hold its lock, so every wait has a timeout.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

const MIN_RETRY_INTERVAL: Duration = Duration::from_micros(200);
const MAX_RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Opens a file or a directory, and locks it until the returned handle is dropped.
pub fn open(path: &Path, timeout: Duration) -> io::Result<File> {
    let file = File::open(path)?;
    within(&file, timeout)?;
    Ok(file)
}

/// Locks `file` until it is closed.
pub fn within(file: &File, timeout: Duration) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < timeout => {
                thread::sleep(started.elapsed().clamp(MIN_RETRY_INTERVAL, MAX_RETRY_INTERVAL));
            }
            Err(TryLockError::WouldBlock) => {
                let message = format!("another process has held its lock for {timeout:?}");
                return Err(io::Error::new(io::ErrorKind::TimedOut, message));
            }
            other => return Ok(other?),
        }
    }
}
