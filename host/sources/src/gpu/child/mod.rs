//! The child process that calls NVML. A driver call can hang beyond any kill, or crash, and the
//! library cannot be loaded twice, so none of it happens in the daemon.

mod card;
mod events;
mod fields;
mod gatherer;
mod processes;
mod profiling;
mod raw;
mod utilization;
mod workers;

use std::ffi::OsStr;
use std::io::{self, Write};

use anyhow::Result;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use rustix::process::{Signal, set_parent_process_death_signal};

use self::workers::Workers;
use super::protocol::{Fault, Message};

/// Answers each request on stdin, until that ends.
pub fn run(library: &OsStr) -> Result<()> {
    // A hung child would never notice its stdin close.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // Never shut down: that call can hang too, and the wrapper panics where the symbol is missing.
    let nvml = Nvml::builder().lib_path(library).init();
    let mut workers = nvml.map(|nvml| Workers::new(Box::leak(Box::new(nvml))));
    for line in io::stdin().lines() {
        let request = serde_json::from_str(&line?)?;
        let reply = match &mut workers {
            Ok(workers) => workers.sample(request),
            Err(error) => Err(fault(error)),
        };
        send(&Message::Reply(reply))?;
    }
    Ok(())
}

/// On a line of its own, whatever the library may have printed.
fn send(message: &Message) -> Result<()> {
    let line = format!("\n{}\n", serde_json::to_string(message)?);
    Ok(io::stdout().write_all(line.as_bytes())?)
}

fn fault(error: &NvmlError) -> Fault {
    let reason = match error {
        NvmlError::LibloadingError(cause) => {
            return Fault { lacks_library: true, ..Fault::new(Fault::NO_DRIVER, cause) };
        }
        NvmlError::LibraryNotFound | NvmlError::DriverNotLoaded => Fault::NO_DRIVER,
        NvmlError::GpuLost => "lost",
        NvmlError::ResetRequired => "reset_required",
        NvmlError::LibRmVersionMismatch => "version_mismatch",
        NvmlError::NoPermission | NvmlError::OperatingSystem => "no_permission",
        _ => "error",
    };
    Fault::new(reason, error)
}
