//! The command's process. It is forked first and waits at a gate, so that it enters its cgroups while
//! the plugins load, and inherits nothing that we change or allocate later.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

use anyhow::{Context, Result};

use super::signals::Signals;
use super::system;
use crate::control::Job;

/// As `env` and `timeout` have them.
pub const OWN_FAILURE: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

pub struct Child {
    pub pid: u32,
    complaints: PipeReader,
}

/// Dropping it unopened ends the child.
pub struct Gate(PipeWriter);

impl Gate {
    pub fn open(mut self) {
        // If the child has been killed meanwhile, its status says so.
        drop(self.0.write_all(b"."));
    }
}

impl Child {
    pub fn fork(
        program: &OsString,
        arguments: &[OsString],
        job: Option<&Job>,
        signals: &Signals,
    ) -> Result<(Child, Gate)> {
        let ((mut waiting, gate), (complaints, mut complaining)) = (io::pipe()?, io::pipe()?);
        if let Some(pid) = system::fork().context("cannot start a process")? {
            return Ok((Child { pid, complaints }, Gate(gate)));
        }
        drop(gate);
        signals.restore();
        let (status, complaint) = match job.map_or(Ok(()), Job::enter) {
            Err(error) => (OWN_FAILURE, format!("{error:#}")),
            Ok(()) if waiting.read_exact(&mut [0]).is_err() => (OWN_FAILURE, String::new()),
            Ok(()) => {
                let error = Command::new(program).args(arguments).exec();
                let status = if error.kind() == io::ErrorKind::NotFound {
                    NOT_FOUND
                } else {
                    CANNOT_EXECUTE
                };
                (
                    status,
                    format!(
                        "cannot run `{}`: {error}",
                        crate::text::excerpt(&program.to_string_lossy())
                    ),
                )
            }
        };
        drop(complaining.write_all(complaint.as_bytes()));
        // Without unwinding, for the cgroups are the parent's to remove.
        process::exit(status.into())
    }

    /// Why the command did not start, if it did not. The child must have ended.
    pub fn complaint(mut self) -> Option<String> {
        let mut text = String::new();
        self.complaints.read_to_string(&mut text).is_ok_and(|length| length > 0).then_some(text)
    }
}
