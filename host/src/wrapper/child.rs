//! The command's process. It is forked first and waits at a gate, so that it enters its cgroups while
//! the plugins load, and inherits nothing that we change or allocate later.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::{Arc, OnceLock};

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
    complaint: Arc<Complaint>,
}

/// Dropping it unopened ends the child.
pub struct Gate {
    pipe: PipeWriter,
    complaint: Arc<Complaint>,
}

/// Why the command did not start. The child closes the pipe when it execs or ends.
struct Complaint {
    pipe: PipeReader,
    text: OnceLock<String>,
}

impl Gate {
    /// Waits for the child's `exec`, and says whether the command has started.
    pub fn open(mut self) -> bool {
        // If the child has been killed meanwhile, its status says so.
        drop(self.pipe.write_all(b"."));
        self.complaint.wait().is_none()
    }
}

impl Complaint {
    fn wait(&self) -> Option<&str> {
        let text = self.text.get_or_init(|| io::read_to_string(&self.pipe).unwrap_or_default());
        Some(text.as_str()).filter(|text| !text.is_empty())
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
            let complaint = Arc::new(Complaint { pipe: complaints, text: OnceLock::new() });
            return Ok((
                Child { pid, complaint: complaint.clone() },
                Gate { pipe: gate, complaint },
            ));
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
                        gaugelet_util::text::excerpt(&program.to_string_lossy())
                    ),
                )
            }
        };
        drop(complaining.write_all(complaint.as_bytes()));
        // Without unwinding, for the cgroups are the parent's to remove.
        process::exit(status.into())
    }

    /// Why the command did not start, if it did not. The child must have ended.
    pub fn complaint(self) -> Option<String> {
        self.complaint.wait().map(str::to_owned)
    }
}
