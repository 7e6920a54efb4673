//! Gaugelet's host: sources fill a snapshot, sandboxed plugins turn it into metric sets, and outputs
//! serve those. `docs/architecture.md` has the reasons.

mod authoring;
mod backoff;
mod cli;
mod client;
mod collector;
mod config;
mod control;
#[cfg(test)]
mod fuzz;
mod guest_build;
mod heap;
mod loader;
mod lock;
mod metrics;
mod outputs;
mod panics;
mod pem;
mod recording;
mod sandbox;
mod secrets;
mod snapshot;
mod sources;
mod stages;
mod startup;
mod text;
mod usage;
mod wrapper;

fn main() -> std::process::ExitCode {
    let status = cli::main();
    outputs::stderr::flush_at_exit();
    status
}
