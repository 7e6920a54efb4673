//! The child process that calls NVML. A driver call can hang beyond any kill, or crash, and the
//! library cannot be loaded twice, so none of it happens in the daemon.

mod card;
mod fields;
mod processes;
mod raw;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::mem::ManuallyDrop;

use anyhow::Result;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use rustix::process::{Signal, set_parent_process_death_signal};

use self::card::CardState;
use super::protocol::{Fault, Reply, Request, Sample};

/// Answers each request on stdin, until that ends.
pub fn run(library: &OsStr) -> Result<()> {
    // A hung child would never notice its stdin close.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // Never shut down: that call can hang too, and the wrapper panics where the symbol is missing.
    let nvml = ManuallyDrop::new(Nvml::builder().lib_path(library).init());
    let mut cards = ManuallyDrop::new(Vec::new());
    for line in io::stdin().lines() {
        let wanted: Request = serde_json::from_str(&line?)?;
        let reply: Reply = match &*nvml {
            Ok(nvml) => sample(nvml, &mut cards, &wanted).map_err(|error| fault(&error)),
            Err(error) => Err(fault(error)),
        };
        // On a line of its own, whatever the library may have printed.
        writeln!(io::stdout(), "\n{}", serde_json::to_string(&reply)?)?;
    }
    Ok(())
}

fn sample<'a>(
    nvml: &'a Nvml,
    cards: &mut Vec<CardState<'a>>,
    wanted: &Request,
) -> Result<Sample, NvmlError> {
    cards.resize_with(nvml.device_count()? as usize, CardState::default);
    let cards = cards.iter_mut().zip(0..).map(|(state, index)| state.sample(nvml, index, wanted));
    Ok(Sample { cards: cards.collect(), driver_version: nvml.sys_driver_version().ok() })
}

fn fault(error: &NvmlError) -> Fault {
    let reason = match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound | NvmlError::DriverNotLoaded => {
            Fault::NO_DRIVER
        }
        NvmlError::GpuLost => "lost",
        NvmlError::ResetRequired => "reset_required",
        NvmlError::LibRmVersionMismatch => "version_mismatch",
        NvmlError::NoPermission | NvmlError::OperatingSystem => "no_permission",
        _ => "error",
    };
    match error {
        NvmlError::LibloadingError(cause) => Fault::new(reason, cause),
        _ => Fault::new(reason, error),
    }
}
