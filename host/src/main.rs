//! Gaugelet's host: sources fill a snapshot, sandboxed plugins turn it into metric sets, and outputs
//! serve those. `docs/architecture.md` has the map.

mod authoring;
mod bundle;
mod cli;
mod config;
mod control;
mod guest_build;
mod history;
mod input;
mod loader;
mod report_sink;
mod startup;
mod wrapper;

fn main() -> std::process::ExitCode {
    let status = cli::main();
    gaugelet_util::stderr::flush_at_exit();
    status
}
