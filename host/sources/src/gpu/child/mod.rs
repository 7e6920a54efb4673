//! The child process that calls NVML. A driver call can crash, or hang so that no signal ends it, and
//! the library cannot be loaded twice. So the daemon itself never calls NVML.

mod card;
mod errors;
mod events;
mod fields;
mod mig;
mod output;
mod processes;
mod profiling;
mod raw;
mod readings;
mod utilization;
mod workers;

use std::ffi::OsStr;
use std::io;

use anyhow::Result;
use nvml_wrapper::Nvml;
use rustix::process::{Signal, set_parent_process_death_signal};

use self::errors::to_fault;
use self::output::send;
use self::workers::Workers;
use super::protocol::Message;

/// Answers each request on stdin, until stdin closes.
pub fn run(library: &OsStr) -> Result<()> {
    // A hung child would never notice its stdin close.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // The library is leaked, because its shutdown can hang too, and the wrapper panics if that symbol is missing.
    let nvml = Nvml::builder().lib_path(library).init();
    let mut workers = nvml.map(|nvml| Workers::new(Box::leak(Box::new(nvml))));
    for line in io::stdin().lines() {
        let request = serde_json::from_str(&line?)?;
        let reply = match &mut workers {
            Ok(workers) => workers.sample(request),
            Err(error) => Err(to_fault(error)),
        };
        send(&Message::Reply(reply))?;
    }
    Ok(())
}
