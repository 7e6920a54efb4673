//! The command's process. It is forked early and waits at a gate before its `exec`. So it enters its
//! cgroups while the plugins load, and inherits nothing that we change or allocate later.

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use gaugelet_util::text::excerpt;

use super::signals::Signals;
use super::system;
use crate::control::Job;

/// The exit status when Gaugelet itself fails. `env` and `timeout` use the same three statuses.
pub const OWN_FAILURE: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

pub struct Child {
    pub pid: u32,
    errors: Arc<ErrorPipe>,
}

/// Holds the child back from its `exec`. If the gate is dropped unopened, the child exits.
pub struct Gate {
    pipe: PipeWriter,
    errors: Arc<ErrorPipe>,
}

/// Carries the reason why the command did not start. The child's end closes at its `exec` or exit.
struct ErrorPipe {
    pipe: PipeReader,
    text: OnceLock<String>,
}

/// What the child reports if it does not become the command.
struct StartFailure {
    status: u8,
    message: String,
}

impl Gate {
    /// Waits for the child's `exec`, and returns whether the command has started.
    pub fn open(mut self) -> bool {
        // The write fails if the child has been killed meanwhile, and its status then says so.
        drop(self.pipe.write_all(b"."));
        self.errors.wait().is_none()
    }
}

impl ErrorPipe {
    fn wait(&self) -> Option<&str> {
        let text = self.text.get_or_init(|| io::read_to_string(&self.pipe).unwrap_or_default());
        if text.is_empty() { None } else { Some(text) }
    }
}

impl Child {
    pub fn fork(
        program: &OsStr,
        arguments: &[OsString],
        job: Option<&Job>,
        signals: &Signals,
    ) -> Result<(Child, Gate)> {
        let (gate_reader, gate_writer) = io::pipe()?;
        let (error_reader, mut error_writer) = io::pipe()?;
        if let Some(pid) = system::fork().context("cannot start a process")? {
            let errors = Arc::new(ErrorPipe { pipe: error_reader, text: OnceLock::new() });
            return Ok((Child { pid, errors: errors.clone() }, Gate { pipe: gate_writer, errors }));
        }

        // Only the child gets here.
        drop(gate_writer);
        signals.restore();
        let failure = exec_after_gate(program, arguments, job, gate_reader);
        drop(error_writer.write_all(failure.message.as_bytes()));
        // No destructor may run, because the cgroups are the parent's to remove.
        process::exit(failure.status.into())
    }

    /// Why the command did not start, if it did not. The child must have ended.
    pub fn start_error(self) -> Option<String> {
        self.errors.wait().map(str::to_owned)
    }
}

/// Runs in the child, and returns only if the command does not start.
fn exec_after_gate(
    program: &OsStr,
    arguments: &[OsString],
    job: Option<&Job>,
    mut gate: PipeReader,
) -> StartFailure {
    if let Some(job) = job
        && let Err(error) = job.enter()
    {
        return StartFailure { status: OWN_FAILURE, message: format!("{error:#}") };
    }
    if gate.read_exact(&mut [0]).is_err() {
        // The parent dropped the gate, and reports the cause itself.
        return StartFailure { status: OWN_FAILURE, message: String::new() };
    }
    let error = Command::new(program).args(arguments).exec();
    StartFailure {
        status: if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE },
        message: format!("cannot run `{}`: {error}", excerpt(&program.to_string_lossy())),
    }
}
