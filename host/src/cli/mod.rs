//! The command line.

mod logging;
mod once;
mod plugin;
mod serve;
mod startup;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{Parser, Subcommand};
use tracing::Level;

use crate::sources::gpu;
use crate::text::printable;

/// Container and GPU metrics from sandboxed WebAssembly plugins
#[derive(Parser)]
#[command(name = "gaugelet", version)]
struct Cli {
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Serve(serve::Flags),
    /// Collect, print the result and exit
    Once(once::Flags),
    /// List or build plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    #[command(name = gpu::CHILD_COMMAND, hide = true)]
    NvmlChild { library: OsString },
}

pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(help)
            if !help.use_stderr()
                || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            help.exit()
        }
        Err(error) => return fail(&one_line(&error), 2),
    };
    logging::start(cli.log_level);
    let outcome = match cli.command {
        Command::Serve(flags) => block_on(serve::run(flags)),
        Command::Once(flags) => block_on(once::run(flags)),
        Command::Plugin(command) => plugin::run(command),
        Command::NvmlChild { library } => gpu::child::run(&library),
    };
    outcome.map_or_else(|error| fail(&format!("{error:#}"), 1), |()| ExitCode::SUCCESS)
}

fn fail(message: &str, status: u8) -> ExitCode {
    eprintln!("gaugelet: {}", printable(message));
    ExitCode::from(status)
}

/// clap's complaint and its tips, without the usage text.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let lines = lines.take_while(|line| {
        !line.starts_with("Usage:") && !line.starts_with("For more information")
    });
    lines.collect::<Vec<_>>().join(" ").trim_start_matches("error: ").replace(" tip: ", "; ")
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    // Reading and plugins have threads of their own, so this many do on a machine of any size.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(command);
    // Plugin threads may be using its timers until the process exits.
    std::mem::forget(runtime);
    outcome
}

/// Writes data to stdout: byte for byte, except that a terminal gets no control characters.
fn print(data: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let written = if stdout.is_terminal() {
        String::from_utf8_lossy(data)
            .lines()
            .try_for_each(|line| writeln!(stdout, "{}", printable(line)))
    } else {
        stdout.write_all(data)
    };
    match written.and_then(|()| stdout.flush()) {
        // As in `gaugelet once | head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to stdout"),
    }
}
