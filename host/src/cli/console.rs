//! How a command prints its result or its failure.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use gaugelet_outputs::lines::to_stderr;
use gaugelet_util::text::printable;

/// Writes `data` to stdout unchanged, except that control characters are escaped on a terminal.
pub fn print(data: &[u8]) -> Result<()> {
    match write_to_stdout(data) {
        // The reader has seen enough, as in `gaugelet once | head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to stdout"),
    }
}

fn write_to_stdout(data: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    if stdout.is_terminal() {
        for line in String::from_utf8_lossy(data).lines() {
            writeln!(stdout, "{}", printable(line))?;
        }
    } else {
        stdout.write_all(data)?;
    }
    stdout.flush()
}

/// Writes `message` to stderr as one line, and returns `status` for the process to exit with.
pub fn fail(message: &str, status: u8) -> ExitCode {
    to_stderr(&format!("gaugelet: {}\n", printable(message)));
    ExitCode::from(status)
}
