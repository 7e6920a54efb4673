//! Advisory file locks. Anyone who can read a file can hold its lock, so every wait has an end.

use std::fs::{File, TryLockError};
use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Locks `file` until it is closed.
pub fn within(file: &File, max_wait: Duration) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < max_wait => {
                sleep(
                    started.elapsed().clamp(Duration::from_micros(200), Duration::from_millis(20)),
                );
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("another process has held its lock for {max_wait:?}"),
                ));
            }
            other => return Ok(other?),
        }
    }
}
