//! Passing what the plugin prints on to the host's log. `build.rs` says how.

use std::sync::{Arc, Mutex};

thread_local! {
    static PRINTED: Arc<Mutex<Vec<u8>>> = Arc::default();
}

pub fn start() {
    #[cfg(captures_output)]
    std::io::set_output_capture(Some(PRINTED.with(Arc::clone)));
}

/// Logs each line that has been printed since the last flush.
pub fn flush() {
    // The lock is held if a panic has come from the middle of a `println!`.
    let printed = PRINTED.with(|printed| printed.try_lock().map(|mut all| all.split_off(0)).ok());
    for line in String::from_utf8_lossy(&printed.unwrap_or_default()).lines() {
        if !line.trim().is_empty() {
            crate::log::info(line);
        }
    }
}
