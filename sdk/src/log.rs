//! The host's log. Each message is tagged with the plugin's name, and counts against its log limit.

use crate::host::logging::{Level, log};

/// The plugin cannot do its job.
pub fn error(message: &str) {
    log(Level::Error, message);
}

/// The operator should look at something.
pub fn warn(message: &str) {
    log(Level::Warn, message);
}

/// Worth knowing in normal running.
pub fn info(message: &str) {
    log(Level::Info, message);
}

/// Hidden unless the operator asks.
pub fn debug(message: &str) {
    log(Level::Debug, message);
}
