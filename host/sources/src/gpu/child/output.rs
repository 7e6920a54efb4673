//! Sending messages to the daemon.

use std::io::{self, Write};

use anyhow::Result;

use crate::gpu::protocol::Message;

/// The message starts a new line, because the library may have printed part of a line.
pub fn send(message: &Message) -> Result<()> {
    let line = format!("\n{}\n", serde_json::to_string(message)?);
    Ok(io::stdout().write_all(line.as_bytes())?)
}
